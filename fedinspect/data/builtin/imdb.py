"""The Large Movie Review Dataset (Maas et al., ACL 2011), with each review's movie."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from fedinspect.config import DataConfig
from fedinspect.data.builtin.download import download
from fedinspect.data.files.reading import frame_sheet, read_sheet
from fedinspect.data.files.sheet import Sheet
from fedinspect.errors import InputError

URL = "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz"
SHA256 = "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe"
_REVIEW = re.compile(r"(?:^|/)(train|test)/(pos|neg)/(\d+)_\d+\.txt$")
_MOVIES = re.compile(r"(?:^|/)(train|test)/urls_(pos|neg)\.txt$")


def imdb_sheet(path: Path | None) -> Sheet:
    """From the archive, its unpacked folder or a table; without a path, a download."""
    path = path or download(URL, SHA256)
    if path.is_dir() or (path.is_file() and path.name.endswith((".tar.gz", ".tgz", ".tar"))):
        sheet = frame_sheet(str(path), _reviews(path))
    else:
        sheet = read_sheet(path, ["label", "text", "movie"], DataConfig())
    if sheet.has("split") and sheet.has("review_id"):  # one order, whatever the source
        keys = [sheet.column(name) for name in ("split", "label", "review_id")]
        order = pd.DataFrame({0: keys[0], 1: keys[1], 2: pd.to_numeric(keys[2], errors="coerce")})
        sheet.cells = sheet.cells.loc[order.sort_values([0, 1, 2]).index]
    texts = sheet.column("text")
    sheet.cells[texts.name] = texts.str.replace("<br />", " ")
    return sheet


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        for file in path.rglob("*.txt"):
            if file.parent.name != "unsup":
                yield file.as_posix(), file.read_bytes()
        return
    with tarfile.open(path, "r|*") as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                yield member.name, content.read()


def _reviews(path: Path) -> pd.DataFrame:
    reviews, movies = [], {}
    try:
        for name, content in _files(path):
            if match := _REVIEW.search(name):
                reviews.append((match[1], match[2], int(match[3]), content.decode()))
            elif match := _MOVIES.search(name):
                movies[match[1], match[2]] = re.findall(r"title/([^/]+)", content.decode())
        rows = [
            (split, number, movies[split, kind][number], int(kind == "pos"), text)
            for split, kind, number, text in reviews
        ]
    except (tarfile.TarError, EOFError, OSError, UnicodeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    except LookupError as error:
        raise InputError(f"{path} lacks the urls_*.txt lines that name each movie.") from error
    if not rows:
        raise InputError(f"{path} holds no IMDb reviews, such as train/pos/0_9.txt.")
    return pd.DataFrame(rows, columns=["split", "review_id", "movie", "label", "text"])
