"""Exact Shapley values of SIZE clients of one Keras logistic regression on Breast Cancer."""

from argparse import Namespace

import keras
import numpy as np
from race import race, timed
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale


def game(given: Namespace) -> tuple:
    x, y = load_breast_cancer(return_X_y=True)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((30,)), keras.layers.Dense(2)])
    trained = [
        [w + np.float32(np.random.normal(size=w.shape)) for w in model.get_weights()]
        for _ in range(given.size)
    ]
    return model, trained, np.float32(scale(x))[::5], y[::5]


def ours(given: Namespace) -> dict:
    import fedinspect

    model, trained, x, y = game(given)
    found = []

    def work() -> None:
        found.append(fedinspect.score(model, trained, [1] * given.size, (x, y), scores=["shapley"]))

    return {
        "seconds": timed(work, 5),
        "first value": round(found[-1].contribution["shapley"].values[0], 5),
    }


def with_shapiq(given: Namespace) -> dict:
    import shapiq
    from scipy.special import log_softmax

    model, trained, x, y = game(given)
    start, found = model.get_weights(), []
    updates = [
        (np.stack(own) - w) / given.size
        for own, w in zip(zip(*trained, strict=True), start, strict=True)
    ]

    def worth(coalition: np.ndarray) -> float:
        model.set_weights([w + u[coalition].sum(0) for w, u in zip(start, updates, strict=True)])
        return log_softmax(model.predict_on_batch(x), axis=1)[np.arange(len(y)), y].mean()

    def work() -> None:
        computer = shapiq.ExactComputer(
            n_players=given.size, game=lambda rows: np.array(list(map(worth, rows)))
        )
        found.append(computer("SV", 1))

    return {"seconds": timed(work, 2), "first value": round(float(found[-1][(0,)]), 5)}


if __name__ == "__main__":
    race(__doc__, {"ours": ours, "shapiq": with_shapiq}, size=12)
