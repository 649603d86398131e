"""Whether runs that were tested on the same samples really differ."""

import os
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, recorded_warnings, warn
from thetakit.data.fingerprint import sample_digests
from thetakit.evaluation.backtest import OrderedMean, forecast_errors
from thetakit.evaluation.comparison import holm, paired_test
from thetakit.evaluation.scoring import HEADLINES, Predictions, _with_interval, higher_is_better
from thetakit.evaluation.scoring_statistics import Scorer
from thetakit.metrics._statistic import Sampling, Statistic
from thetakit.runs.folder import as_json
from thetakit.workflow.held_out import label_text
from thetakit.workflow.run import Run, load

MAX_RUNS = 50
_SAME_DATA = "Train each with the same data, --seed and --test-fraction, or the same --test."


def compare(*runs: Run | str | os.PathLike[str], metric: str | None = None) -> dict[str, Any]:
    """Test each pair of runs, sample by sample, for a real difference: what `thetakit compare --json` prints.

    `metric` is one that every run reports; by default the one that heads their reports.
    """
    if not 2 <= len(runs) <= MAX_RUNS:
        raise InputError(f"compare takes from 2 to {MAX_RUNS} runs, not {len(runs)}.")
    opened = [run if isinstance(run, Run) else load(run) for run in runs]
    sampling = Sampling()
    with recorded_warnings() as warnings:
        _check_runs(opened)
        metric = _metric(opened, metric)
        statistics: list[Any]
        if in_time := opened[0].kind == "forecast":
            statistics = [_forecast_error(run, metric, opened[0]) for run in opened]
        else:
            statistics = [_statistic(*pair, metric, opened[0]) for pair in zip(opened, _aligned(opened), strict=True)]
        estimates = [one.entry() if in_time else _with_interval(one, sampling) for one in statistics]
        _warn_of_leaks(opened)
        entries = [
            {"run": str(run.path), "model": run.model, **one} for run, one in zip(opened, estimates, strict=True)
        ]
    sign = -1 if higher_is_better(metric) else 1
    order = sorted(range(len(opened)), key=lambda at: sign * statistics[at].value)
    pairs = list(combinations(order, 2))
    paired: Any = OrderedMean.against if in_time else partial(paired_test, sampling=sampling)
    tests = [paired(statistics[first], statistics[second]) for first, second in pairs]
    differences = [
        {"first": entries[first]["run"], "second": entries[second]["run"], **vars(test)}
        | {"p_value": p_value, "differ": p_value < 1 - sampling.level}
        for (first, second), test, p_value in zip(pairs, tests, holm([test.p_value for test in tests]), strict=True)
    ]
    rows = opened[0]._saved.record["rows"]["test"]
    ranked = [entries[at] for at in order]
    return as_json({"metric": metric, "rows": rows, "runs": ranked, "pairs": differences, "warnings": warnings})


def _check_runs(runs: list[Run]) -> None:
    seen: set[Path] = set()
    for run in runs:
        record = run._saved.record
        if run.path.resolve() in seen:
            raise InputError(f"{run.path} is given twice. Give different runs.")
        seen.add(run.path.resolve())
        if not record["metrics"]:
            raise InputError(f"{run.path} has no test set, so there is nothing to compare. {_SAME_DATA}")
        if (run.kind, record["task"]) != (runs[0].kind, runs[0]._saved.record["task"]):
            tasks = (f"{one._saved.record['task']} on {one.kind}" for one in (runs[0], run))
            raise _different(runs[0], run, " against ".join(tasks))


def _warn_of_leaks(runs: list[Run]) -> None:
    for run in runs:
        if (leaked := run._saved.evidence.get("test", {}).get("leaked")) is not None:
            message = f"{leaked.sum():,} test samples of {run.path} also occur in its training data."
            warn("leak", f"{message} They favour a model that memorises.", ids=_test(run)["ids"][leaked].tolist())


def _test(run: Run) -> dict[str, Any]:
    return run._saved.evidence["test"]


def _different(first: Run, second: Run, how: str) -> InputError:
    return InputError(
        f"{first.path} and {second.path} were tested on different data ({how}), so their scores cannot be compared. "
        f"{_SAME_DATA}"
    )


def _metric(runs: list[Run], metric: str | None) -> str:
    records = [run._saved.record for run in runs]
    headlines = {record["headline"] for record in records}
    metric = metric or (headlines.pop() if len(headlines) == 1 else HEADLINES[records[0]["task"]])
    higher_is_better(metric)
    for run, record in zip(runs, records, strict=True):
        if record["metrics"].get(metric, {}).get("value") is None:
            raise InputError(f"{run.path} has no value of {metric}. Choose a --metric that every run reports.")
        if record["positive"] != records[0]["positive"] and metric not in ("accuracy", "log_loss"):
            raise InputError(
                f"{runs[0].path} and {run.path} differ in --positive, so {metric} is not one thing in both."
            )
    return metric


def _aligned(runs: list[Run]) -> list[np.ndarray]:
    """For each run, the order of its test samples in which all runs line up."""
    inputs = [run._saved.evidence["test_inputs"] for run in runs]
    shapes = [run._saved.record["preprocessing"].get("shape") for run in runs]
    readings = [(own["layout"], shape) for own, shape in zip(inputs, shapes, strict=True)]
    # Content identifies a sample only between runs that read it alike; across sizes or columns, its name must do.
    by_content = readings.count(readings[0]) == len(runs)
    orders, first_marks = [], None
    for run, own, reading in zip(runs, inputs, readings, strict=True):
        test, alike = _test(run), readings.index(reading)
        marks = _marks(test, own["digests"] if by_content else test["ids"])
        first_marks = marks if first_marks is None else first_marks
        _check_same(runs[alike], run, inputs[alike]["digests"], own["digests"], "are the same")
        _check_same(runs[0], run, first_marks, marks, "agree in name, true value and weight")
        orders.append(np.argsort(marks, kind="stable"))
    return orders


def _check_same(first: Run, second: Run, ours: np.ndarray, theirs: np.ndarray, wording: str) -> None:
    if len(ours) != len(theirs):
        raise _different(first, second, f"{len(ours):,} against {len(theirs):,} test samples")
    if not np.array_equal(np.sort(ours), np.sort(theirs)):
        raise _different(first, second, f"{np.isin(ours, theirs).sum():,} of {len(ours):,} test samples {wording}")


def _marks(test: dict[str, Any], identity: np.ndarray) -> np.ndarray:
    truth = test["truth"] if test["classes"] is None else label_text(test["truth"], test["classes"])
    weights = test.get("sample_weight", 1.0)
    return sample_digests(pd.DataFrame(truth.reshape(len(truth), -1)).assign(identity=identity, weight=weights))


def _forecast_error(run: Run, metric: str, first: Run) -> OrderedMean:
    ours, theirs = (one._saved.evidence["backtest"] for one in (run, first))
    if not np.array_equal(ours["truth"], theirs["truth"], equal_nan=True):
        raise _different(first, run, "another series, test period or horizon")
    return forecast_errors(ours["truth"], ours["predicted"])[metric]


def _statistic(run: Run, order: np.ndarray, metric: str, first: Run) -> Statistic:
    test = _test(run)
    if run._saved.record["task"] == "multilabel" and not np.array_equal(test["classes"], _test(first)["classes"]):
        raise _different(first, run, "they know different labels")
    probabilities, weights = (
        None if test.get(name) is None else test[name][order] for name in ("probabilities", "sample_weight")
    )
    predictions = Predictions(test["predicted"][order], probabilities, test["classes"])
    return Scorer(test["truth"][order], predictions, run._saved.record["positive"], weights).statistic(metric)
