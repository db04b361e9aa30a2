"""One door for every place that a BERT model can come from."""

from dataclasses import replace
from pathlib import Path

from fedinspect.errors import InputError
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert.huggingface import fetch_by_name, load_folder

SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
MODEL_FILE = "model.keras"
_HUB_HANDLES = (
    "https://tfhub.dev/",
    "https://www.kaggle.com/models/",
    "https://kaggle.com/models/",
)


def load_bert(source: str | Path, revision: str | None = None) -> Bert:
    """BERT from a run folder, a `.keras` file, a Hugging Face folder or name, or TF Hub."""
    name = SMALL_BERT if source == "small-bert" else str(source)
    path = Path(name).expanduser()
    if revision is not None and (path.exists() or name.startswith(_HUB_HANDLES)):
        raise InputError(f"A revision is for a Hugging Face name, and {name} is not one.")
    # TensorFlow is imported only by the formats that need it.
    if name.startswith(_HUB_HANDLES) or (path / "saved_model.pb").is_file():
        from fedinspect.models.bert.tfhub import load_saved_model

        return load_saved_model(name)
    if (file := find_keras_file(path)) is not None:
        from fedinspect.models.keras.files import load_keras_bert

        return load_keras_bert(file)
    if path.is_dir():
        return load_folder(path, name)
    if path.exists():
        raise InputError(f"{name} is not a model. Give a model's folder, or a .keras file.")
    if name.startswith(("/", ".", "~")) or path.suffix == ".keras" or len(path.parts) > 2:
        raise InputError(f"There is no model at {name}.")
    if len(path.parts) == 2 and path.parent.is_dir():
        raise InputError(f"There is no model at {name}, though the folder {path.parent} exists.")
    folder = fetch_by_name(name, revision)
    return replace(load_folder(folder, name), revision=folder.name)


def find_keras_file(path: Path) -> Path | None:
    """The `.keras` file that a path means, if it is one or a run folder."""
    file = path / MODEL_FILE if path.is_dir() else path
    return file if file.suffix == ".keras" and file.is_file() else None
