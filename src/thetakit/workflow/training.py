"""The steps that every training shares: split, choose, fit, calibrate, score once, save."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np
import pandas as pd

from thetakit import catalog
from thetakit._runtime.errors import InputError, listing, recorded_warnings, warn
from thetakit._runtime.progress import say
from thetakit._runtime.threads import thread_budget, thread_count
from thetakit._version import __version__
from thetakit.data.dataset import Dataset
from thetakit.data.fingerprint import fingerprint, layout, sample_digests
from thetakit.data.split import Split, inseparable, split_dataset
from thetakit.evaluation.calibration import Decision, fit_decision
from thetakit.evaluation.fitting import predict, uses_validation
from thetakit.evaluation.folds import make_folds
from thetakit.evaluation.selection import Plan, Selection, select
from thetakit.report.page import write_report
from thetakit.runs.folder import PREDICTIONS, REPORT, SavedRun, check_destination, write_run
from thetakit.runs.output import write_csv
from thetakit.workflow.held_out import Scorer, held_out_table, record_scores
from thetakit.workflow.options import TrainOptions, without_folders
from thetakit.workflow.run import Run, load

MAX_CLASSES = 5000
_DEFAULT_METRIC = {"classification": "accuracy", "multilabel": "f1", "regression": "rmse"}


@dataclass(frozen=True)
class Job:
    """What a data kind hands to the shared steps."""

    kind: str
    # "classification", "multilabel" or "regression".
    task: str
    # The name in the catalogue, and the estimator that `catalog.build` gave for it.
    model: str
    estimator: Any
    # Every sample; those from --test are marked in `parts`.
    dataset: Dataset
    # What `predict` needs to read new files the same way, as JSON.
    preprocessing: dict[str, Any]
    # Why `auto` picked the model.
    reason: str | None = None
    # One number a sample, equal for copies of one another.
    copies: np.ndarray | None = None
    positive: Any = None
    # Whether to fit a temperature. Off where it would change the meaning of coefficients.
    calibrate: bool = True
    # What picks among settings; by default accuracy, f1 or rmse.
    metric: str | None = None
    # In place of the usual metrics and baseline.
    scorer: Scorer | None = None
    # Scores a fold where predictions are not one a sample, as in forecasting. The kind then scores the test set too.
    own_score: Callable[[Any, Dataset], float] | None = None


@dataclass(frozen=True)
class Trained:
    """The run so far, to which a data kind adds what its report shows."""

    run: SavedRun
    estimator: Any
    decision: Decision
    split: Split


def train_and_save(
    data: Any, options: TrainOptions, train: Callable[[], SavedRun], table: Callable[[SavedRun], Any] = held_out_table
) -> Run:
    """Call `train` under the thread budget, then write its run, with the warnings it gave, and the report."""
    folder = options.destination(data)
    check_destination(folder, options.overwrite)
    with thread_budget(options.threads), recorded_warnings() as warnings:
        run = train()
        run.record |= {
            "data_name": Path(data).resolve().name if isinstance(data, str | Path) else None,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "threads": thread_count(),
            "versions": {
                "thetakit": __version__,
                "python": python_version(),
                **{name: version(name) for name in ("numpy", "scikit-learn", "torch")},
            },
            "warnings": warnings,
        }

    def add_files(draft: Path) -> None:
        if run.record["metrics"]:
            write_csv(table(run), draft / PREDICTIONS)
        write_report(run, draft / REPORT)

    write_run(run, folder, options.overwrite, add_files)
    return load(folder)


def fit_and_score(job: Job, options: TrainOptions) -> Trained:
    """Everything between a Dataset and a run. The test rows are touched once, at the end."""
    catalog.check_settings(job.estimator, catalog.find(job.kind, job.model), options.search)
    if options.threshold is not None and not hasattr(job.estimator, "predict_proba"):
        raise InputError(f"--threshold needs confidences, which {job.model} does not give here. Leave it out.")
    units = inseparable(len(job.dataset), job.dataset.groups, job.copies)
    split = _split(job, options, units)
    plan = _plan(job, options, split, units)
    _configure(job, options, plan.fits)

    started = time.perf_counter()
    # A budget of its own, because building the estimator may have loaded torch.
    with thread_budget(options.threads):
        selection = select(job.estimator, job.dataset, plan)
    decision = _decide(job, options, selection)
    estimator = selection.estimator
    digests = sample_digests(job.dataset.inputs)
    record = {
        "kind": job.kind,
        "task": job.task,
        "model": job.model,
        "reason": job.reason,
        "fit_seconds": time.perf_counter() - started,
        "rows": split.counts(),
        "settings": without_folders(estimator.get_params(deep=False)),
        "steps": getattr(estimator, "steps_", None),
        "repeat": getattr(estimator, "repeat_", None),
        "options": options.as_record(),
        "preprocessing": job.preprocessing,
        "decision": asdict(decision),
        "positive": job.positive,
        "selection": without_folders(selection.table),
        "history": getattr(estimator, "history_", {}),
        "fingerprints": {"data": fingerprint(job.dataset.y, digests)},
        "metrics": {},
        "baseline": {},
    }
    run = SavedRun(record, estimator._state(), {"training_digests": np.unique(digests[split.development])})
    if len(split.test) and job.own_score is None:
        test = job.dataset.take(split.test)
        run.evidence["test_inputs"] = {"digests": digests[split.test], "layout": layout(test.inputs)}
        predictions = predict(estimator, test, job.task, decision)
        leaked = None if job.copies is None else np.isin(job.copies[split.test], job.copies[split.development])
        record_scores(run, test, predictions, job.dataset.y[split.train], leaked, job.scorer)
    return Trained(run, estimator, decision, split)


def _split(job: Job, options: TrainOptions, units: np.ndarray) -> Split:
    if job.dataset.groups is not None and job.dataset.times is not None:
        raise InputError("--group and --time each decide how samples are split. Give only one.")
    classifies = job.task == "classification"
    calibrates = job.calibrate and hasattr(job.estimator, "predict_proba")
    wanted = uses_validation(job.estimator) or calibrates or options.search or options.threshold is not None
    validation_fraction = options.validation_fraction
    if options.cv or (validation_fraction is None and not wanted):
        validation_fraction = 0
    split = split_dataset(
        job.dataset,
        units,
        stratify=classifies,
        test_fraction=options.test_fraction,
        validation_fraction=validation_fraction,
        seed=options.seed,
    )
    if options.cv:
        split = Split(split.development, split.validation[:0], split.test)
    if classifies:
        _check_classes(pd.Series(job.dataset.y[split.train]).value_counts(sort=False))
    if job.copies is not None and (copied := np.isin(job.copies[split.validation], job.copies[split.train])).any():
        warn(
            "validation-leak",
            f"{copied.sum():,} validation samples are copies of training samples, so validation scores flatter the "
            "model. Remove them from one of the two sets.",
            ids=job.dataset.ids[split.validation[copied]].tolist(),
        )
    if (groups := job.dataset.groups) is not None:
        shared = pd.Series(groups[split.test]).isin(groups[split.development]).to_numpy()
        if shared.any():
            warn(
                "group-leak",
                f"{shared.sum():,} test samples share a group with training samples, such as "
                f"{listing(groups[split.test[shared][:1]])}, so the score may not hold for new groups.",
                ids=job.dataset.ids[split.test[shared]].tolist(),
            )
    say("Samples: " + ", ".join(f"{count:,} {name}" for name, count in split.counts().items()) + ".")
    return split


def _check_classes(counts: pd.Series) -> None:
    if len(counts) < 2:
        raise InputError(
            f"The training data has only one class, {listing(counts.index)}, so there is nothing to tell apart. "
            "Add samples of another class."
        )
    if len(counts) > MAX_CLASSES:
        raise InputError(f"{len(counts):,} classes are past the limit of {MAX_CLASSES:,}. Are the labels ids?")


def _plan(job: Job, options: TrainOptions, split: Split, units: np.ndarray) -> Plan:
    folds = [(split.train, split.validation)]
    rows = split.development
    if options.cv:
        drawn = make_folds(
            job.dataset.take(rows),
            units[rows],
            stratify=job.task == "classification",
            k=options.cv,
            repeats=options.repeats,
            seed=options.seed,
        )
        folds = [(rows[train], rows[held]) for train, held in drawn]
    final = options.final or ("refit" if options.cv else None)
    metric = job.metric or _DEFAULT_METRIC[job.task]
    return Plan(job.task, metric, rows, folds, bool(options.cv), options.search, final, job.positive, job.own_score)


def _configure(job: Job, options: TrainOptions, fits: int) -> None:
    """Hand the seed and the time budget to the estimator."""
    known = job.estimator.get_params(deep=False)
    if "random_state" in known and "random_state" not in options.settings:
        job.estimator.set_params(random_state=options.seed)
    if options.time_budget is None:
        return
    if "time_budget" not in known:
        raise InputError(f"{job.model} runs until it converges and cannot keep a --time-budget. Leave it out.")
    if "time_budget" in (*options.settings, *options.search):
        raise InputError("The time budget is given twice. Use only --time-budget.")
    job.estimator.set_params(time_budget=options.time_budget / fits)
    if fits > 1:
        say(f"The time budget is shared among {fits} fits: {options.time_budget / fits:.3g} s each.")


def _decide(job: Job, options: TrainOptions, selection: Selection) -> Decision:
    held = selection.held_predictions
    if held is None or held.probabilities is None or held.classes is None:
        if options.threshold is not None:
            raise InputError("--threshold is chosen on validation data, and there is none. Add --validation-fraction.")
        return Decision()
    weights = job.dataset.extras.get("sample_weight")
    return fit_decision(
        job.dataset.y[selection.held_rows],
        held.probabilities,
        held.classes,
        calibrate=job.calibrate,
        threshold=None if options.threshold is None else str(options.threshold),
        positive=job.positive,
        multilabel=job.task == "multilabel",
        sample_weight=None if weights is None else weights[selection.held_rows],
    )
