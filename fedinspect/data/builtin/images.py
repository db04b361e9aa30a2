"""MNIST (LeCun et al.), Fashion-MNIST (Xiao et al.) and CIFAR-10 (Krizhevsky), in 8 bits."""

import gzip
import tarfile
import zlib
from pathlib import Path

import numpy as np

from fedinspect.arrays import Array
from fedinspect.data.builtin.download import download
from fedinspect.data.table import Table
from fedinspect.errors import InputError

_IDX_FILES = [
    f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
]
_IDX_DOWNLOADS = {
    "mnist": (
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    ),
    "fashion-mnist": (
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets",
        "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    ),
}
# The binary version, since the Python one is pickled.
_CIFAR_DOWNLOAD = (
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
_CIFAR_FILES = [*(f"data_batch_{at}.bin" for at in range(1, 6)), "test_batch.bin"]
_CLASSES = {
    "mnist": "0 1 2 3 4 5 6 7 8 9",
    "fashion-mnist": "t-shirt trouser pullover dress coat sandal shirt sneaker bag boot",
    "cifar-10": "airplane automobile bird cat deer dog frog horse ship truck",
}


def image_table(name: str, path: Path | None) -> Table:
    """Images by (row, height, width, channel). The published test images are the test rows."""
    classes = tuple(_CLASSES[name].split())
    try:
        parts = (
            _cifar(path or download(*_CIFAR_DOWNLOAD)) if name == "cifar-10" else _idx(name, path)
        )
        if any(len(x) != len(y) or y.max() >= len(classes) for x, y in parts):
            raise ValueError("its labels don't fit its images")
    except InputError:
        raise
    except (OSError, EOFError, KeyError, ValueError, zlib.error, tarfile.TarError) as error:
        raise InputError(f"{name} can't be read from {path}: {error}") from error
    images, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    tests = np.arange(len(labels)) >= len(labels) - len(parts[-1][1])
    return Table(name, labels.astype(int), classes, features=images, tests=tests, images=True)


def _idx(name: str, folder: Path | None) -> list[tuple[Array, Array]]:
    """From a folder of the four files, compressed or not."""
    address, *sums = _IDX_DOWNLOADS[name]
    contents = []
    for file, sha256 in zip(_IDX_FILES, sums, strict=True):
        if folder is not None and (folder / file).exists():
            contents.append((folder / file).read_bytes())
            continue
        packed = folder / f"{file}.gz" if folder else download(f"{address}/{file}.gz", sha256, name)
        contents.append(gzip.decompress(packed.read_bytes()))
    images = [
        np.frombuffer(one, np.uint8, offset=16).reshape(-1, 28, 28, 1) for one in contents[::2]
    ]
    labels = [np.frombuffer(one, np.uint8, offset=8) for one in contents[1::2]]
    return list(zip(images, labels, strict=True))


def _cifar(path: Path) -> list[tuple[Array, Array]]:
    """From the binary version's archive, or its unpacked folder."""
    if path.is_dir():
        files = {file.name: file.read_bytes() for file in path.rglob("*_batch*.bin")}
    else:
        with tarfile.open(path, "r|*") as archive:
            members = ((Path(one.name).name, archive.extractfile(one)) for one in archive)
            files = {name: file.read() for name, file in members if file and name in _CIFAR_FILES}
    if missing := [name for name in _CIFAR_FILES if name not in files]:
        raise ValueError(f"it lacks {missing[0]}, of the binary version")
    batches = [np.frombuffer(files[name], np.uint8).reshape(-1, 3073) for name in _CIFAR_FILES]
    return [(one[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), one[:, 0]) for one in batches]
