"""Labels and columns mean what they say, or are refused by name."""

import gzip

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fedinspect
from fedinspect import InputError
from fedinspect.config import DataConfig
from fedinspect.data.sources import load_table

ROWS = 120


def load(tmp_path, name="table.csv", sep=",", options=None, **columns):
    usual = {"x": np.sin(np.arange(ROWS)).round(3), "label": np.resize(["ill", "well"], ROWS)}
    frame = pd.DataFrame(usual | {key: np.resize(one, ROWS) for key, one in columns.items()})
    frame.to_csv(tmp_path / name, sep=sep, index=False)
    return load_table(DataConfig(source=str(tmp_path / name), **options or {}))


@pytest.mark.parametrize("missing", ["NA", "?", "", "NULL"])
def test_a_missing_label_is_no_class(tmp_path, missing):
    with pytest.raises(InputError, match=r"line 4.*missing"):
        load(tmp_path, label=["ill", "well", missing])


def test_codes_that_are_equal_as_numbers_do_not_merge(tmp_path):
    codes = ["250.1", "250.10", "401"]
    with pytest.raises(InputError, match="same number as another label"):
        load(tmp_path, label=codes)
    assert len(load(tmp_path, options={"task": "classification"}, label=codes).classes) == 3


def test_measurements_are_not_classes(tmp_path):
    assert load(tmp_path, label=np.linspace(0, 9, ROWS).round(3)).task == "regression"


@pytest.mark.parametrize(
    ("cells", "sep", "numbers"),
    [
        (["12%", "7.5 %"], ",", [0.12, 0.075]),
        (["$1,250.50", "$3"], ",", [1250.5, 3]),
        (["1.250,50 \u20ac", "3,00 \u20ac"], ";", [1250.5, 3]),
    ],
)
def test_percentages_and_currency_are_numbers(tmp_path, cells, sep, numbers):
    table = load(tmp_path, sep=sep, cost=cells, x=["1", "2", "5"])
    assert table.features["cost"][:2].tolist() == numbers


@pytest.mark.parametrize("name", ["table.csv.gz", "table.csv.bz2", "table.csv.zip"])
def test_a_compressed_file_is_the_plain_one(tmp_path, name):
    assert load(tmp_path, name).features.equals(load(tmp_path).features)


def test_a_file_without_a_header_keeps_its_first_row(tmp_path):
    (tmp_path / "rows.data.gz").write_bytes(gzip.compress(b"1.5,a\n2.5,b\n0.5,a\n"))
    table = load_table(DataConfig(source=str(tmp_path / "rows.data.gz"), header=False, label=2))
    assert table.features["1"].tolist() == [1.5, 2.5, 0.5]


def test_each_file_is_a_client(tmp_path):
    for site in ("north", "south"):
        load(tmp_path, f"{site}.csv")
    result = fedinspect.run({"data": {"source": str(tmp_path)}})
    assert [client.name for client in result.clients] == ["north", "south"]
    assert "The classes are ill, well" in str(result)


def test_a_row_id_is_no_feature_and_the_summary_says_so():
    frame = pd.DataFrame({"id": np.arange(ROWS), "x": np.sin(np.arange(ROWS))})
    result = fedinspect.run(data=frame.assign(label=frame.id >= ROWS / 2))
    assert result.model.input_shape == (None, 1)
    assert "left out" in result.data.columns["id"]


def test_validation_rows_that_lack_a_column_are_refused():
    frame = pd.DataFrame({"dose": np.sin(np.arange(ROWS)), "age": 3, "label": np.arange(ROWS) % 2})
    with pytest.raises(InputError, match="dose"):
        fedinspect.run(data=frame, validation=frame.drop(columns="dose"))


def test_arrays_reach_the_model_as_they_are():
    x = np.random.default_rng(0).normal(size=(ROWS, 3)) * (np.arange(ROWS) % 3 > 0)[:, None]
    dense, thin = (fedinspect.run(data=(f(x), x[:, 0] > 0)) for f in (np.array, sparse.csr_array))
    assert thin.rounds[-1].loss == pytest.approx(dense.rounds[-1].loss)
    with pytest.raises(InputError, match="NaN"):
        fedinspect.run(data=(np.where(x > 2, np.nan, x), x[:, 0] > 0))
