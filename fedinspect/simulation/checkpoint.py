"""Saving a federation after each round, and picking it up again."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from fedinspect.arrays import Array
from fedinspect.errors import InputError
from fedinspect.messages.records import to_flat
from fedinspect.results.folder import CHECKPOINT, RESULT, read_json, replacing, write_text
from fedinspect.results.migrations import upgraded_round
from fedinspect.results.record import FORMAT
from fedinspect.results.rounds import RoundRecord
from fedinspect.seeds import derive
from fedinspect.simulation.apps.project import Project
from fedinspect.simulation.federation import Federation
from fedinspect.simulation.fingerprint import Fingerprint, fingerprint
from fedinspect.simulation.state import pack, pack_strategy, unpack
from fedinspect.versions import digest_of_files, versions

_STATE = "state.npz"
_ROUNDS = "federation.rounds"


class Checkpoints:
    """One small file for each round's record, and one for the latest state. All have checksums."""

    def __init__(self, folder: Path, fingerprint: Fingerprint) -> None:
        self._run, self._folder, self._fingerprint = folder, folder / CHECKPOINT, fingerprint
        self._stored: tuple[dict[str, Any], list[Array]] | None = None
        self._rounds_saved = 0
        if (self._folder / _STATE).exists():
            self._stored = self._read()
            header = self._stored[0]
            fingerprint.check(folder, header["identity"], [_ROUNDS], header["format"] == 1)
            if header["round"] > fingerprint.identity[_ROUNDS]:
                raise InputError(
                    f"{folder} can't be resumed: {_ROUNDS} is {fingerprint.identity[_ROUNDS]}, and "
                    f"it has trained {header['round']} already."
                )

    @property
    def retraining(self) -> Path:
        """The folder for federations retrained by this code, for this many rounds."""
        rounds, code = self._fingerprint.identity[_ROUNDS], self._fingerprint.code
        return self._folder / f"retrained-{rounds}-{derive(json.dumps(code, sort_keys=True)):08x}"

    @property
    def is_finished(self) -> bool:
        """Whether all rounds are stored, and the folder's result is of as many."""
        if self._stored is None or self._stored[0]["round"] < self._fingerprint.identity[_ROUNDS]:
            return False
        result = self._run / RESULT
        return result.exists() and len(read_json(result)["rounds"]) == self._stored[0]["round"] + 1

    @property
    def weights(self) -> Array:
        """The stored model's."""
        assert self._stored is not None
        return to_flat(unpack(self._stored[0]["model"], self._stored[1]))

    def save(self, federation: Federation) -> None:
        self._folder.mkdir(exist_ok=True)
        history = federation.scored.history
        for number in range(self._rounds_saved, len(history)):
            write_text(self._folder / f"round-{number}.json.gz", history[number].model_dump_json())
        self._rounds_saved = len(history)
        arrays: list[Array] = []
        lost: list[str] = []
        header = {
            "format": FORMAT,
            "version": versions().get("fedinspect"),
            "round": len(history) - 1,
            "identity": self._fingerprint.identity,
            "code": self._fingerprint.code,
            "model": pack(federation.scored.arrays, arrays),
            "previous": pack(federation.scored.previous, arrays),
            "strategy": pack_strategy(federation.strategy, arrays, lost),
            "clients": pack(federation.grid.states, arrays),
            "configs": pack([federation.train_config, federation.evaluate_config], arrays),
            "rows": list(federation.scored.rows.items()),
            "lost": lost,
            "notes": federation.notes,
        }
        with replacing(self._folder / _STATE) as partial:
            np.savez(partial, np.frombuffer(json.dumps(header).encode(), np.uint8), *arrays)

    def restore(self, federation: Federation) -> None:
        """Go on from the stored round, with a note if an unbroken run might end otherwise."""
        if self._stored is None:
            return
        (header, arrays), scored = self._stored, federation.scored
        if "model" not in header:
            raise InputError(f"The checkpoint in {self._run} is damaged: it has no model.")
        scored.history = self._history(header)
        federation.keep_scores_of(scored.history)
        self._rounds_saved = len(scored.history) * (header["format"] > 1)
        scored.previous = unpack(header.get("previous", header["model"]), arrays)
        scored.arrays, scored.rows = unpack(header["model"], arrays), dict(header.get("rows", []))
        federation.grid.states = unpack(header.get("clients"), arrays) or {}
        federation.notes = header.get("notes", [])
        if "strategy" in header:
            unpack(header["strategy"], arrays, federation.strategy)
        if "configs" in header:
            federation.train_config, federation.evaluate_config = unpack(header["configs"], arrays)
        causes = [
            f"{what} has changed" for what in self._fingerprint.changed_code(header.get("code"))
        ]
        causes += [
            f"{what} could not be stored, and began afresh" for what in header.get("lost", [])
        ]
        causes += (
            [header["unsavable"] + ", so its state began afresh"] if "unsavable" in header else []
        )
        if causes and header["round"] < self._fingerprint.identity[_ROUNDS]:
            federation.notes.append(
                f"This run went on from round {header['round']} as fedinspect "
                f"{header.get('version', '0.1.0')} stored it, but not exactly: "
                f"{'; '.join(causes)}. An unbroken run may give other numbers."
            )
        self._stored = None

    def _read(self) -> tuple[dict[str, Any], list[Array]]:
        try:
            with zipfile.ZipFile(self._folder / _STATE) as archive:
                if archive.testzip() is not None:
                    raise ValueError("a checksum fails")
            with np.load(self._folder / _STATE, allow_pickle=False) as stored:
                first, *arrays = (stored[f"arr_{at}"] for at in range(len(stored.files)))
            header = json.loads(first.tobytes())
        except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
            raise InputError(f"The checkpoint in {self._run} is damaged: {error}") from error
        if header["format"] > FORMAT:
            raise InputError(
                f"{self._run} was written by a newer fedinspect. Upgrade to resume it."
            )
        return header, arrays

    def _history(self, header: dict[str, Any]) -> list[RoundRecord]:
        old = header["format"] == 1
        names = (f"round-{at}.json{'' if old else '.gz'}" for at in range(header["round"] + 1))
        try:
            stored = [read_json(self._folder / name) for name in names]
            return [
                RoundRecord.model_validate(upgraded_round(one) if old else one) for one in stored
            ]
        except (InputError, ValidationError, KeyError, TypeError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"The checkpoint in {self._run} is damaged: {reason}") from error


def app_checkpoint(folder: Path, project: Project) -> Path:
    """The folder for an app's retrained federations. Its own loop can only begin again."""
    files = (
        file
        for file in project.folder.rglob("*.py")
        if not any(
            part.startswith(".") or part == "site-packages"
            for part in file.relative_to(project.folder).parts
        )
    )
    also = {"the app's run config": project.run_config, "the app's code": digest_of_files(files)}
    now, file = (
        fingerprint(project.config, [], also | {"the app's nodes": project.nodes}),
        folder / CHECKPOINT / "settings.json",
    )
    if file.exists():
        now.check(folder, read_json(file)["identity"], (), False)
    else:
        file.parent.mkdir(exist_ok=True)
        write_text(file, json.dumps({"identity": now.identity}))
    return file.with_name(f"retrained-{derive(json.dumps(now.code, sort_keys=True)):08x}")
