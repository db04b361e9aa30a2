"""The peers' models and local training, in PyTorch."""

from functools import cache

import numpy as np
import torch
from federations import mlp_start

SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
BATCH = 16


class Classifier(torch.nn.Module):
    """With the `loss` and `metrics` that pfl calls."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        if kind == "mlp":
            self.inner = torch.nn.Sequential(
                torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10)
            )
            for weight, start in zip(self.parameters(), mlp_start(), strict=True):
                weight.data = torch.tensor(start.T.copy())
        else:
            import transformers

            self.inner = transformers.BertForSequenceClassification.from_pretrained(SMALL_BERT)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.kind == "mlp":
            return self.inner(x)
        ids = x[:, : int(x.count_nonzero(dim=1).max())].long()
        return self.inner(ids, ids > 0).logits

    def loss(self, x: torch.Tensor, y: torch.Tensor, eval: bool = False) -> torch.Tensor:
        if self.training == eval:
            self.train(not eval)
        return torch.nn.functional.cross_entropy(self(x), y.long())

    def metrics(self, x: torch.Tensor, y: torch.Tensor) -> dict:
        return {}

    def optimizer(self, *_: object, **__: object) -> torch.optim.Optimizer:
        """The same recipe as fedinspect's default."""
        if self.kind == "mlp":
            return torch.optim.SGD(self.parameters(), 0.1)
        words = self.inner.bert.embeddings.word_embeddings.weight
        rest = [weight for weight in self.parameters() if weight is not words]
        return torch.optim.Adam(
            [{"params": rest}, {"params": [words], "lr": 3e-3}], 3e-4, fused=True
        )

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        optimizer, x, y = self.optimizer(), torch.tensor(x), torch.tensor(y)
        for batch in torch.randperm(len(y)).split(BATCH):
            optimizer.zero_grad()
            self.loss(x[batch], y[batch]).backward()
            optimizer.step()

    @torch.inference_mode()
    def logits(self, x: np.ndarray) -> torch.Tensor:
        self.eval()
        return torch.cat([self(batch) for batch in torch.tensor(x).split(BATCH)])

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
