"""Joining the user's Ray, or starting one that listens on loopback and contacts nobody."""

import importlib
import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

from fedinspect.errors import InputError
from fedinspect.machine import cores

_CONNECT_SECONDS = 5
_LONGEST_TEMPORARY_FOLDER = 20
# Ray's ports run code for whoever has this. It reads the token once in a process.
_TOKEN = secrets.token_hex(32)


@contextmanager
def ray_session(address: str | None, workers: int | None) -> Iterator[None]:
    import ray

    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS")
    # Ray's sockets lie in it, and macOS's own temporary folder is too long for their paths.
    short = (
        "/tmp"
        if len(tempfile.gettempdir()) > _LONGEST_TEMPORARY_FOLDER and os.path.isdir("/tmp")
        else None
    )
    with tempfile.TemporaryDirectory(
        prefix="fi-", dir=short, ignore_cleanup_errors=True
    ) as scratch:
        try:
            if address:
                _join(address)
            with nullcontext() if address else _started(Path(scratch), workers):
                yield
        finally:
            ray.shutdown()
            _read_environment()  # a later Ray may be the user's own


def _read_environment() -> None:
    """Have Ray's core read its `RAY_` variables again."""
    importlib.import_module("ray._raylet").Config.initialize("")


def _join(address: str) -> None:
    import ray

    try:
        if address != "auto":  # Ray itself retries for minutes
            host, _, port = address.removeprefix("ray://").rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Ray cluster answers at {address!r} ({error}). Give its head as HOST:PORT."
        ) from error


def private_environment(scratch: Path) -> dict[str, str]:
    # A Ray head probes cloud metadata addresses unless this file is in its home.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    home = Path.home()
    return {
        "HOME": str(scratch),
        "USERPROFILE": str(scratch),  # the home on Windows
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(home / ".cache")),
        "TF_NUM_INTEROP_THREADS": "1",  # a worker is given one core
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # older releases warn without it
        # Without this, Ray swaps 127.0.0.1 for the machine's routable address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


@contextmanager
def _started(scratch: Path, workers: int | None) -> Iterator[None]:
    import ray
    from ray._private import ray_constants

    # Ray read those variables when it was imported, which may have been long ago.
    with patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        with patch.dict(os.environ, private_environment(scratch)):
            _read_environment()
            ray.init(
                "local",
                num_cpus=workers or cores(),
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _node_ip_address="127.0.0.1",
                _temp_dir=str(scratch),
            )
        yield
