"""Exact Shapley values of 8 clients of Small BERT, on SIZE validation reviews."""

import time
from argparse import Namespace

import numpy as np
import pandas as pd
from race import race

CLIENTS = 8


def validation(given: Namespace) -> tuple[list[str], np.ndarray]:
    rows = pd.read_parquet(given.imdb).sample(given.size, random_state=0)
    return list(rows.text), rows.label.to_numpy()


def ours(given: Namespace) -> dict:
    import fedinspect

    rows, random = validation(given), np.random.default_rng(0)
    model = fedinspect.run({"federation": {"rounds": 1}}, data=rows).model
    trained = [
        [w + np.float32(random.normal(0, 0.01, w.shape)) for w in model.get_weights()]
        for _ in range(CLIENTS)
    ]
    began = time.perf_counter()
    fedinspect.score(model, trained, [1] * CLIENTS, rows, scores=["shapley"])
    return {"seconds": [time.perf_counter() - began]}


def with_shapiq(given: Namespace) -> dict:
    import shapiq
    import torch
    from torch_models import Classifier, tokenise

    (texts, y), model = validation(given), Classifier("bert")
    start = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    updates = torch.randn(CLIENTS, len(start)) * 0.01 / CLIENTS
    began = time.perf_counter()
    x = tokenise(texts)
    order = np.argsort(np.count_nonzero(x, axis=1))
    x, labels = x[order], torch.tensor(y[order])

    def worth(coalition: np.ndarray) -> float:
        torch.nn.utils.vector_to_parameters(
            start + torch.tensor(coalition).float() @ updates, model.parameters()
        )
        return -float(torch.nn.functional.cross_entropy(model.logits(x), labels))

    shapiq.ExactComputer(n_players=CLIENTS, game=lambda rows: np.array(list(map(worth, rows))))(
        "SV", 1
    )
    return {"seconds": [time.perf_counter() - began]}


if __name__ == "__main__":
    race(__doc__, {"ours": ours, "shapiq": with_shapiq}, size=128)
