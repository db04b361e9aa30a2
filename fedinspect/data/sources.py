"""The table that a config names: built in, a file, or a file for each client."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fedinspect.config import DataConfig
from fedinspect.config.settings import BUILT_IN_DATA, IMAGES
from fedinspect.data.builtin.images import image_table
from fedinspect.data.builtin.imdb import imdb_sheet
from fedinspect.data.files.reading import KINDS, frame_sheet, read_sheet, uncompressed
from fedinspect.data.generated import generate_reviews
from fedinspect.data.table import Table, table_from_parts, table_from_sheet, wanted_columns
from fedinspect.errors import InputError, suggest

_FOR_OWN_DATA = ("label", "task", "text", "client", "ignore", "categorical", "numeric", "header")


def load_table(config: DataConfig, group: str | None = None) -> Table:
    source = config.source
    if source is None:
        raise InputError(
            f"data.source is missing. Give a file's path, or one of {', '.join(BUILT_IN_DATA)}."
        )
    if config.path is not None and source not in ("imdb", *IMAGES):
        raise InputError("data.path is for a local copy of a download. Put a file in data.source.")
    if isinstance(source, str) and source in BUILT_IN_DATA:
        return _built_in(source, config, group)
    wanted = wanted_columns(config)
    test = Path(config.test).expanduser().resolve() if isinstance(config.test, str) else None
    files = _files(source, test)
    if any(path.resolve() == test for path in files.values()):
        raise InputError(f"{config.test} is in data.source too, so it can't be the test.")
    parts = {client: read_sheet(path, wanted, config) for client, path in files.items()}
    held_out = {}
    if isinstance(config.test, str):
        wanted = [name for name in wanted if name != config.client]
        held_out["tests"] = read_sheet(Path(config.test).expanduser(), wanted, config)
    name = source if isinstance(source, str) else f"{len(source)} files"
    return table_from_parts(name, parts, held_out, config, group)


def _files(source: str | list[str], test: Path | None) -> dict[str, Path]:
    """By the client's name, which is the file's; a single file is named ""."""
    if isinstance(source, list):
        paths = [Path(name).expanduser() for name in source]
    elif (folder := Path(source).expanduser()).is_dir():
        visible = (path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
        paths = sorted(path for path in visible if path.resolve() != test)
        if odd := [p for p in paths if uncompressed(p).suffix.lower() not in KINDS] or not paths:
            holds = f"holds {odd[0].name}, which is not a table" if paths else "is empty"  # type: ignore[index]
            raise InputError(f"The folder {folder} {holds}. List the files in data.source.")
    elif not folder.suffix and not folder.exists():
        raise InputError(
            f"data.source {source!r} is neither a file nor built in. "
            + suggest(source, BUILT_IN_DATA)
        )
    else:
        return {"": folder}
    for names in ([uncompressed(p).stem for p in paths], [p.parent.name for p in paths]):
        if len(set(names)) == len(paths) and all(names):
            return dict(zip(names, paths, strict=True))
    raise InputError("A client is named after its file, and two of data.source's have one name.")


def _built_in(name: str, config: DataConfig, group: str | None) -> Table:
    if isinstance(config.test, str):
        raise InputError(f"With {name}, data.test must be a share or a number of rows.")
    path = None if config.path is None else Path(config.path).expanduser()
    if name == "imdb":
        sheet = imdb_sheet(path)
        columns = config.model_copy(update={"text": "text", "origin": config.origin or "movie"})
        return replace(table_from_sheet(sheet, columns, group), name=name)
    if name == "generated-reviews":
        sheet = frame_sheet("generated reviews", generate_reviews())
        columns = config.model_copy(update={"text": "text", "origin": "origin"})
        return replace(table_from_sheet(sheet, columns, group), generated=True)
    for key in _FOR_OWN_DATA:
        if getattr(config, key) not in (DataConfig.model_fields[key].default, "classification"):
            raise InputError(f"data.{key} is for your own data, and {name} is built in.")
    if name in IMAGES:
        return image_table(name, path)
    from sklearn import datasets

    if name == "digits":
        digits = datasets.load_digits()
        pixels = (digits.data / 16).astype(np.float32)
        return Table(name, digits.target, tuple(map(str, digits.target_names)), features=pixels)
    cancer = datasets.load_breast_cancer(as_frame=True)
    classes = tuple(map(str, cancer.target_names))
    return Table(name, cancer.target.to_numpy(), classes, features=cancer.data)
