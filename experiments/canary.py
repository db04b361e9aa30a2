"""An audit of the stated epsilon, by telling runs with a canary client from runs without.

The canary pushes all weights one way, as far as clipping allows; the others send nothing. Each
weight of a run is then one sample of a Gaussian, from which the audit learns what an attacker who
knows everything else could achieve.
"""

from argparse import Namespace
from functools import partial

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from harness import Measures, main
from scipy.optimize import brentq
from scipy.special import log_ndtr

import fedinspect
from fedinspect.arrays import Array
from fedinspect.messages.flower_internals import FIRST_NODE

CLIENTS, ROUNDS, FEATURES, DELTA = 12, 12, 5000, 1e-5


class Watched(FedAvg):
    """Keeps every model that it is given, as an attacker would."""

    sum_only, models = True, []

    def configure_evaluate(self, server_round: int, arrays: ArrayRecord, *_: object) -> list:
        self.models.append(np.concatenate([one.numpy().ravel() for one in arrays.values()]))
        return []


def models(seed: int, canary: int | None, sizes: list[int], federation: dict) -> tuple:
    """The run's stated epsilon, and each round's step."""
    app = ClientApp()

    @app.train()
    def train(message: Message, context: Context) -> Message:
        at = context.node_id - FIRST_NODE
        arrays = [one.numpy() + (at == canary) for one in message.content["arrays"].values()]
        metrics = MetricRecord({"num-examples": sizes[at]})
        return Message(RecordDict({"a": ArrayRecord(arrays), "m": metrics}), reply_to=message)

    Watched.models = []
    result = fedinspect.run(
        {"seed": seed, "federation": {"clients": CLIENTS, "rounds": ROUNDS, **federation}},
        data=(np.zeros((60, FEATURES)), np.arange(60) % 2),
        strategy=Watched,
        client_app=app,
        progress=False,
    )
    return result.privacy.epsilon, np.diff([0 * Watched.models[0], *Watched.models], axis=0)


def epsilon_shown(with_canary: Array, without: Array) -> float:
    """Of the best test: each round's signal over its noise, by Balle and Wang's (2018) formula."""
    # An audit gives a lower bound, so the noise is taken at the top of its 99% interval.
    noise = without.std(axis=1) * (1 + 2.58 / np.sqrt(2 * without.shape[1]))
    signal = np.linalg.norm(with_canary - without, axis=1)
    mu = np.linalg.norm(signal[signal > 0] / noise[signal > 0])

    def excess(epsilon: float) -> float:
        upper, lower = log_ndtr(mu / 2 - epsilon / mu), log_ndtr(-mu / 2 - epsilon / mu)
        return np.exp(upper) - np.exp(epsilon + lower) - DELTA

    return brentq(excess, 0, 1e4) if mu and excess(0) > 0 else 0.0


def audit(sizes: list[int], federation: dict, seed: int, given: Namespace | None) -> Measures:
    """The runs share a seed, and so their noise and their draws. Clients 0 and 1 take turns."""
    stated, without = models(seed, None, sizes, federation)
    shown = max(epsilon_shown(models(seed, at, sizes, federation)[1], without) for at in (0, 1))
    return {"stated": stated, "shown": shown}


def digits(noise: str, rounds: int, seed: int, given: Namespace) -> Measures:
    """What a total epsilon of 8 leaves of a logistic model's accuracy, with 200 clients."""
    privacy = {"clipping_norm": 1.0, "total_epsilon": 8.0, "noise": noise}
    config = {
        "seed": seed,
        "data": {"source": "digits"},
        "training": {"learning_rate": 1.0},
        "federation": {"clients": 200, "rounds": rounds, "privacy": privacy},
    }
    result = fedinspect.run(config, progress=False)
    return {"epsilon": result.privacy.epsilon, "accuracy": result.rounds[-1].accuracy}


EQUAL, UNEQUAL = [10] * CLIENTS, [400, 40] + [10] * (CLIENTS - 2)
SETTINGS = {
    "equal": (EQUAL, {}),
    "unequal": (UNEQUAL, {}),
    "sampled": (EQUAL, {"fraction": 0.4}),
    "dropouts": (EQUAL, {"dropout": 0.3}),
    "all": (UNEQUAL, {"fraction": 0.6, "dropout": 0.2}),
}
AUDITS = {
    f"{noise}-{name}": partial(
        audit, sizes, {"privacy": {"clipping_norm": 1, "total_epsilon": 8, "noise": noise}, **more}
    )
    for noise in ("central", "local")
    for name, (sizes, more) in SETTINGS.items()
}
CASES = AUDITS | {f"digits-{noise}": partial(digits, noise, 20) for noise in ("central", "local")}

if __name__ == "__main__":
    main(__doc__, CASES, seeds=5)
