"""The GRU beside torch's, the classifier on real data, and a task that needs a long memory."""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness import data_path, peer, run_python, show, timed
from thetakit.neural import GRU, SequenceClassifier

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


def _train(*arguments: object) -> tuple[float, dict[str, Any]]:
    """The whole command in a fresh process, report included."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, _, output = run_python(["-m", "thetakit", "train", *arguments, "--out", Path(folder, "run"), "--json"])
    return seconds, json.loads(output)


def sequence_accuracy() -> None:
    for name, target in (("JapaneseVowels", 0.96), ("BasicMotions", 0.95)):
        train, test = (data_path(f"sequences/{name}_{part}.ts") for part in ("TRAIN", "TEST"))
        seconds, summary = _train("sequences", train, "--test", test)
        accuracy = summary["metrics"]["accuracy"]["value"]
        show(name, f"{accuracy:.1%} in {seconds:.1f} s", f"{target:.0%} in 30 s", accuracy >= target and seconds <= 30)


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


BENCHMARKS = [gru_speed, gru_memory, sequence_accuracy, long_memory]
