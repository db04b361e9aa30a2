"""Random streams that depend on what they are for, never on the order of the work."""

import hashlib
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import numpy as np

_in_use = threading.RLock()


def derive(*keys: int | str) -> int:
    """A 31-bit seed from keys such as (run seed, "train", round, client)."""
    text = "/".join(map(str, keys))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=4).digest()) >> 1


def generator(*keys: int | str) -> np.random.Generator:
    return np.random.default_rng(derive(*keys))


@contextmanager
def seeded_globals(
    *keys: int | str, frameworks: bool = False, alone: bool = True
) -> Iterator[None]:
    """The global generators, which Flower and users' code draw from, seeded and then put back.

    With `frameworks`, also those of PyTorch and TensorFlow, where the process has loaded them.
    Other threads wait to do the same, unless it is not `alone`.
    """
    seed = derive(*keys)
    with _in_use if alone else nullcontext(), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if frameworks and (torch := sys.modules.get("torch")):
            gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            undo.enter_context(torch.random.fork_rng(gpus))
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu].manual_seed(seed)
        if frameworks and (tensorflow := sys.modules.get("tensorflow")):
            undo.callback(tensorflow.random.set_seed, tensorflow.compat.v1.get_seed(None)[0])
            tensorflow.random.set_seed(seed)
        yield
