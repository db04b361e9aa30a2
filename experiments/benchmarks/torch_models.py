"""The peers' models and local training, in PyTorch."""

from functools import cache

import numpy as np
import torch
from recipes import EMBEDDING, RECIPES, UNITS, WORDS, mlp_start
from torch import nn

SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"


class Classifier(torch.nn.Module):
    """With the `loss` and `metrics` that pfl calls."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        torch.manual_seed(0)
        if kind == "mlp":
            self.inner = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
            for weight, start in zip(self.parameters(), mlp_start(), strict=True):
                weight.data = torch.tensor(start.T.copy())
        elif kind == "cnn":
            convolutions = [nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU()]
            middle = [nn.MaxPool2d(2), nn.Dropout(0.25), nn.Flatten()]
            head = [nn.Linear(14 * 14 * 64, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10)]
            self.inner = nn.Sequential(*convolutions, *middle, *head)
            self.inner.to(memory_format=torch.channels_last)
        elif kind in ("lstm", "gru"):
            self.words, self.head = nn.Embedding(WORDS, EMBEDDING), nn.Linear(UNITS, 2)
            nn.init.uniform_(self.words.weight, -0.05, 0.05)
            self.inner = getattr(nn, kind.upper())(EMBEDDING, UNITS, batch_first=True)
        else:
            import transformers

            self.inner = transformers.BertForSequenceClassification.from_pretrained(SMALL_BERT)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.kind == "mlp":
            return self.inner(x)
        if self.kind == "cnn":
            return self.inner(x.permute(0, 3, 1, 2))
        if self.kind != "bert":
            return self.head(self.inner(self.words(x.long()))[0][:, -1])
        if x.is_cuda:  # a CUDA graph has one shape, and transformers must not look into the mask
            return self.inner(x, (x > 0)[:, None, None, :]).logits
        ids = x[:, : int(x.count_nonzero(dim=1).max())].long()
        return self.inner(ids, ids > 0).logits

    def loss(self, x: torch.Tensor, y: torch.Tensor, eval: bool = False) -> torch.Tensor:
        if self.training == eval:
            self.train(not eval)
        return torch.nn.functional.cross_entropy(self(x), y.long())

    def metrics(self, x: torch.Tensor, y: torch.Tensor) -> dict:
        return {}

    def optimizer(self, *_: object, **__: object) -> torch.optim.Optimizer:
        """The same recipe as fedinspect's, but for its row-wise steps on BERT's words."""
        name, rate, _ = RECIPES[self.kind]
        if self.kind != "bert":
            kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[name]
            return kind(self.parameters(), rate, fused=self.kind != "mlp")
        words = self.inner.bert.embeddings.word_embeddings.weight
        rest = [weight for weight in self.parameters() if weight is not words]
        return torch.optim.Adam(
            [{"params": rest}, {"params": [words], "lr": 3e-3}], 3e-4, fused=True
        )

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        optimizer, x, y = self.optimizer(), torch.tensor(x), torch.tensor(y)
        for batch in torch.randperm(len(y)).split(RECIPES[self.kind].batch):
            optimizer.zero_grad()
            self.loss(x[batch], y[batch]).backward()
            optimizer.step()

    @torch.inference_mode()
    def logits(self, x: np.ndarray) -> torch.Tensor:
        self.eval()
        return torch.cat([self(batch) for batch in torch.tensor(x).split(16)])

    def accuracy(self, x: np.ndarray, y: np.ndarray) -> float:
        return float((self.logits(x).argmax(1).numpy() == y).mean())


@cache
def kept(kind: str) -> Classifier:
    """One model for each of Flower's workers."""
    return Classifier(kind)


def tokenise(texts: list[str]) -> np.ndarray:
    import transformers

    tokenizer = transformers.BertTokenizerFast.from_pretrained(SMALL_BERT)
    return tokenizer(
        texts, max_length=128, truncation=True, padding="max_length", return_tensors="np"
    ).input_ids
