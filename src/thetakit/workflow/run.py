"""A saved run, as Python sees it."""

import inspect
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from html import escape
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thetakit import catalog
from thetakit.core.errors import InputError, Repeats, recorded_warnings
from thetakit.core.threads import thread_budget
from thetakit.core.wording import forecast_table, score_table
from thetakit.data.dataset import Dataset
from thetakit.data.fingerprint import sample_digests
from thetakit.evaluation.calibration import Decision
from thetakit.evaluation.fitting import predict
from thetakit.evaluation.scoring import Predictions
from thetakit.runs.folder import REPORT, SavedRun, as_json, read_run
from thetakit.runs.output import check_output_file, replacing
from thetakit.workflow.export import export
from thetakit.workflow.held_out import Scorer, record_scores

_SUMMARY_KEYS = ("model", "fit_seconds", "rows", "metrics", "baseline", "warnings")
_OPTIONAL_SUMMARY_KEYS = (
    "baselines",
    "baseline_metrics",
    "bands",
    "metrics_without_leaks",
    "per_class",
    "selection",
    "robustness",
    "steps",
    "repeat",
    "coefficients",
    "statistics",
)
# What describes the model, and so still holds when it is scored on other data.
_MODEL_KEYS = ("kind", "task", "model", "reason", "fit_seconds", "settings", "options", "preprocessing", "decision")


def load(folder: str | os.PathLike[str]) -> "Run":
    """Open the run in `folder`. Nothing in it is executed."""
    return Run(folder)


class Run:
    """A trained model with its scores. Get one from `thetakit.load` or a `train_` function."""

    def __init__(self, folder: str | os.PathLike[str], _saved: SavedRun | None = None) -> None:
        self.path = Path(folder)
        self._saved = _saved or read_run(self.path)
        self.kind: str = self._saved.record["kind"]
        self.model: str = catalog.find(self.kind, self._saved.record["model"]).name

    def __repr__(self) -> str:
        return f"<Run {self.model} on {self.kind} at {str(self.path)!r}>"

    def _repr_html_(self) -> str:
        record = self._saved.record
        headings, rows = (forecast_table if "baseline_metrics" in record else score_table)(record)
        counts = ", ".join(f"{count:,} {name}" for name, count in record["rows"].items())
        title = f"<p><b>{self.model}</b> on {self.kind}: {counts}. Report: {escape(str(self.report_path))}</p>"
        doubts = "".join(f"<li>{escape(warning['message'])}</li>" for warning in record["warnings"])
        return f"{title}{pd.DataFrame(rows, columns=headings).to_html(index=False) if rows else ''}<ul>{doubts}</ul>"

    @property
    def report_path(self) -> Path:
        return self.path / REPORT

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """Test scores by name, each with "value", "low" and "high"; None where undefined."""
        return self.summary()["metrics"]

    def summary(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return summarise(self._saved.record)

    @cached_property
    def estimator(self) -> Any:
        """The fitted scikit-learn estimator, without the run's file reading, temperature and threshold."""
        record = self._saved.record
        estimator = catalog.build(self.kind, self.model, record["task"]).set_params(**record["settings"])
        estimator.restore_state(self._saved.state)
        return estimator

    def predict(self, data: Any, **options: Any) -> pd.DataFrame:
        """One row a sample of `data` (paths, an array or a DataFrame), as `thetakit predict` writes them.

        With `min_confidence`, a less confident prediction is left empty.
        """
        return pd.concat(self.predict_batches(data, **options), ignore_index=True)

    def predict_batches(self, data: Any, **options: Any) -> Iterator[pd.DataFrame]:
        """`predict`, a part at a time. Picture files and table files are read as needed, in constant memory."""
        threads, said = options.get("threads"), Repeats()
        result = self._call("predict", data, options)
        batches = iter([result]) if isinstance(result, pd.DataFrame) else result
        while True:
            with thread_budget(threads), said.held_back():
                batch = next(batches, None)
            if batch is None:
                break
            yield batch
        said.sum_up()

    def evaluate(
        self, data: Any, *, report: str | os.PathLike[str] | None = None, overwrite: bool = False, **options: Any
    ) -> dict[str, Any]:
        """Score labelled `data`, in the shape of `summary`. The run is not changed; `report` names an HTML file."""
        return summarise(self._evaluate(data, report, overwrite, options).record)

    def recommend(self, users: Any = None, n: int = 10, **options: Any) -> pd.DataFrame:
        """For a run on ratings: the best unseen items for `users`, or for everyone."""
        return self._call("recommend", users, {"n": n, **options})

    def export(self, out: str | os.PathLike[str], *, overwrite: bool = False) -> dict[str, Any]:
        """Write the model as ONNX, checked against ONNX Runtime; or a recommender's ids and vectors as Parquet."""
        return export(self._saved, self.estimator, Path(out), overwrite)

    def _evaluate(self, data: Any, report: Any, overwrite: bool, options: dict[str, Any]) -> SavedRun:
        if report is not None:
            check_output_file(Path(report), overwrite)
            if self.kind == "images" and not options.get("robustness"):
                options["robustness"] = "sample"
        with recorded_warnings() as warnings:
            scored: SavedRun = self._call("evaluate", data, options)
        name = Path(data).resolve().name if isinstance(data, str | os.PathLike) else None
        scored.record |= {"warnings": warnings, "data_name": name}
        if report is not None:
            from thetakit.report.page import write_report

            with replacing(Path(report)) as draft:
                write_report(scored, draft)
        return scored

    def _call(self, command: str, data: Any, options: dict[str, Any]) -> Any:
        """Hand a command to the module of this run's data kind, refusing options that it does not have."""
        function: Callable[..., Any] | None = getattr(import_module(f"thetakit.workflow.{self.kind}"), command, None)
        if function is None:
            raise InputError(f"{self.path} was trained on {self.kind}, so `{command}` does not apply to it.")
        threads = options.pop("threads", None)
        for name in options.keys() - inspect.signature(function).parameters.keys():
            raise InputError(f"--{name.replace('_', '-')} does not apply to a run on {self.kind}. Leave it out.")
        _ = self.estimator  # Loads its libraries, which the budget can only limit once they are there.
        with thread_budget(threads):
            return function(self, data, **options)


def summarise(record: dict[str, Any]) -> dict[str, Any]:
    optional = {key: record[key] for key in _OPTIONAL_SUMMARY_KEYS if record.get(key) is not None}
    return as_json({**{key: record[key] for key in _SUMMARY_KEYS}, **optional})


def predictions_of(run: Run, dataset: Dataset) -> Predictions:
    record = run._saved.record
    return predict(run.estimator, dataset, record["task"], Decision(**record["decision"]))


def unscored(run: Run, test_rows: int) -> SavedRun:
    """The run's model, ready for the scores of another test set."""
    saved = run._saved
    record = {key: saved.record[key] for key in (*_MODEL_KEYS, "positive", "versions", "history")}
    return SavedRun(record | {"rows": {**saved.record["rows"], "test": test_rows}}, saved.state)


def score_dataset(
    run: Run, dataset: Dataset, scorer: Scorer | None = None, find_leaks: bool = True, near_copies: Any = False
) -> SavedRun:
    """The run as it would be with `dataset` as its test set. `near_copies` marks leaks that are not exact."""
    saved, scored = run._saved, unscored(run, len(dataset))
    leaked = None
    if find_leaks:
        leaked = np.isin(sample_digests(dataset.inputs), saved.evidence["training_digests"]) | near_copies
    record_scores(scored, dataset, predictions_of(run, dataset), None, leaked, scorer)
    return scored
