"""A saved run, as Python sees it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import pandas as pd

from thetakit.api.summary import scores_block, summarise
from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, Repeats, recorded_warnings
from thetakit.core.severity import grouped_warnings
from thetakit.core.state import Estimator
from thetakit.core.threads import thread_budget
from thetakit.data.labels import known_class
from thetakit.evaluation.decision import ThresholdRule
from thetakit.evaluation.models import Model
from thetakit.io.options import ReadOptions
from thetakit.kinds import kind_named
from thetakit.pipeline.kind import Kind, OpenRun
from thetakit.report.blocks import Text
from thetakit.report.notebook import Result, as_html
from thetakit.runs.folder import REPORT, read_run
from thetakit.runs.output import replacing, reserved_file
from thetakit.runs.record import SavedRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]


def load(folder: PathLike) -> "Run":
    """Open the run in `folder`. Nothing in it is executed."""
    return Run(folder)


class Run:
    """A trained model with its scores. Get one from `thetakit.load` or a `train_` function."""

    def __init__(self, folder: PathLike, _saved: SavedRun[Any, Any] | None = None) -> None:
        self.path = Path(folder)
        if _saved is None:
            stored = read_run(self.path)
            kind = kind_named(stored.kind)
            _saved = stored.typed(kind.details_type, kind.artefacts_type)
        self._saved = _saved
        self._kind: Kind[Any, Any, Any] = kind_named(_saved.record.kind)
        self.kind: str = _saved.record.kind
        self.model: str = _saved.record.model

    def __repr__(self) -> str:
        return f"<Run {self.model} on {self.kind} at {str(self.path)!r}>"

    def _repr_html_(self) -> str:
        record = self._saved.record
        title = Text(f"{self.model} on {self.kind}: {record.rows}. Report: {self.report_path}")
        doubts = [Text(f"Warning: {warning.message}") for warning in record.warnings]
        return as_html([title, scores_block(record.scores, record.rows.test), *doubts])

    @property
    def report_path(self) -> Path:
        return self.path / REPORT

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """Test scores by name, each with "value", "low" and "high"; None where undefined."""
        summary = self.summary()
        return Result(summary["metrics"], summary.blocks)

    def summary(self) -> Result:
        """The object that `--json` prints."""
        return summarise(self._kind, self._saved)

    def plot(self, name: str | None = None) -> "Figure":
        """A chart or gallery of the report, such as "confusion_matrix". Give no name to learn which there are."""
        from thetakit.report.figures import figure_named

        return figure_named(name, lambda: self._kind.sections(self._saved))

    @property
    def estimator(self) -> Any:
        """The fitted scikit-learn estimator, without the run's file reading, temperature and threshold."""
        return self._kind.public_estimator(self._model)

    def predict(self, data: object, **options: Any) -> pd.DataFrame:
        """One row a sample of `data` (paths, an array or a DataFrame), as `thetakit predict` writes them.

        With `min_confidence`, a less confident prediction is left empty. `threshold` replaces the run's own.
        A number comes with `low` and `high`, which enclose the share `interval` of true values, by default 0.95.
        """
        # Listed here, so that Python shows a warning beside the caller's line and not one of pandas.
        batches = list(self.predict_batches(data, **options))
        return pd.concat(batches, ignore_index=not isinstance(data, pd.DataFrame))

    def predict_batches(self, data: object, **options: Any) -> Iterator[pd.DataFrame]:
        """`predict`, a part at a time. Picture files and table files are read as needed, in constant memory."""
        threads, said = options.get("threads"), Repeats()
        with said.held_back(), self._command("predict", options) as (run, reading, own):
            batches = iter(self._kind.predict(run, data, reading, **own))
        while True:
            with thread_budget(threads), grouped_warnings(), said.held_back():
                batch = next(batches, None)
            if batch is None:
                break
            yield batch
        said.sum_up()

    def evaluate(
        self, data: object, *, report: PathLike | None = None, overwrite: bool = False, **options: Any
    ) -> Result:
        """Score labelled `data`, in the shape of `summary`. The run is not changed; `report` names an HTML file."""
        scored = evaluated(self, data, report, overwrite, options)
        return summarise(self._kind, scored, self._kind.printed_tables(scored, options))

    def explain(
        self, data: object, out: PathLike | None = None, *, overwrite: bool = False, **options: Any
    ) -> pd.DataFrame:
        """Why each sample gets its prediction: a table's contributions, or where in a picture the evidence lies."""
        own = {"out": None if out is None else Path(out), "overwrite": overwrite}
        with self._command("explain", options) as (run, reading, given):
            return self._kind.explain(run, data, reading, **own, **given)

    def suggest(self, data: object, n: int = 20, **options: Any) -> pd.DataFrame:
        """For a run on photos: the `n` unlabelled pictures of `data` whose labels would teach it most."""
        with self._command("suggest", options) as (run, reading, own):
            return self._kind.suggest(run, data, reading, n=n, **own)

    def recommend(self, users: object = None, n: int = 10, **options: Any) -> pd.DataFrame:
        """For a run on ratings: the best unseen items for `users`, or for everyone."""
        with self._command("recommend", options) as (run, reading, own):
            return self._kind.recommend(run, users, reading, n=n, **own)

    def export(self, out: PathLike, *, portable: bool = False, overwrite: bool = False) -> Result:
        """Write the model as ONNX, checked against ONNX Runtime; or a recommender's ids and vectors as Parquet.

        A `portable` file takes and gives only numbers. For pictures it has a fixed size too, and OpenCV can run it.
        """
        path, suffix = Path(out), self._kind.export_suffix
        if path.suffix.lower() != suffix:
            form = "ONNX" if suffix == ".onnx" else suffix[1:].capitalize()
            raise InputError(f"A run on {self.kind} is exported as {form}. End the name {path.name} in {suffix}.")
        if portable and suffix != ".onnx":
            raise InputError(f"--portable applies to ONNX files, and a run on {self.kind} has none. Leave it out.")
        with reserved_file(path, overwrite):
            content, facts = self._kind.export(open_run(self), portable)
            with replacing(path) as draft:
                draft.write_bytes(content)
        facts = {"file": str(path), "bytes": len(content), **facts}
        return Result(facts, [Text(_exported(facts))])

    @cached_property
    def _model(self) -> Model:
        record = self._saved.record
        if not record.holds_model:
            raise InputError(
                f"{self.path} holds the scores and predictions of your own {record.model}, but not the estimator, "
                "which only a pickle could save. It cannot predict once reloaded; `compare` can still use it."
            )
        spec = self._kind.model(record.model, record.task)
        estimator: Estimator = spec.constructors[record.task](**spec.fixed).set_params(**record.settings)
        estimator.restore_state(self._saved.state)
        return Model(spec, record.task, estimator, record.decision)

    @cached_property
    def _predicting_model(self) -> Model:
        record = self._saved.record
        # The whole model serves where it is loaded already, and is all that a run of one's own estimator has.
        if "_model" not in vars(self) and record.holds_model:
            spec = self._kind.model(record.model, record.task)
            if spec.predictor is not None:
                return Model(spec, record.task, resolve_name(spec.predictor)(self._saved.state), record.decision)
        return self._model

    @contextmanager
    def _command(
        self, name: str, options: dict[str, Any]
    ) -> Iterator[tuple[OpenRun[Any, Any], ReadOptions, dict[str, Any]]]:
        """The run, the reading options and the kind's own options, after refusing any that do not apply."""
        if name not in self._kind.commands:
            raise self._kind.refusal(name)
        reading, own = ReadOptions.split_from(options)
        reading.refuse_all_but(self._kind.reading_options, f"a run on {self.kind}")
        model = self._predicting_model if name == "predict" else self._model
        threads, run = own.pop("threads", None), OpenRun(self.path, self._saved, model)
        if name in ("predict", "evaluate") and (threshold := own.pop("threshold", None)) is not None:
            run = _with_threshold(run, threshold, own.pop("positive", None))
        if "positive" in own:
            raise InputError(
                "--positive names the class that --threshold decides for. Add --threshold, or leave it out."
            )
        if "interval" in self._kind.commands[name] and (level := own.pop("interval", None)) is not None:
            run = _with_interval(run, level)
        for option in sorted(own.keys() - set(self._kind.commands[name])):
            raise InputError(f"--{option.replace('_', '-')} does not apply to a run on {self.kind}. Leave it out.")
        # The budget can limit only the libraries that are loaded, so it comes after the model.
        with thread_budget(threads), grouped_warnings():
            yield run, reading, own


def _exported(facts: dict[str, Any]) -> str:
    if "rank" in facts:
        return (
            f"Wrote {facts['users']:,} users and {facts['items']:,} items of rank {facts['rank']} to {facts['file']}."
        )
    steps = "".join(f"  {step}\n" for step in facts.get("preparation", {}).get("steps", ()))
    return (
        f"Inputs:  {', '.join(facts['inputs'])}\n{steps}Outputs: {', '.join(facts['outputs'])}\n"
        f"Beside predict, on {facts['checked_samples']:,} sample(s): {facts['different_labels']:,} labels differ, "
        f"and numbers by up to {facts['largest_difference']:.1g}.\n"
        f"Wrote {facts['bytes']:,} bytes to {facts['file']}."
    )


def trained_run(folder: Path, saved: SavedRun[Any, Any], unsaved_model: Model | None) -> Run:
    run = Run(folder, saved)
    if unsaved_model is not None:
        run._model = unsaved_model
    return run


def contents(run: Run) -> SavedRun[Any, Any]:
    """What the run holds, for thetakit's own commands."""
    return run._saved


def open_run(run: Run) -> OpenRun[Any, Any]:
    """The run with its whole model, as its kind's functions take it."""
    return OpenRun(run.path, run._saved, run._model)


def predicting_model(run: Run) -> Model:
    return run._predicting_model


def with_threshold(run: Run, threshold: str | float, positive: str | None) -> Run:
    """The run with another threshold, for many calls of `predict` that would each work it out again."""
    changed = _with_threshold(OpenRun(run.path, run._saved, run._predicting_model), threshold, positive)
    return trained_run(run.path, changed.saved, None if changed.record.holds_model else changed.model)


def evaluated(
    run: Run, data: object, report: PathLike | None, overwrite: bool, options: dict[str, Any]
) -> SavedRun[Any, Any]:
    """The run with `data` as its test set."""
    from thetakit.pipeline import saving

    with reserved_file(report, overwrite, inputs=[data]):
        with recorded_warnings() as warnings, run._command("evaluate", options) as (opened, reading, own):
            scored = run._kind.evaluate(opened, data, reading, report=report is not None, **own)
        record = replace(scored.record, provenance=replace(scored.record.provenance, data_name=saving.data_name(data)))
        scored = saving.with_warnings(replace(scored, record=record), warnings, [data])
        if report is not None:
            with replacing(Path(report)) as draft:
                saving.write_report(run._kind, scored, draft)
    return scored


def _with_threshold(run: OpenRun[Any, Any], threshold: str | float, positive: object) -> OpenRun[Any, Any]:
    """The run with another threshold, chosen on the out-of-fold predictions that it keeps."""
    from thetakit.evaluation.thresholds import check_positives, chosen_threshold, positives_in

    record, rule = run.record, ThresholdRule.parse(threshold)
    if not run.model.classifies:
        raise InputError("--threshold needs a classifier's confidences, and this run has none. Leave it out.")
    if positive is not None and record.task == "multilabel":
        raise InputError("With several labels a sample, one threshold holds for them all. Leave out --positive.")
    wanted = record.decision.positive if positive is None else known_class(str(positive), run.model.classes)
    if record.task == "classification" and wanted is None:
        raise InputError("--threshold decides for one class, and this run has several. Name it with --positive.")
    if (held := run.saved.samples.out_of_fold) is not None:
        check_positives(rule, positives_in(held.truth, wanted), wanted, "Train again with --cv 5 or more of them")
    decision = replace(record.decision, threshold=chosen_threshold(rule, held, wanted), positive=wanted)
    record = replace(record, decision=decision, options=replace(record.options, threshold=threshold))
    return OpenRun(run.path, replace(run.saved, record=record), replace(run.model, decision=decision))


def _with_interval(run: OpenRun[Any, Any], level: float) -> OpenRun[Any, Any]:
    """The run with prediction intervals at another level, from the out-of-fold errors that it keeps."""
    from thetakit.evaluation.numbers import with_intervals

    check_number("--interval", level, above=0, below=1)
    record, held = run.record, run.saved.samples.out_of_fold
    if record.task != "regression":
        raise InputError("--interval is for a model that predicts a number, and this one does not. Leave it out.")
    decision = record.decision if held is None else with_intervals(record.decision, held, level)
    if decision.intervals is None:
        raise InputError("--interval needs errors on held-out samples, and this run keeps too few. Train it again.")
    saved = replace(run.saved, record=replace(record, decision=decision))
    return OpenRun(run.path, saved, replace(run.model, decision=decision))
