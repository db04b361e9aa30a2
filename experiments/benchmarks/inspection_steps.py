"""Inspecting SIZE candidates with three shadows. The peer's BERT comes from transformers."""

import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from race import race

import fedinspect


def ours(given: Namespace, **settings: object) -> dict:
    rows = pd.read_parquet(given.imdb).drop_duplicates("text").rename(columns={"movie": "origin"})
    sizes, turn = rows.origin.value_counts().sort_index(), rows.groupby("origin").cumcount()
    random = np.random.default_rng(0)
    large = random.permutation(sizes.index[sizes >= 20].to_numpy())
    others = random.permutation(sizes.index[sizes >= 10].difference(large[:102]).to_numpy())
    asked = rows.origin.isin(np.r_[large[:102], others[: given.size - 102]])
    model = Path(tempfile.gettempdir(), "fedinspect-benchmark-target")
    if not model.exists():
        fedinspect.run(
            {"data": {"text": "text"}},
            data=rows[rows.origin.isin(large[:102]) & (turn >= 10)],
            out=model,
        )
    fedinspect.load(model).model  # noqa: B018 - imports TensorFlow before the clock starts
    began = time.perf_counter()
    result = fedinspect.inspect(
        model,
        rows[asked & (turn < 10)],
        rows[~asked],
        settings={"inspection.cache": False, **settings},
    )
    seconds = time.perf_counter() - began
    frame = result.to_frame()
    return {
        "seconds": [seconds],
        "accuracy": round(
            ((frame.verdict == "member") == frame.origin.isin(large[:102])).mean(), 3
        ),
    }


def with_transformers(given: Namespace) -> dict:
    import torch
    import transformers
    from torch_models import SMALL_BERT, Classifier

    from fedinspect.arrays import flatten
    from fedinspect.inspection import subject
    from fedinspect.inspection.membership import shadows
    from fedinspect.models.bert.huggingface import stored_name
    from fedinspect.models.bert.tokenizer import Tokenizer, Tokens
    from fedinspect.models.keras.training import Trained

    model = Classifier("bert")
    state = {name.removeprefix("bert."): value for name, value in model.inner.state_dict().items()}

    def tensors(bert: object) -> list[torch.Tensor]:
        return [
            state[stored_name(key)].T if key.endswith("kernel") else state[stored_name(key)]
            for key in bert.arrays
        ]

    def load(bert: object) -> None:
        for tensor, array in zip(tensors(bert), bert.arrays.values(), strict=True):
            tensor.copy_(torch.tensor(array))

    def train(
        network: object, weights: np.ndarray, rows: object, recipe: object, seed: int
    ) -> Trained:
        load(network.bert)
        model.optimizer = lambda: torch.optim.Adam(
            model.parameters(), recipe.learning_rate, fused=True
        )
        model.fit(rows.x.clip(0), rows.y)
        return Trained(flatten([tensor.numpy() for tensor in tensors(network.bert)]), 0.0)

    @torch.inference_mode()
    def pooled_outputs(network: object, ids: np.ndarray) -> np.ndarray:
        load(network.bert)
        model.eval()
        order = np.argsort(network.lengths(ids))
        batches = (
            b[:, : int(b.count_nonzero(dim=1).max())]
            for b in torch.tensor(ids[order].clip(0)).long().split(16)
        )
        return torch.cat([model.inner.bert(b, b > 0).pooler_output for b in batches]).numpy()[
            np.argsort(order)
        ]

    fast = transformers.BertTokenizerFast.from_pretrained(SMALL_BERT).backend_tokenizer

    def tokenize(_: Tokenizer, texts: list[str], most: int) -> Tokens:
        encodings = fast.encode_batch(texts, add_special_tokens=False)
        ids = np.concatenate([np.array(encoding.ids, np.int32) for encoding in encodings])
        capitals = [
            text[at].isupper()
            for text, e in zip(texts, encodings, strict=True)
            for at, _ in e.offsets
        ]
        return Tokens(ids, np.array(capitals), np.array(list(map(len, encodings)))).cut(most)

    Tokenizer.tokenize = tokenize
    shadows.train, subject.pooled_outputs = train, pooled_outputs
    return ours(given, workers=1)  # PyTorch uses both cores by itself


if __name__ == "__main__":
    race(__doc__, {"ours": ours, "transformers": with_transformers}, size=204)
