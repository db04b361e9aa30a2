"""One door for every place that a BERT model can come from."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from fedinspect.errors import InputError
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert.huggingface import load_folder
from fedinspect.models.hub import fetch_by_name

SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
MODEL_FILE = "model.keras"
_HUB_HANDLES = (
    "https://tfhub.dev/",
    "https://www.kaggle.com/models/",
    "https://kaggle.com/models/",
)


@dataclass(frozen=True)
class Source:
    """Where a model is. A "folder" and a "name" are Hugging Face's."""

    kind: Literal["saved model", "keras", "folder", "name"]
    name: str
    path: Path


def load_bert(source: str | Path, revision: str | None = None) -> Bert:
    """BERT from a run folder, a `.keras` file, a Hugging Face folder or name, or TF Hub."""
    found = locate(source, revision)
    # TensorFlow is imported only by the formats that need it.
    if found.kind == "saved model":
        from fedinspect.models.bert.tfhub import load_saved_model

        return load_saved_model(found.name)
    if found.kind == "keras":
        from fedinspect.models.keras.files import load_keras_bert

        return load_keras_bert(found.path)
    if found.kind == "folder":
        return load_folder(found.path, found.name)
    folder = fetch_by_name(found.name, revision)
    return replace(load_folder(folder, found.name), revision=folder.name)


def locate(source: str | Path, revision: str | None) -> Source:
    name = SMALL_BERT if source == "small-bert" else str(source)
    path = Path(name).expanduser()
    if revision is not None and (path.exists() or name.startswith(_HUB_HANDLES)):
        raise InputError(f"A revision is for a Hugging Face name, and {name} is not one.")
    if name.startswith(_HUB_HANDLES) or (path / "saved_model.pb").is_file():
        return Source("saved model", name, path)
    if (file := find_keras_file(path)) is not None:
        return Source("keras", name, file)
    if path.is_dir():
        return Source("folder", name, path)
    if path.exists():
        raise InputError(f"{name} is not a model. Give a model's folder, or a .keras file.")
    if name.startswith(("/", ".", "~")) or path.suffix == ".keras" or len(path.parts) > 2:
        raise InputError(f"There is no model at {name}.")
    if len(path.parts) == 2 and path.parent.is_dir():
        raise InputError(f"There is no model at {name}, though the folder {path.parent} exists.")
    return Source("name", name, path)


def find_keras_file(path: Path) -> Path | None:
    """The `.keras` file that a path means, if it is one or a run folder."""
    file = path / MODEL_FILE if path.is_dir() else path
    return file if file.suffix == ".keras" and file.is_file() else None
