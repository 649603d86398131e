"""The steps that every training shares: split, choose, fit, calibrate, score once."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from thetakit import catalog
from thetakit.core import ranks
from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.core.threads import thread_budget, thread_count
from thetakit.data.dataset import Dataset
from thetakit.data.fingerprint import digest_of, fingerprint, layout, sample_digests
from thetakit.data.split import Split, inseparable, split_dataset
from thetakit.evaluation.calibration import Decision, fit_decision
from thetakit.evaluation.fitting import predict, uses_validation
from thetakit.evaluation.folds import make_folds
from thetakit.evaluation.selection import Plan, Selection, select
from thetakit.runs.folder import SavedRun
from thetakit.workflow.held_out import Scorer, record_scores
from thetakit.workflow.options import TrainOptions, without_folders
from thetakit.workflow.saving import begin_fitting

MAX_CLASSES = 5000
# --set is compared setting by setting.
_FREE_TO_CHANGE = ("threads", "device", "settings")
_DEFAULT_METRIC = {"classification": "accuracy", "multilabel": "f1", "regression": "rmse"}


class Stream(Protocol):
    rows: int

    def fit(self, estimator: Any) -> Any: ...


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
    # The training rows, where `dataset` holds only a sample of them beside its test rows.
    stream: Stream | None = None


@dataclass(frozen=True)
class Trained:
    """The run so far, to which a data kind adds what its report shows."""

    run: SavedRun
    estimator: Any
    decision: Decision
    split: Split


def fit_and_score(job: Job, options: TrainOptions) -> Trained:
    """Everything between a Dataset and a run. The test rows are touched once, at the end."""
    catalog.check_settings(job.estimator, catalog.find(job.kind, job.model), options.search)
    if options.threshold is not None and not hasattr(job.estimator, "predict_proba"):
        raise InputError(f"--threshold needs confidences, which {job.model} does not give here. Leave it out.")
    units = inseparable(len(job.dataset), job.dataset.groups, job.copies)
    split = _split(job, options, units)
    plan = _plan(job, options, split, units)
    _configure(job, options, plan.fits)
    digests = sample_digests(job.dataset.inputs)
    data_fingerprint = fingerprint(job.dataset.y, digests)
    begin_fitting(_identity(job, options, data_fingerprint, split), options.resume)

    started = time.perf_counter()
    # A budget of its own, because building the estimator may have loaded torch.
    with thread_budget(options.threads or (thread_count() if ranks.size() > 1 else None)):
        if job.stream is None:
            selection = select(job.estimator, job.dataset, plan)
        else:
            selection = Selection(job.stream.fit(job.estimator), split.validation, None, None)
    decision = _decide(job, options, selection)
    estimator = selection.estimator
    record = {
        "kind": job.kind,
        "task": job.task,
        "model": job.model,
        "reason": job.reason,
        "fit_seconds": time.perf_counter() - started,
        "rows": _counts(job, split),
        "settings": without_folders(estimator.get_params(deep=False)),
        "steps": getattr(estimator, "steps_", None),
        "repeat": getattr(estimator, "repeat_", None),
        "options": options.as_record(),
        "preprocessing": job.preprocessing,
        "decision": asdict(decision),
        "positive": job.positive,
        "selection": without_folders(selection.table),
        "history": getattr(estimator, "history_", {}),
        "fingerprints": {"data": data_fingerprint},
        "metrics": {},
        "baseline": {},
    }
    run = SavedRun(record, estimator.saved_state(), {"training_digests": np.unique(digests[split.development])})
    if len(split.test) and job.own_score is None:
        test = job.dataset.take(split.test)
        run.evidence["test_inputs"] = {"digests": digests[split.test], "layout": layout(test.inputs)}
        predictions = predict(estimator, test, job.task, decision)
        leaked = None if job.copies is None else np.isin(job.copies[split.test], job.copies[split.development])
        record_scores(run, test, predictions, job.dataset.y[split.train], leaked, job.scorer)
    return Trained(run, estimator, decision, split)


def _identity(job: Job, options: TrainOptions, data_fingerprint: str, split: Split) -> dict[str, Any]:
    """What must be the same to resume, and on every rank, under the names that a message would use."""
    flags = options.as_record().items()
    settings = job.estimator.get_params(deep=False).items()
    columns = [*job.dataset.extras.values(), job.dataset.groups, job.dataset.times, *vars(split).values()]
    others = "".join(digest_of(column) for column in columns if column is not None)
    return {
        **{f"--{name.replace('_', '-')}": value for name, value in flags if name not in _FREE_TO_CHANGE},
        "the model": job.model,
        **{
            f"the setting {name}": digest_of(value) if isinstance(value, pd.DataFrame) else str(without_folders(value))
            for name, value in settings
            if name not in _FREE_TO_CHANGE
        },
        "the data": data_fingerprint + others,
        "--positive": job.positive,
    }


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
        test_fraction=0 if job.stream else options.test_fraction,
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
    say("Samples: " + ", ".join(f"{count:,} {name}" for name, count in _counts(job, split).items()) + ".")
    return split


def _counts(job: Job, split: Split) -> dict[str, int]:
    return split.counts() | ({"train": job.stream.rows} if job.stream else {})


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
    """Hand the seed, the device and the time budget to the estimator."""
    known = job.estimator.get_params(deep=False)
    if "device" in (*options.settings, *options.search) and options.device != "auto":
        raise InputError("The device is given twice. Use only --device.")
    if "device" in known and options.device != "auto":
        job.estimator.set_params(device=options.device)
    elif options.device not in ("auto", "cpu"):
        raise InputError(f"{job.model} runs on the CPU only; a GPU is for networks. Leave out --device.")
    if ranks.size() > 1 and not hasattr(job.estimator, "_distributes"):
        raise InputError(
            f"{job.model} cannot be distributed: only networks, GLMs and logistic regression can. "
            "Run it without torchrun, where it uses every core."
        )
    if ranks.size() > 1 and not (job.estimator._distributes or job.stream):
        warn(
            "not-distributed",
            f"Every rank fits {job.model} to all the data, so torchrun gains nothing. Ranks share the work only for a "
            "folder of Parquet files, with the options that streaming takes.",
        )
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
