"""Federations of unlike clients, each with validation rows for its server and unseen test rows."""

import gzip
from argparse import Namespace
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.preprocessing import scale

from fedinspect.data.partitions import dirichlet

CLIENTS = 6
EIGHT = ["half", "one", "dirichlet-0.1", "dirichlet-0.5", "shifted", "noise", "sizes", "heart"]
TWO_CLASSES = ["cancer:dirichlet-0.5", "cancer:noise", "parity:dirichlet-0.5", "parity:shifted"]
# Pixels from 0 to 1, on which the same rate learns far more slowly than on standardised ones.
SLOW = [f"slow:{split}" for split in EIGHT[:-1]]
FASHION = ["fashion:dirichlet-0.1", "fashion:dirichlet-0.5"]
_FASHION_ROWS = 5000

Pair = tuple[np.ndarray, np.ndarray]


@dataclass
class Federation:
    clients: list[Pair]
    validation: Pair
    test: Pair


def federation(name: str, seed: int, given: Namespace) -> Federation:
    """A name is "data:split", or a split of the digits. A fifth validates, and a fifth tests."""
    data, _, split = name.rpartition(":")
    random = np.random.default_rng(seed)
    x, y, sites = heart(given) if split == "heart" else (*table(data, random, given), None)
    validation, test, train = np.split(random.permutation(len(y)), [len(y) // 5, 2 * len(y) // 5])
    labels, classes = y[train], y.max() + 1
    owners = sites[train] if split == "heart" else owners_of(split, labels, random)
    if split == "shifted":
        labels[owners == 0] = (labels[owners == 0] + 1) % classes
    if split == "noise":
        rates = np.linspace(0, 0.9 if classes > 2 else 0.6, CLIENTS)
        wrong = random.random(len(labels)) < rates[owners]
        labels[wrong] = (labels[wrong] + random.integers(1, classes, wrong.sum())) % classes
    clients = [(x[train][owners == at], labels[owners == at]) for at in range(owners.max() + 1)]
    return Federation(clients, (x[validation], y[validation]), (x[test], y[test]))


def owners_of(split: str, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if split in ("half", "one"):
        alone = labels < (5 if split == "half" else 1)
        return np.where(alone, 0, random.integers(1, CLIENTS, len(labels)))
    if split == "sizes":
        return random.choice(CLIENTS, len(labels), p=[0.4, 0.25, 0.15, 0.1, 0.06, 0.04])
    if split in ("noise", "even"):
        return random.permutation(len(labels)) % CLIENTS
    return dirichlet(labels, CLIENTS, float(split.partition("-")[2] or 0.5), random)


def table(data: str, random: np.random.Generator, given: Namespace) -> Pair:
    if data == "cancer":
        x, y = load_breast_cancer(return_X_y=True)
        return np.float32(scale(x)), y
    if data == "fashion":
        images, labels = (
            np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=offset)
            for path, offset in (
                (given.fashion / "t10k-images-idx3-ubyte.gz", 16),
                (given.fashion / "t10k-labels-idx1-ubyte.gz", 8),
            )
        )
        rows = random.permutation(len(labels))[:_FASHION_ROWS]
        return np.float32(images.reshape(-1, 28, 28, 1)[rows] / 255), labels[rows].astype(int)
    x, y = load_digits(return_X_y=True)
    x = x / 16 if data == "slow" else scale(x)
    return np.float32(x), y % 2 if data == "parity" else y


def heart(given: Namespace) -> tuple[np.ndarray, ...]:
    frame = pd.read_csv(given.heart, na_values="?")
    features = frame.drop(columns=["hospital", "disease"])
    scaled = ((features - features.mean()) / features.std()).fillna(0)
    x = np.float32(np.hstack([scaled, features.isna().loc[:, features.isna().any()]]))
    return x, frame["disease"].to_numpy(), pd.factorize(frame["hospital"])[0]


def cnn():
    import keras
    from keras import layers

    stages = [
        layer
        for filters in (8, 16)
        for layer in (layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D())
    ]
    return keras.Sequential([keras.Input((28, 28, 1)), *stages, layers.Flatten(), layers.Dense(10)])
