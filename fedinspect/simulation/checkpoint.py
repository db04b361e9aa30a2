"""Saving a federation after each round, and picking it up again."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from fedinspect.arrays import Array
from fedinspect.config import Config
from fedinspect.data.split import Split
from fedinspect.errors import InputError
from fedinspect.federation.state import UnsavableError, pack, unpack
from fedinspect.fingerprint import check_unchanged, digest, fingerprint
from fedinspect.result import FORMAT
from fedinspect.run_folder import CHECKPOINT, RESULT, replacing, write_text
from fedinspect.simulation.federation import Federation
from fedinspect.simulation.history import RoundRecord
from fedinspect.simulation.learner import Learner

_STATE = "state.npz"


def identity(config: Config, split: Split, learner: Learner) -> dict[str, Any]:
    return fingerprint(config, [split.table]) | {"the initial model": digest(learner.weights)}


class Checkpoints:
    """One small file for each round's record, and one for the latest state."""

    def __init__(self, folder: Path, identity: dict[str, Any]) -> None:
        self._run, self._folder, self._identity = folder, folder / CHECKPOINT, identity

    def save(self, federation: Federation) -> None:
        self._folder.mkdir(exist_ok=True)
        number = len(federation.history) - 1
        write_text(self._folder / f"round-{number}.json", federation.history[-1].model_dump_json())
        arrays: list[Array] = []
        header: dict[str, Any] = {"format": FORMAT, "round": number, "identity": self._identity}
        try:
            header["model"] = pack(federation.arrays, arrays, "the model")
            header["strategy"] = pack(federation.server.strategy, arrays, "the strategy")
            header["clients"] = pack(federation.grid.states, arrays, "a client's state")
        except UnsavableError as error:
            header["unsavable"] = str(error)
        with replacing(self._folder / _STATE) as partial:
            np.savez(partial, np.frombuffer(json.dumps(header).encode(), np.uint8), *arrays)

    def restore(self, federation: Federation) -> None:
        """Does nothing if the run was stopped before its first checkpoint."""
        if not (self._folder / _STATE).exists():
            if (self._run / RESULT).exists():
                raise InputError(
                    f"{self._run} holds a finished result and no checkpoint to resume."
                )
            return
        try:
            with np.load(self._folder / _STATE, allow_pickle=False) as stored:
                first, *arrays = (stored[f"arr_{at}"] for at in range(len(stored.files)))
            header = json.loads(first.tobytes())
            records = (self._folder / f"round-{at}.json" for at in range(header["round"] + 1))
            history = [RoundRecord.model_validate_json(file.read_bytes()) for file in records]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"The checkpoint in {self._run} is damaged: {error}") from error
        if header["format"] > FORMAT:
            raise InputError(
                f"{self._run} was written by a newer fedinspect. Upgrade to resume it."
            )
        check_unchanged(self._run, header["identity"], self._identity)
        if "unsavable" in header:
            raise InputError(f"{self._run} can't be resumed: {header['unsavable']}.")
        federation.history = history
        federation.arrays = unpack(header["model"], arrays)
        unpack(header["strategy"], arrays, federation.server.strategy)
        federation.grid.states = unpack(header["clients"], arrays)
