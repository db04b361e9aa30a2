"""Test rows, baselines, early stopping, predictions, images and partitions."""

import gzip
import io
import tarfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from tiny import reviews, run, timeless, weights_of

import fedinspect
from fedinspect import InputError
from fedinspect.config import DataConfig
from fedinspect.data import partitions
from fedinspect.data.sources import load_table


def patients(rows, seed):
    random = np.random.default_rng(seed)
    dose, ward = random.normal(5, 2, rows).round(2), random.choice(["East", "West"], rows)
    ill = dose + 3 * (ward == "East") + random.normal(size=rows) > 6.5
    frame = {"site": random.choice(["a", "b", "c"], rows), "dose": dose, "ward": ward}
    frame = pd.DataFrame(frame).assign(label=np.where(ill, "ill", "well"))
    return frame.assign(dose=frame.dose.where(frame.index % 9 > 0))


CONFIG = {"data": {"client": "site"}, "contribution": {}}


def test_test_rows_change_nothing_but_their_own_figures():
    train, test = patients(300, 0), patients(90, 1)
    without, result = (fedinspect.run(CONFIG, data=train, test=rows) for rows in (None, test))
    assert (weights_of(result) == weights_of(without)).all()
    assert result.contribution == without.contribution
    found = result.predict(test)
    assert result.test.metrics["loss"] == pytest.approx(log_loss(test.label, found))
    right = pd.Series(np.array(result.data.classes)[found.argmax(axis=1)] == test.label)
    assert [client.held_out.metrics["accuracy"] for client in result.clients] == pytest.approx(
        right.groupby(test.site).mean().tolist()
    )
    assert "On 90 test rows" in str(result)


def test_baselines_are_runs_of_one_client_and_of_all_rows():
    common = {"source": "digits", "clients": 3, "partition": "dirichlet", "secure": False}
    result = run(baselines=["local", "pooled"], **common)
    only_last = run(exclude=[0, 1], **common)
    assert result.clients[2].alone.metrics == pytest.approx(only_last.clients[0].held_out.metrics)
    assert result.clients[2].alone_on_all.metrics["loss"] == pytest.approx(
        only_last.rounds[-1].loss
    )
    whole = run(source="digits", clients=1, secure=False).rounds[-1].accuracy
    assert result.pooled.metrics["accuracy"] == pytest.approx(whole, abs=0.04)


def test_early_stopping_ends_the_run_that_scores_and_resuming_see(tmp_path):
    settings = {"training.learning_rate": 1.0, "training.epochs": 4}
    result = run([], settings=settings, rounds=200, patience=3, out=tmp_path)
    losses = [summary.loss for summary in result.rounds]
    assert len(losses) - 1 == np.argmin(losses) + 3 < 200
    plain = run([], settings=settings, rounds=len(losses) - 1)
    assert plain.contribution == result.contribution
    config = {"data": {"source": "breast-cancer"}, "federation": {"rounds": 200, "patience": 3}}
    again = fedinspect.run(
        config | {"contribution": {}}, settings=settings, out=tmp_path, resume=True
    )
    assert timeless(again) == timeless(result)


def test_a_loaded_run_predicts_from_a_file_as_people_save_it(tmp_path):
    result, new = fedinspect.run(data=patients(300, 0), out=tmp_path / "run"), patients(9, 1)
    saved = new.drop(columns="label").iloc[:, ::-1].rename(columns=str.upper)
    saved.assign(WARD=saved.WARD.str.lower()).to_csv(
        tmp_path / "new.csv", sep=";", decimal=",", index=False
    )
    loaded = fedinspect.load(tmp_path / "run")
    assert loaded.predict(tmp_path / "new.csv") == pytest.approx(result.predict(new))
    assert loaded.predict(new[:1]) == pytest.approx(result.predict(new)[:1])
    with pytest.raises(InputError, match="no column 'ward'"):
        loaded.predict(new.drop(columns="ward"))
    with pytest.raises(InputError, match="named columns"):
        loaded.predict(np.zeros((2, 3)))


@pytest.mark.parametrize("model", ["logistic", "bert"])
def test_predictions_for_texts(model, tiny_bert, tmp_path):
    config = {"data": {"text": "text"}, "model": {"max_tokens": 32}, "federation": {"rounds": 1}}
    rows, model = reviews()[200:240], str(tiny_bert) if model == "bert" else model
    result = fedinspect.run(
        config, data=reviews()[:200], validation=rows, model=model, out=tmp_path
    )
    for new in (rows, list(rows.text)):
        found = fedinspect.load(tmp_path).predict(new)
        assert log_loss(rows.label, found) == pytest.approx(result.rounds[-1].loss, abs=1e-5)


@pytest.fixture
def stripes(tmp_path):
    """MNIST's four files, in which a class is a bright row."""
    for part, count in (("train", 400), ("t10k", 50)):
        labels = np.arange(count, dtype=np.uint8) % 10
        images = np.zeros((count, 28, 28), np.uint8)
        images[np.arange(count), 2 * labels + 2] = 255
        content = gzip.compress(bytes(16) + images.tobytes())
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(content)
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(bytes(8) + labels.tobytes())
    return {"data": {"source": "mnist", "path": tmp_path}, "training": {"epochs": 5}}


def test_images_stay_in_8_bits_and_a_cnn_learns_them(stripes):
    assert load_table(DataConfig(**stripes["data"])).features.dtype == np.uint8
    result = fedinspect.run(stripes, settings={"model.batch_norm": True})
    assert (result.config["model"]["name"], result.test.rows) == ("cnn", 50)
    assert result.test.metrics["accuracy"] > 0.9


def test_a_pytorch_module_gets_images_with_the_channels_first(stripes):
    nn = pytest.importorskip("torch").nn
    module = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(2 * 26 * 26, 10))
    result = fedinspect.run(stripes, model=module, settings={"data.standardise": True})
    image = np.zeros((1, 28, 28, 1), np.uint8)
    image[0, 2 * 7 + 2] = 255
    assert result.predict(image).argmax() == 7


def test_cifars_binary_archive(tmp_path):
    record = bytes([3]) + bytes([10] * 1024 + [20] * 1024 + [30] * 1024)
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        for name in (*(f"data_batch_{at}" for at in range(1, 6)), "test_batch"):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = 2 * len(record)
            archive.addfile(member, io.BytesIO(2 * record))
    table = load_table(DataConfig(source="cifar-10", path=tmp_path / "cifar.tar.gz"))
    assert (table.features.shape, table.tests.sum()) == ((12, 32, 32, 3), 2)
    assert (table.features[0, 5, 9].tolist(), table.classes[table.labels[0]]) == (
        [10, 20, 30],
        "cat",
    )
    with pytest.raises(InputError, match="binary version"):
        load_table(DataConfig(source="cifar-10", path=tmp_path))


@given(st.integers(5, 30), st.integers(2, 10), st.integers(0, 99))
def test_each_client_gets_just_so_many_classes(clients, each, seed):
    labels = np.arange(600) % 10
    owners = partitions.by_classes(labels, clients, each, np.random.default_rng(seed))
    assert pd.Series(labels).groupby(owners).nunique().tolist() == [each] * clients


def test_clients_get_the_sizes_asked_for():
    rows = [client.rows for client in run(sizes=[6, 3, 1]).clients]
    assert rows == pytest.approx([273, 136.5, 45.5], abs=1.5)


def test_new_rows_are_read_as_the_training_rows_were(tmp_path):
    days = pd.date_range("2020-01-01", periods=120, freq="3D")
    frame = pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "flag": days.day % 2 > 0})
    frame = frame.assign(code=np.resize(["1", "2.0", "1.0", "2"], 120), label=days.month > 6)
    result = fedinspect.run({"data": {"categorical": ["code"]}}, data=frame)
    assert result.features[2].categories == ["1", "2"]
    frame[1:2].assign(code=2).to_csv(tmp_path / "one.csv", index=False)
    assert result.predict(tmp_path / "one.csv") == pytest.approx(result.predict(frame)[1:2])
    with pytest.raises(InputError, match="day first"):
        result.predict(frame[:1].assign(day="01/13/2020"))
    with pytest.warns(match="'code' that no training row had"):
        result.predict(frame.assign(code=9))


def test_a_test_file_among_the_clients_files_is_no_client(tmp_path):
    for seed, name in enumerate(("a", "b", "test")):
        patients(40, seed).to_csv(tmp_path / f"{name}.csv", index=False)
    data = {"source": tmp_path, "test": tmp_path / "test.csv"}
    assert [client.name for client in fedinspect.run({"data": data}).clients] == ["a", "b"]
    with pytest.raises(InputError, match="can't be the test"):
        fedinspect.run({"data": data | {"source": tmp_path / "test.csv"}})
