"""Files as people save them give the clean file's table, or a message that names the cause."""

import csv
import hashlib
import io
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedinspect import InputError
from fedinspect.config import DataConfig
from fedinspect.data.builtin import imdb
from fedinspect.data.files import delimited
from fedinspect.data.objects import table_from_object
from fedinspect.data.sources import load_table

NUMBERS = "site,age,dose,kind,label\n007,61,1.5,pill,yes\n7,1200,?,drip,no\nNA,45,-0.25,,yes\n"
TEXTS = 'text,label,origin\n"Caf\u00e9, ""nice""\nagain",pos,007\n\u6620\u753b,neg,NA\nNA,neg,7\n'


def load(tmp_path, content, name="table.csv", **options):
    path = tmp_path / name
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_table(DataConfig(source=str(path), **options))


def assert_numbers(table):
    assert table.clients.tolist() == ["007", "7", "NA"]
    assert [table.classes[label] for label in table.labels] == ["yes", "no", "yes"]
    np.testing.assert_equal(
        table.features.iloc[:, :2].to_numpy(), [[61, 1.5], [1200, np.nan], [45, -0.25]]
    )
    assert table.features.iloc[:, 2].tolist() == ["pill", "drip", ""]
    assert table.features.shape[1] == 3


@pytest.mark.parametrize(
    "content",
    [
        NUMBERS,
        "\ufeff" + NUMBERS.replace("\n", "\r\n"),
        NUMBERS.replace("\n", "\r"),
        NUMBERS.replace(",", ";").replace(".", ","),
        NUMBERS.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        NUMBERS.replace("1200", '"1,200"'),
        NUMBERS.replace(",", "\t"),
        NUMBERS.replace(",", " , "),
        NUMBERS.replace("site", " SITE").replace("label", "Label ").replace("yes\n7", "YES \n7"),
        NUMBERS.replace("\n", "\n\n,,,,\n  \n"),
        NUMBERS.replace("\n", ",,\n"),
        'Trial "A; site\nsep=,\n\n' + NUMBERS,
        "".join(f"{at or ''},{line}\n" for at, line in enumerate(NUMBERS.splitlines())),
        NUMBERS.replace("?", "n/a").replace("-0.25", "\u22122.5E-1"),
    ],
)
def test_a_numeric_table_however_it_was_saved(tmp_path, content):
    assert_numbers(load(tmp_path, content, client="site"))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "jsonl"])
def test_other_formats(tmp_path, suffix):
    frame = pd.read_csv(
        io.StringIO(NUMBERS), dtype={"site": str}, keep_default_na=False, na_values=["?"]
    )
    write = {
        "xlsx": lambda path: frame.to_excel(path, index=False, startrow=2),
        "parquet": frame.to_parquet,
        "jsonl": lambda path: frame.to_json(path, orient="records", lines=True),
    }
    write[suffix](tmp_path / f"table.{suffix}")
    assert_numbers(load(tmp_path, None, f"table.{suffix}", client="site"))
    assert_numbers(table_from_object(frame, DataConfig(client="site")))


@pytest.mark.parametrize(
    "content", [TEXTS, TEXTS.replace("\n", "\r\n").replace("\u00e9", "e\u0301")]
)
def test_texts_keep_their_breaks_and_scripts(tmp_path, content):
    table = load(tmp_path, content, text="text", origin="origin")
    assert table.texts.tolist() == ['Caf\u00e9, "nice"\nagain', "\u6620\u753b", "NA"]
    assert table.origins.tolist() == ["007", "NA", "7"]


def test_quotes_in_an_unquoted_tsv_are_text(tmp_path):
    table = load(tmp_path, 'text\tlabel\n"Great" film\t1\n"Dull\t0\n', "t.tsv", text="text")
    assert table.texts.tolist() == ['"Great" film', '"Dull']


@given(
    st.lists(st.text('ab ,;"\n\t|', min_size=1).map(lambda text: f"x{text}x"), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, texts, separator):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([("text", "label"), *((t, 1) for t in texts)])
    assert (
        load(tmp_path_factory.mktemp("csv"), buffer.getvalue(), text="text").texts.tolist() == texts
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Total,1306,1.25,,no", "line 5, column 'site'.*row of totals"),
        ("8,50,1,pill,No.", "line 5, column 'label'.*nearly another label"),
        ("8,50,1,pill,\uff4e\uff4f", "line 5, column 'label'.*nearly another label"),
    ],
)
def test_totals_and_a_misspelt_label_do_not_pass_for_data(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, NUMBERS + row, client="site")


def test_what_is_left_out_is_counted(tmp_path):
    table = load(tmp_path, "Title\n" + NUMBERS + "\n,,,,\n", client="site")
    assert table.skipped == {"empty rows": 2, "lines above the header": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (NUMBERS.replace("drip", "dr\u00efp").encode("latin-1"), "line 3, is not utf-8"),
        (NUMBERS.encode("utf-16"), "not utf-8"),
        (NUMBERS.encode("utf-16-le"), "not utf-8"),
        (NUMBERS.replace("drip,no", "drip,"), "line 3, column 'label': the label is missing"),
        (NUMBERS.replace("label", "lable"), "no column 'label'. Did you mean 'lable'"),
        (NUMBERS.replace("kind", "AGE"), "two columns named"),
        (NUMBERS.replace("1.5", "1,5"), "line 2 has 6 cells"),
        (NUMBERS + "Total: 3\n", "line 5 has 1 cells"),
        (NUMBERS.replace("61", "61 years"), "line 2, column 'age': '61 years' is not a number"),
        (NUMBERS.replace("1.5", "5%").replace("-0.25", "$7"), "column 'dose'"),
        (NUMBERS.replace("1.5", '"1,500"').replace("-0.25", "2"), "decimals or thousands"),
        (NUMBERS.replace("pill", '"pill'), "line 2: a quote"),
        (NUMBERS.replace("NA,45", ",45"), "line 4, column 'site': the cell is empty"),
        (NUMBERS + NUMBERS, "repeats the header"),
        ("", "is empty"),
        ("site,label\n", "no rows"),
    ],
)
def test_an_unusable_file_gets_its_place_and_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"table\.csv.*{cause}"):
        load(tmp_path, content, client="site")


def test_a_named_encoding_is_used(tmp_path):
    assert_numbers(load(tmp_path, NUMBERS.encode("utf-16"), client="site", encoding="utf-16"))


def test_ids_and_measurements_are_not_taken_for_classes_or_categories(tmp_path):
    measured = load(tmp_path, "x,label\n" + "".join(f"1,{at}.5\n" for at in range(40)))
    assert measured.task == "regression"
    with pytest.raises(InputError, match=r"column 'id'.*data\.ignore"):
        load(tmp_path, "id,label\n" + "".join(f"row{at},{at % 2}\n" for at in range(40)))


def test_limits_are_enforced(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="longer than the limit"):
        load(tmp_path, f"text,label\n{'a' * 1_000_001},1\n", text="text")
    monkeypatch.setattr(delimited, "MOST_ROWS", 2)
    with pytest.raises(InputError, match="limit of 2 rows"):
        load(tmp_path, NUMBERS)


@pytest.fixture
def dataset():
    datasets = pytest.importorskip("datasets")
    return datasets.Dataset.from_dict({"text": list("abcdef"), "label": [0, 1] * 3})


def test_hugging_face_data_sets(dataset):
    splits = pytest.importorskip("datasets").DatasetDict(train=dataset)
    assert table_from_object(splits, DataConfig(text="text")).texts.tolist() == list("abcdef")


def test_flower_data_sets(dataset):
    partitioner = pytest.importorskip("flwr_datasets.partitioner").IidPartitioner(3)
    partitioner.dataset = dataset
    table = table_from_object(partitioner, DataConfig(text="text"))
    assert table.clients.tolist() == list("001122")


@pytest.fixture
def imdb_folder(tmp_path):
    for split, kind, number in [("train", "pos", 1), ("train", "pos", 0), ("test", "neg", 0)]:
        folder = tmp_path / "aclImdb" / split
        (folder / kind).mkdir(parents=True, exist_ok=True)
        (folder / kind / f"{number}_7.txt").write_text(f"{split}<br />{number}")
        urls = (f"http://www.imdb.com/title/tt{split}{at}/usercomments\n" for at in range(2))
        (folder / f"urls_{kind}.txt").write_text("".join(urls))
    with tarfile.open(tmp_path / "aclImdb.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "aclImdb", "aclImdb")
    return tmp_path


@pytest.mark.parametrize("name", ["aclImdb", "aclImdb.tar.gz"])
def test_imdb_from_its_folder_or_its_archive(imdb_folder, name):
    table = load_table(DataConfig(source="imdb", path=imdb_folder / name))
    assert table.texts.tolist() == ["test 0", "train 0", "train 1"]
    assert table.origins.tolist() == ["tttest0", "tttrain0", "tttrain1"]
    assert table.labels.tolist() == [0, 1, 1]


def test_imdb_is_downloaded_once_and_checksummed(imdb_folder, monkeypatch):
    archive, calls = (imdb_folder / "aclImdb.tar.gz").read_bytes(), []

    def download(url, output, pooch):
        calls.append(url)
        Path(output).write_bytes(archive)

    monkeypatch.setattr("pooch.core.choose_downloader", lambda *_, **__: download)
    with pytest.raises(InputError, match=r"SHA256.*data\.path"):
        load_table(DataConfig(source="imdb"))
    monkeypatch.setattr(imdb, "SHA256", hashlib.sha256(archive).hexdigest())
    assert [len(load_table(DataConfig(source="imdb"))) for _ in range(2)] == [3, 3]
    assert calls == [imdb.URL] * 2
