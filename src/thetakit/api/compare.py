"""Whether runs really differ, judged on the samples that none of them learnt from."""

import os
from dataclasses import asdict, replace
from functools import reduce
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thetakit.api.run import Run, contents, evaluated, load
from thetakit.core.errors import InputError, ignoring, recorded_warnings, warn
from thetakit.core.wording import metric_title, metric_value
from thetakit.data.fingerprint import numbered
from thetakit.evaluation.comparison import holm, paired_test
from thetakit.evaluation.evaluator import estimate, sampling_of
from thetakit.evaluation.predictions import HeldOut, label_text
from thetakit.evaluation.scores import Estimate, Scores, higher_is_better
from thetakit.kinds import kind_named
from thetakit.report.blocks import Block, Table, Text
from thetakit.report.notebook import Result
from thetakit.runs.codec import as_json
from thetakit.runs.record import AnyRun

MAX_RUNS = 50
_OTHER_DATA = "To score them all on the same new data, add --on DATA."
# Labels get corrected between runs. If many more differ, the runs predict different things.
_MOST_CHANGED = 0.25
_USUAL_METRIC = {"classification": "accuracy", "multilabel": "f1", "regression": "rmse"}


def compare(
    *runs: Run | str | os.PathLike[str], metric: str | None = None, on: object = None, **options: object
) -> Result:
    """Test each pair of runs, sample by sample, for a real difference: what `thetakit compare --json` prints.

    `metric` is one that every run reports; by default the one that heads their reports. The samples are those that
    every run held out, or else the labelled data `on`, to which reading options such as `encoding` apply.
    """
    if not 2 <= len(runs) <= MAX_RUNS:
        raise InputError(f"compare takes from 2 to {MAX_RUNS} runs, not {len(runs)}.")
    if on is None and options:
        raise InputError(f"--{next(iter(options)).replace('_', '-')} applies only with --on. Leave it out.")
    opened = [run if isinstance(run, Run) else load(run) for run in runs]
    _check_alike(opened)
    with recorded_warnings() as warnings:
        with ignoring("no-better-than-baseline", "failing-class", "small-test-set", "undefined-metric"):
            scored = [contents(run) if on is None else evaluated(run, on, None, False, options) for run in opened]
        tests = [_test_set(*pair) for pair in zip(opened, scored, strict=True)]
        if on is None:
            _warn_of_mixed_groups(opened)
        metric = _metric(opened, [scores for scores, _ in tests], metric)
        kind = kind_named(opened[0].kind)
        shared = kind.evaluator(scored[0].record).comparable(_shared(opened, [held for _, held in tests]))
        sampling = sampling_of(shared[0])
        statistics = [
            kind.evaluator(run.record).statistic(metric, held) for run, held in zip(scored, shared, strict=True)
        ]
        entries = [
            {"run": str(run.path), "model": run.model, **estimate(statistic, sampling).as_json()}
            for run, statistic in zip(opened, statistics, strict=True)
        ]
    sign = -1 if higher_is_better(metric) else 1
    order = sorted(range(len(opened)), key=lambda at: sign * statistics[at].value)
    pairs = list(combinations(order, 2))
    results = [paired_test(statistics[first], statistics[second], sampling) for first, second in pairs]
    differences = [
        {"first": entries[first]["run"], "second": entries[second]["run"], **asdict(test)}
        | {"p_value": p_value, "differ": p_value < 1 - sampling.level}
        for (first, second), test, p_value in zip(pairs, results, holm([test.p_value for test in results]), strict=True)
    ]
    ranked = [entries[at] | {"rows": len(tests[at][1])} for at in order]
    comparison = as_json(
        {"metric": metric, "rows": len(shared[0]), "runs": ranked, "pairs": differences, "warnings": warnings}
    )
    return Result(comparison, _blocks(comparison))


def _blocks(comparison: dict[str, Any]) -> list[Block]:
    metric = comparison["metric"]

    def figures(value: float, entry: dict[str, Any]) -> list[str]:
        interval = Estimate(value, entry["low"], entry["high"], entry.get("reason"))
        return [metric_value(metric, value), interval.interval_text(metric)]

    runs = [[run["run"], run["model"], *figures(run["value"], run)] for run in comparison["runs"]]
    pairs = [
        [
            pair["first"],
            pair["second"],
            *figures(pair["difference"], pair),
            "<0.001" if pair["p_value"] < 0.001 else f"{pair['p_value']:.3f}",
            "yes" if pair["differ"] else "not shown",
        ]
        for pair in comparison["pairs"]
    ]
    return [
        Table(["Run", "Model", metric_title(metric), "95% interval"], runs, left=2),
        Table(["Run", "Against", "Difference", "95% interval", "p", "Differ"], pairs, left=2),
        Text(_conclusion(comparison)),
    ]


def _conclusion(comparison: dict[str, Any]) -> str:
    best, pairs = comparison["runs"][0]["run"], comparison["pairs"]
    level = [pair["second"] for pair in pairs if pair["first"] == best and not pair["differ"]]
    verdict = f"{best} is really better than {'the others' if len(pairs) > 1 else pairs[0]['second']}."
    if level:
        verdict = f"No real difference is shown between {best} and {' or '.join(level)}: the gap could be chance."
    samples = f"the same {comparison['rows']:,} samples"
    if any(run["rows"] > comparison["rows"] for run in comparison["runs"]):
        samples = f"the {comparison['rows']:,} samples that every run held out"
    corrected = ", with Holm's correction of p" if len(pairs) > 1 else ""
    return f"{verdict}\nBy the {pairs[0]['test']} test on {samples}{corrected}."


def _check_alike(runs: list[Run]) -> None:
    seen: set[Path] = set()
    for run in runs:
        if run.path.resolve() in seen:
            raise InputError(f"{run.path} is given twice. Give different runs.")
        seen.add(run.path.resolve())
        first, other = (f"{contents(one).record.task} on {one.kind}" for one in (runs[0], run))
        if first != other:
            raise InputError(f"{runs[0].path} does {first} and {run.path} does {other}, so they cannot be compared.")


def _warn_of_mixed_groups(runs: list[Run]) -> None:
    groupings = {run.path: contents(run).record.grouping for run in runs}
    mixed = [str(path) for path, grouping in groupings.items() if grouping is None]
    if mixed and (grouping := next(filter(None, groupings.values()), None)):
        warn(
            "group-leak",
            f"{' and '.join(mixed)} did not keep together the samples that share {grouping}, and may have learnt from "
            f"the individuals that are scored here. {_OTHER_DATA}",
        )


def _test_set(run: Run, scored: AnyRun) -> tuple[Scores, HeldOut]:
    if scored.record.scores is None or scored.samples.test is None:
        raise InputError(f"{run.path} has no test samples that it did not learn from. {_OTHER_DATA}")
    return scored.record.scores, scored.samples.test


def _metric(runs: list[Run], scores: list[Scores], metric: str | None) -> str:
    headlines = {own.headline for own in scores}
    if metric is None:
        usual = _USUAL_METRIC.get(contents(runs[0]).record.task, scores[0].headline)
        metric = headlines.pop() if len(headlines) == 1 else usual
    if metric == "bias":
        raise InputError("The bias is best at 0, so it cannot rank runs. Choose another --metric, such as mase.")
    for run, own in zip(runs, scores, strict=True):
        if metric not in own.metrics or own.metrics[metric].value is None:
            raise InputError(f"{run.path} has no value of {metric}. Choose a --metric that every run reports.")
        if own.positive != scores[0].positive and metric not in ("accuracy", "log_loss"):
            raise InputError(
                f"{runs[0].path} and {run.path} differ in --positive, so {metric} is not one thing in both."
            )
    return metric


def _shared(runs: list[Run], tests: list[HeldOut]) -> list[HeldOut]:
    """The samples that every test set holds with the same truth, in one order."""
    by_name = any(held.keys is None for held in tests)
    identities = [_names(held) if by_name or held.keys is None else held.keys for held in tests]
    common = reduce(np.intersect1d, identities)
    if not len(common):
        raise _different(runs, "they have no test sample in common")
    aligned = [held.take(pd.Index(own).get_indexer(common)) for held, own in zip(tests, identities, strict=True)]
    for held in aligned:
        if held.truth.ndim == 2 and not np.array_equal(_classes(held), _classes(aligned[0])):
            raise _different(runs, "they know different labels")
        if not np.array_equal(_weights(held), _weights(aligned[0])):
            raise _different(runs, "their samples have different weights")
    changed = np.any([_truth(held) != _truth(aligned[0]) for held in aligned], axis=0)
    # A name, unlike a key, says nothing of what a sample holds, so then only the very same test set will do.
    if by_name and (changed.any() or any(len(held) > len(common) for held in tests)):
        raise _different(runs, f"{(~changed).sum():,} test samples agree in name and true value")
    if changed.mean() > _MOST_CHANGED:
        raise _different(runs, f"{changed.sum():,} of their {len(common):,} common test samples have other true values")
    if changed.any():
        message = f"{changed.sum():,} common test sample(s) are labelled differently in these runs, and were left out."
        warn("changed-labels", message, ids=aligned[0].ids[changed].tolist())
    # Samples that depend on one another do so for every run, whichever of them was told.
    groups = next((held.groups for held in aligned if held.groups is not None), None)
    return [replace(held, groups=groups).take(np.flatnonzero(~changed)) for held in aligned]


def _classes(held: HeldOut) -> np.ndarray:
    return np.asarray(held.predictions.classes)


def _weights(held: HeldOut) -> np.ndarray:
    return np.ones(len(held)) if held.weights is None else held.weights


def _names(held: HeldOut) -> np.ndarray:
    return numbered(pd.util.hash_array(held.ids.astype(str).astype(object)))


def _truth(held: HeldOut) -> np.ndarray:
    """One value a sample that is equal where the truth is."""
    if held.predictions.classes is None:
        return pd.util.hash_pandas_object(pd.DataFrame(held.truth.reshape(len(held), -1)), index=False).to_numpy()
    return label_text(held.truth, held.predictions.classes).astype(str)


def _different(runs: list[Run], how: str) -> InputError:
    names = " and ".join(str(run.path) for run in runs)
    return InputError(
        f"{names} were tested on different data ({how}), so their scores cannot be compared. {_OTHER_DATA}"
    )
