"""Each family's whole command from a cold start, at a usual size and at ten times that."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks._planted import planted_ratings
from benchmarks.harness import data_path, image_set, run_python, show


def _grow(work, count, write, *flags):
    """`write(count, folder)` gives the data's path."""
    figures = []
    for size in (count, 10 * count):
        with tempfile.TemporaryDirectory() as folder:
            command = ["train", work.split()[0], write(size, Path(folder)), *flags, "--out", Path(folder, "run")]
            figures += run_python(["-m", "thetakit", *command])[:2]
    measured = "{:.1f} s, {:.0f} MB; ten times as many {:.1f} s, {:.0f} MB".format(*figures)
    show(f"{work}, {count:,}", measured, "at most 12×", max(np.divide(figures[2:], figures[:2])) <= 12)


def _as_csv(frame, folder):
    frame.to_csv(folder / "data.csv", index=False)
    return folder / "data.csv"


def images():
    train, _ = image_set("cifar10")

    def write(count, folder):
        np.savez(folder / "data.npz", x=train.inputs[:count], y=train.y[:count].astype(str))
        return folder / "data.npz"

    _grow("images (hinge)", 5000, write, "--model=hinge")
    _grow("images (fastnet, 2 epochs)", 5000, write, "--model=fastnet", "--set=epochs=2")


def table():
    claims = pd.read_parquet(data_path("tables/freMTPL2freq.parquet")).sample(frac=1, random_state=0)
    flags = "--target=ClaimNb", "--exposure=Exposure", "--drop=IDpol"
    _grow("table (auto)", len(claims) // 10, lambda count, folder: _as_csv(claims[:count], folder), *flags)


def ratings():
    def write(count, folder):
        X, y = planted_ratings(count, count // 100, 10_000)
        return _as_csv(pd.DataFrame({"user": X[:, 0], "item": X[:, 1], "rating": y}), folder)

    _grow("ratings (pmf)", 100_000, write, "--model=pmf")
    _grow("ratings (mf)", 500_000, write, "--model=mf")


def sequences():
    def write(count, folder):
        labels = np.arange(count) % 3
        np.savez(
            folder / "data.npz",
            x=np.random.default_rng(0).normal(labels[:, None, None] / 9, 1, (count, 50, 6)),
            y=labels,
        )
        return folder / "data.npz"

    _grow("sequences (gru, 5 epochs)", 500, write, "--set=epochs=5")


def forecast():
    hours = pd.read_csv(data_path("sequences/ETTh1.csv"))
    flags = "--target=OT", "--horizon=24"
    _grow("forecast", len(hours) // 10, lambda count, folder: _as_csv(hours[:count], folder), *flags)


BENCHMARKS = [images, table, ratings, sequences, forecast]
