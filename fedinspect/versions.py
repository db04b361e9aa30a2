"""What made a result: the versions of the libraries, and digests of code and of data."""

import functools
import hashlib
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

_LIBRARIES = ("fedinspect", "flwr", "tensorflow", "keras", "torch", "numpy", "scikit-learn", "ray")


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@functools.cache
def own_code(*packages: str) -> str:
    """A digest of those packages of ours, and of the versions of the libraries that train."""
    specs = (util.find_spec(f"fedinspect.{name}") for name in packages)
    folders = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    libraries = [versions().get(name, "") for name in ("flwr", "tensorflow", "keras")]
    return digest_of_files((f for folder in folders for f in folder.rglob("*.py")), *libraries)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of_files(files: Iterable[Path], *texts: str) -> str:
    """A digest of their contents, wherever they lie and whatever their line endings."""
    parts = sorted(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    return hashlib.sha256(b"\0".join([*parts, *map(str.encode, texts)])).hexdigest()[:32]


def digest(*parts: Any) -> str:
    """A digest of arrays and frames."""
    total = hashlib.sha256()
    for part in parts:
        if sparse.issparse(part):
            part = np.array([digest(part.data, part.indices, part.indptr)]).view(np.uint8)
        elif isinstance(part, pd.DataFrame) or part.dtype.hasobject:
            cells = (
                part
                if isinstance(part, pd.DataFrame) or not part.dtype.names
                else list(map(repr, part.tolist()))
            )
            part = pd.util.hash_pandas_object(pd.DataFrame(cells), index=False).to_numpy()
        # Features in whole numbers count as the floats that format 1 held them as.
        wide = part.ndim > 1 and part.dtype.kind in "iu"
        for piece in np.array_split(part, 1 + part.nbytes // 2**24):
            total.update(
                np.ascontiguousarray(piece, np.float32 if wide else None).view(np.uint8).data
            )
    return total.hexdigest()
