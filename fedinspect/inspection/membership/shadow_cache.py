"""Trained shadows on disk, under a digest of all that went into them."""

import contextlib
import os
from pathlib import Path

import numpy as np

from fedinspect.arrays import Array
from fedinspect.results.folder import replacing

_MOST_BYTES = 2 * 2**30


class ShadowCache:
    """A cache that can't be read or written only costs time, so its faults are passed over."""

    def __init__(self, setting: bool | str) -> None:
        self._folder = None
        if isinstance(setting, str):
            self._folder = Path(setting).expanduser()
        elif setting:
            import pooch

            self._folder = Path(pooch.os_cache("fedinspect"), "shadows")

    def get(self, key: str) -> Array | None:
        if self._folder is not None:
            path = self._folder / f"shadow-{key}.npz"
            # A damaged archive fails its checksum, and the shadow is trained again.
            with contextlib.suppress(Exception), np.load(path, allow_pickle=False) as stored:
                os.utime(path)
                return stored[key]
        return None

    def put(self, key: str, weights: Array) -> None:
        if self._folder is None:
            return
        with contextlib.suppress(OSError):
            # Shadows bear traces of the proxies' texts, so they are the user's alone.
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(self._folder / f"shadow-{key}.npz") as partial:
                np.savez(partial, **{key: weights})  # type: ignore[arg-type]
            total = 0
            for file in sorted(
                self._folder.glob("shadow-*.np[yz]"), key=os.path.getmtime, reverse=True
            ):
                total += file.stat().st_size
                if total > _MOST_BYTES:
                    file.unlink()
