"""Runs of format 1 as those of format 2. Nothing outside this package knows their layout."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from thetakit.core.state import Tree
from thetakit.runs.format1 import forecast, images, ratings, sequences, table
from thetakit.runs.format1.parts import KindParts, OldRun
from thetakit.runs.trees import read_tree

ARRAY_FILES = ("model.safetensors", "evidence.safetensors")
_UPGRADES: dict[str, Callable[[OldRun], KindParts]] = {
    "images": images.upgrade,
    "table": table.upgrade,
    "ratings": ratings.upgrade,
    "sequences": sequences.upgrade,
    "forecast": forecast.upgrade,
}


def files_of_run(record: Tree) -> set[str] | None:
    is_ours = "thetakit" in record["versions"] and set(ARRAY_FILES) <= set(record["checksums"])
    return {"run.json", *ARRAY_FILES, "predictions.csv", "report.html"} if is_ours else None


def upgraded(record: Tree, folder: Path) -> tuple[Tree, Tree, Tree, Tree]:
    """The record, the estimator's state, the samples and the artefacts."""
    old = OldRun(record, *(_read_tree(folder / name) for name in ARRAY_FILES))
    parts = _UPGRADES[record["kind"]](old)
    samples = {"test": _test(old, parts) or None, "training_digests": old.evidence.get("training_digests")}
    return _record(old, parts), parts.state, samples, parts.artefacts


def _read_tree(path: Path) -> Tree:
    with safe_open(path, framework="numpy") as file:
        return read_tree(path, layout=file.metadata()["tree"])


def _record(old: OldRun, parts: KindParts) -> Tree:
    record, best_epoch = old.record, old.state.get("best_epoch_")
    unchanged = ("kind", "task", "model", "reason", "options", "rows", "fit_seconds")
    return {
        **{name: record[name] for name in unchanged},
        "decision": record["decision"] | {"positive": record["decision"]["positive"] or record["positive"]},
        "settings": parts.settings,
        "details": parts.details,
        "fit": {
            "history": record["history"] or {},
            "best_epoch": None if best_epoch is None else int(np.ravel(best_epoch)[0]),
            "steps": record["steps"],
            "repeat": record["repeat"] or {},
        },
        "provenance": {
            **{name: record[name] for name in ("data_name", "created", "threads", "ranks", "versions")},
            "fingerprint": record["fingerprints"]["data"],
        },
        "selection": record["selection"] and _selection(record),
        "scores": _scores(record) if record["metrics"] else None,
        "warnings": [_warning(**warning) for warning in record["warnings"]],
        **parts.record,
    }


def _warning(code: str, message: str, **details: Any) -> Tree:
    return {"code": code, "message": message, "details": details}


def _selection(record: Tree) -> Tree:
    selection, options = record["selection"], record["options"]
    return {
        "metric": selection["metric"],
        "trials": [{"model": record["model"], **candidate} for candidate in selection["candidates"]],
        "best": [candidate["settings"] for candidate in selection["candidates"]].index(selection["best"]),
        "score": {"value": selection["score"]},
        "cross_validated": bool(options["cv"]),
        "final": options["final"] or ("refit" if options["cv"] else None),
    }


def _scores(record: Tree) -> Tree:
    values = record.get("baselines") or {}
    baselines = {rule: {name: {"value": value} for name, value in own.items()} for rule, own in values.items()}
    without_leaks = record.get("metrics_without_leaks")
    return {
        "metrics": record["metrics"] | (without_leaks or {}),
        "with_leaks": record["metrics"] if without_leaks else {},
        "headline": record["headline"],
        "baseline_name": record["baseline_name"],
        "baseline": record["baseline"],
        "baselines": record.get("baseline_metrics") or baselines,
        "per_class": record.get("per_class", []),
        "positive": record["positive"],
        "bands": record.get("bands"),
    }


def _test(old: OldRun, parts: KindParts) -> Tree:
    if "test" not in old.evidence:
        return parts.test
    test = old.evidence["test"]
    clean = ~test["leaked"] if "leaked" in test and not test["leaked"].all() else slice(None)

    def column(name: str) -> np.ndarray | None:
        return None if test.get(name) is None else test[name][clean]

    predictions = {
        "predicted": column("predicted"),
        "probabilities": column("probabilities"),
        "classes": test["classes"],
    }
    return {
        "ids": column("ids"),
        "truth": column("truth"),
        "predictions": predictions,
        "weights": column("sample_weight"),
        "extras": {"offset": column("offset")} if "offset" in test else {},
        **parts.test,
    }
