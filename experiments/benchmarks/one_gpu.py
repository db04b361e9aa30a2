"""The federations of `bert_federation.py` and `users_models.py` on a GPU: `--kind bert` or `cnn`.

With KERAS_BACKEND=jax it needs no TensorFlow.
"""

from argparse import Namespace
from functools import partial

import bert_federation
import federations
import users_models
from race import race


def data(given: Namespace, encode: object = list) -> tuple[list[tuple], tuple]:
    """SIZE multiplies the CNN's clients, and the rows of each of BERT's."""
    if given.kind == "bert":
        return bert_federation.data(Namespace(imdb=given.imdb, size=352 * given.size), encode)
    return users_models.data(Namespace(**vars(given) | {"size": 50 * given.size}))


def ours(given: Namespace, **options: object) -> dict:
    return federations.ours(given.kind, *data(given), given.rounds, **options)


def peer(given: Namespace, **options: object) -> dict:
    from cuda_graphs import graphs
    from torch_models import tokenise

    return graphs(given.kind, *data(given, tokenise), given.rounds, **options)


if __name__ == "__main__":
    contenders = {
        "ours": partial(ours, secure=False),
        "secure": ours,
        "graphs": peer,
        "compiled": partial(peer, compiled=True),
        "streams": partial(peer, compiled=True, streams=5),
    }
    race(__doc__, contenders, size=1, rounds=12, kinds=("cnn", "bert"))
