"""A sweep's finished runs, saved one by one so that it can be resumed."""

import json
from pathlib import Path

from fedinspect.report.result import Result
from fedinspect.results.folder import CHECKPOINT, read_json, read_record, write_text
from fedinspect.simulation.fingerprint import Fingerprint


class SavedRuns:
    """Results by the number of their run. Those that other code made say so."""

    def __init__(self, folder: Path | None, fingerprint: Fingerprint) -> None:
        self.results: dict[int, Result] = {}
        self._folder = folder and folder / CHECKPOINT
        if folder is None or self._folder is None:
            return
        file = self._folder / "settings.json"
        if not file.exists():
            self._folder.mkdir(exist_ok=True)
            write_text(
                file, json.dumps({"identity": fingerprint.identity, "code": fingerprint.code})
            )
            return
        stored = read_json(file)
        fingerprint.check(folder, stored.get("identity", stored), (), "identity" not in stored)
        changed = fingerprint.changed_code(stored.get("code"))
        for path in self._folder.glob("run-*.json*"):
            number = int(path.name.removeprefix("run-").partition(".")[0])
            self.results[number] = result = read_record(Result, path)
            if changed:
                result.notes.append(f"This run is from before a change in {', '.join(changed)}.")

    def add(self, number: int, result: Result) -> None:
        self.results[number] = result
        if self._folder:
            write_text(self._folder / f"run-{number}.json.gz", result.model_dump_json())
