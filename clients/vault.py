"""A vector that a node keeps between the messages of a round.

A SuperNode's process is ended seconds after its reply, perhaps before a large state has been sent
back. So there a large vector waits in a file, encrypted with a key that only the state holds.
"""

import os
import secrets
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from fedinspect.arrays import Array
from fedinspect.messages.records import to_record, views

LARGEST_IN_STATE = 2**23  # bytes


def keep(state: RecordDict, name: str, vector: Array, most_bytes: float) -> None:
    drop(state, name)
    if vector.nbytes <= most_bytes:
        state[name] = to_record([vector], copy=False)
        return
    key = secrets.token_bytes(32)
    descriptor, path = tempfile.mkstemp(prefix="fedinspect-")
    with os.fdopen(descriptor, "wb") as file:
        file.write(_crypt(key, vector.data.cast("B")))
    state[name] = ConfigRecord({"file": path, "key": key, "dtype": vector.dtype.str})


def read(state: RecordDict, name: str) -> Array:
    kept: Any = state[name]
    if isinstance(kept, ArrayRecord):
        return views(kept)[0]
    return np.frombuffer(_crypt(kept["key"], Path(kept["file"]).read_bytes()), kept["dtype"])


def drop(state: RecordDict, name: str) -> None:
    kept: Any = state.pop(name, None)
    if isinstance(kept, ConfigRecord) and "file" in kept:
        Path(str(kept["file"])).unlink(missing_ok=True)


def _crypt(key: bytes, data: Any) -> bytes:
    # Each key encrypts one vector, so the counter can start at zero.
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(data)
