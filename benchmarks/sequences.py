"""rocket beside aeon's MiniRocket, the GRU beside torch's, and a task that needs a long memory."""

import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import data_path, peer, run_python, show, timed
from thetakit.io.sequences.ts import read_ts
from thetakit.linear import RocketClassifier
from thetakit.neural import GRU, SequenceClassifier

_UCR_SETS = ("ArrowHead", "ACSF1", "GunPoint")
_PARTS = ("TRAIN", "TEST")
_PEAK = """
import sys, torch
from thetakit.neural import GRU
GRU(128, 128)(torch.randn(int(sys.argv[1]), 64, 128, requires_grad=True))[0].sum().backward()
"""


def gru_speed() -> None:
    inputs, gradient = torch.randn(100, 64, 128, requires_grad=True), torch.randn(100, 64, 128)

    def seconds(cell: torch.nn.Module) -> float:
        return timed(lambda: torch.autograd.grad(cell(inputs)[0], [inputs, *cell.parameters()], gradient))[0]

    cells = GRU(128, 128), torch.nn.GRU(128, 128)
    rounds = [[seconds(cell) for cell in cells] for _ in range(35)][5:]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    measured = f"{1e3 * ours:.0f} ms against {1e3 * theirs:.0f} ms for nn.GRU of {peer('torch')}, {theirs / ours:.2f}×"
    show("GRU forward and backward, 64 × 100 × 128", measured, "1.4×", theirs / ours >= 1.4)


def gru_memory() -> None:
    short, middle, long = (run_python(["-c", _PEAK, steps])[1] for steps in (1000, 2000, 4000))
    first, second = (middle - short) / 1000, (long - middle) / 2000
    measured = f"{first:.2f} MB a step from 1,000 to 2,000 steps, {second:.2f} from 2,000 to 4,000"
    show("GRU peak memory, batch 64 × 128", measured, "linear in length", second < 1.15 * first)


def _archive_file(name: str, part: str) -> Path:
    if name in _UCR_SETS:
        return Path(os.environ["THETAKIT_MORE_DATA"], "ucr", f"{name}_{part}.ts")
    return data_path(f"sequences/{name}_{part}.ts")


def _beside_minirocket(name: str, arrays: dict[str, np.ndarray], seeds: int) -> None:
    """Fitting and predicting, once both have compiled their loops. THETAKIT_AEON_PYTHON names a Python with aeon."""

    def run(seed: int) -> float:
        return RocketClassifier(random_state=seed).fit(arrays["train"], arrays["labels"]).score(test, truth)

    test, truth = arrays["test"], arrays["truth"]
    RocketClassifier(2).fit(arrays["train"], arrays["labels"])
    seconds, accuracies = zip(*(timed(partial(run, seed)) for seed in range(seeds)), strict=True)
    ours, our_seconds = np.mean(accuracies), statistics.median(seconds)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "data.npz"), **arrays)
        script = [os.environ.get("THETAKIT_AEON_PYTHON", sys.executable), Path(__file__).with_name("_minirocket.py")]
        theirs, their_seconds = map(float, subprocess.check_output([*script, file, str(seeds)]).split())
    measured = f"{ours:.1%} in {our_seconds:.3f} s against {theirs:.1%} in {their_seconds:.3f} s for MiniRocket"
    met = ours >= theirs and their_seconds >= 2 * our_seconds
    show(name, f"{measured}, {their_seconds / our_seconds:.1f}×", "as accurate, and 2×", met)


def rocket() -> None:
    """The archives' own splits, and the mean of ten seeds."""
    for name in (*_UCR_SETS, "JapaneseVowels", "BasicMotions"):
        train, test = (read_ts(io.BytesIO(_archive_file(name, part).read_bytes()), name, None) for part in _PARTS)
        longest = max(map(len, train.sequences + test.sequences))
        arrays = {"labels": np.array(train.labels), "truth": np.array(test.labels)}
        for part, sequences in (("train", train.sequences), ("test", test.sequences)):
            arrays[part] = np.full((len(sequences), longest, sequences[0].shape[1]), np.nan)
            for padded, sequence in zip(arrays[part], sequences, strict=True):
                padded[: len(sequence)] = sequence
        _beside_minirocket(name, arrays, seeds=10)


def rocket_at_scale() -> None:
    """Drawn recordings: noise on three channels, with a short burst whose pitch is the class."""
    rng = np.random.default_rng(0)
    labels, steps = rng.integers(4, size=4000), np.arange(300)
    envelope = np.exp(-(((steps - rng.uniform(30, 270, (4000, 1))) / 20) ** 2))
    X = rng.normal(size=(4000, 300, 3))
    X[..., 0] += 2 * envelope * np.sin(steps * 0.3 * 1.3 ** labels[:, None] + rng.uniform(0, 7, (4000, 1)))
    arrays = {"train": X[:3000], "labels": labels[:3000], "test": X[3000:], "truth": labels[3000:]}
    _beside_minirocket("3,000 drawn recordings", arrays, seeds=1)


def commands() -> None:
    """The whole command in a fresh process, report included."""
    for name, model in (("ACSF1", "rocket"), ("JapaneseVowels", "rocket"), ("JapaneseVowels", "gru")):
        train, test = (_archive_file(name, part) for part in _PARTS)
        with tempfile.TemporaryDirectory() as folder:
            job = ["train", "sequences", train, "--test", test, "--model", model, "--out", Path(folder, "run")]
            seconds, _, output = run_python(["-m", "thetakit", *job, "--json"])
        accuracy = json.loads(output)["metrics"]["accuracy"]["value"]
        show(f"{name}, {model}", f"{accuracy:.1%} in {seconds:.1f} s", "30 s", seconds <= 30)


def long_memory() -> None:
    """One of four symbols, then 100 steps of four other symbols at random. Only the last state is read."""
    rng = np.random.default_rng(0)
    symbols = np.column_stack([rng.integers(4, size=3000), rng.integers(4, 8, size=(3000, 100))])
    X, y = np.eye(8)[symbols], symbols[:, 0]
    accuracy, results = {}, []
    for model in ("gru", "lstm", "rnn"):
        fitted = SequenceClassifier(model, pooling="last", bidirectional=False, epochs=5).fit(X[:2000], y[:2000])
        accuracy[model], gradients = fitted.score(X[2000:], y[2000:]), fitted.gradients_["before"]
        results.append(f"{model} {accuracy[model]:.1%} (gradient at step 1 before training {gradients[-1]:.0e})")
    show("100-step memory, chance 25%", ", ".join(results), "the GRU solves it", accuracy["gru"] >= 0.99)


BENCHMARKS = [rocket, rocket_at_scale, commands, gru_speed, gru_memory, long_memory]
