"""A sweep's finished runs, saved one by one so that it can be resumed."""

import json
from collections.abc import Iterable
from pathlib import Path

from fedinspect.config import Config
from fedinspect.data.table import Table
from fedinspect.fingerprint import check_unchanged, fingerprint
from fedinspect.result import Result
from fedinspect.run_folder import CHECKPOINT, check_free, read_record, write_text


class SavedRuns:
    def __init__(self, folder: Path | None, config: Config, tables: Iterable[Table]) -> None:
        self.results: dict[int, Result] = {}
        self._folder = folder and folder / CHECKPOINT
        if folder is None or self._folder is None:
            return
        now, file = fingerprint(config, tables), self._folder / "settings.json"
        if file.exists():
            check_unchanged(folder, json.loads(file.read_bytes()), now)
            for path in self._folder.glob("run-*.json"):
                self.results[int(path.stem.removeprefix("run-"))] = read_record(Result, path)
        else:
            check_free(folder)
            self._folder.mkdir()
            write_text(file, json.dumps(now))

    def add(self, number: int, result: Result) -> None:
        self.results[number] = result
        if self._folder:
            write_text(self._folder / f"run-{number}.json", result.model_dump_json())
