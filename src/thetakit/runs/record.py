"""All that a run says. The names of these fields are the run format, which docs/runs.md describes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from thetakit.core.state import FitSummary, Tree
from thetakit.core.wording import metric_title, metric_value, settings_text
from thetakit.data.dataset import Grouping, LabelType
from thetakit.evaluation.decision import Decision, ThresholdRule
from thetakit.evaluation.models import Settings, Task
from thetakit.evaluation.predictions import HeldOut
from thetakit.evaluation.scores import Estimate, Scores

# The two dataclasses that a kind of data supplies: one that goes into run.json, and one that may hold arrays.
Details = TypeVar("Details")
Artefacts = TypeVar("Artefacts")

SIDE_NAMES = ("train", "validation", "test", "left out")


@dataclass(frozen=True)
class RowCounts:
    train: int
    validation: int
    test: int
    # Copies of held-out samples, and samples of held-out groups.
    left_out: int = 0

    def named(self) -> dict[str, int]:
        counts = {"train": self.train, "validation": self.validation, "test": self.test}
        return {**counts, "left_out": self.left_out} if self.left_out else counts

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in self.named().items())


@dataclass(frozen=True)
class Options:
    """The shared options as they were given. Each is named after its flag, except that `settings` is `--set`."""

    model: str = "auto"
    test_fraction: float | None = None
    validation_fraction: float | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    search: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    cv: int | None = None
    repeats: int = 1
    final: Literal["refit", "average"] | None = None
    threshold: str | float | None = None
    time_budget: float | None = None
    seed: int = 0
    threads: int | None = None
    device: str = "auto"

    @property
    def threshold_rule(self) -> ThresholdRule | None:
        return None if self.threshold is None else ThresholdRule.parse(self.threshold)


@dataclass(frozen=True)
class Trial:
    """One model with one choice of settings, scored on each fold or on the validation set."""

    model: str
    settings: Settings
    scores: Sequence[float]
    mean: float
    # What tells it from other candidates of the same model.
    label: str | None = None
    # The number of samples, where it was tried on only some.
    sample: int | None = None
    # How many held-out predictions it was scored on.
    scored: int | None = None


@dataclass(frozen=True)
class Selection:
    metric: str
    trials: Sequence[Trial]
    # The winner's position, and its score. That is a little too good, since it won on it.
    best: int
    score: Estimate
    cross_validated: bool
    # How the final model was made from the winner. None keeps the one that was validated.
    final: Literal["refit", "average"] | None
    # Trials on a sample, which decided what else was tried. They can be compared only with one another.
    screened: Sequence[Trial] = ()
    # Whether the scores are of each model's own tuning folds, and so of neither --cv nor a validation set.
    own_folds: bool = False
    # The winner's model with its default settings, where --search left those out.
    default: Trial | None = None

    @property
    def ties(self) -> list[int]:
        """The positions of the trials that scored just as the winner did, with its own; or none."""
        best = self.trials[self.best].mean
        positions = [position for position, trial in enumerate(self.trials) if math.isclose(trial.mean, best)]
        return positions if len(positions) > 1 else []

    def verdict(self) -> str:
        """The winner's score, and what it won against."""
        where = "cross-validation" if self.cross_validated or self.own_folds else "validation"
        line = f"{metric_title(self.metric)} in {where}: {metric_value(self.metric, self.score.value)}"
        if self.score.low is not None:
            line += f" ({self.score.interval_text(self.metric)})"
        settings = settings_text(self.trials[self.best].settings)
        if self.ties:
            return f"{line}. {len(self.ties)} trials tie, and the first is taken{f': {settings}' if settings else ''}."
        if len(self.trials) == 1:
            return f"{line}."
        won = f"best with {settings}" if settings else f"chosen among {len(self.trials)} candidates"
        return f"{line}, {won}. Being chosen flatters a score a little."


@dataclass(frozen=True)
class CrossValidated:
    """The headline metric on the training samples, each predicted by a model that it neither trained nor chose."""

    metric: str
    score: Estimate
    samples: int

    def __str__(self) -> str:
        interval = "" if self.score.low is None else f" ({self.score.interval_text(self.metric)})"
        value = metric_value(self.metric, self.score.value)
        return (
            f"{metric_title(self.metric)} in cross-validation on {self.samples:,} training samples: {value}{interval}."
        )


@dataclass(frozen=True)
class LatestScores:
    """On the latest rows by a date `column`, of a model that learnt from the earlier ones."""

    column: str
    since: str
    rows: int
    metrics: Mapping[str, Estimate]

    def beside(self, scores: Scores) -> str:
        """In words, beside those of the test set."""
        names = dict.fromkeys(name for name in (scores.headline, "rmse") if name in self.metrics)
        figures = " and ".join(
            f"{metric_title(name)} {metric_value(name, self.metrics[name].value)} "
            f"(against {metric_value(name, scores.metrics[name].value)})"
            for name in names
        )
        return (
            f"On the latest {self.rows:,} rows, from {self.since} on, a model of the earlier rows has {figures}. "
            f"If you will predict later dates, that is the better guide: train with --time {self.column}."
        )


@dataclass(frozen=True)
class RecordedWarning:
    code: str
    message: str
    details: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_json(cls, warning: Mapping[str, Any]) -> "RecordedWarning":
        details = {name: value for name, value in warning.items() if name not in ("code", "message")}
        return cls(warning["code"], warning["message"], details)

    def as_json(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message, **self.details}


@dataclass(frozen=True)
class Provenance:
    data_name: str | None = None
    # Of all inputs and targets, in order.
    fingerprint: str | None = None
    created: str | None = None
    threads: int = 1
    ranks: int = 1
    versions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RunRecord(Generic[Details]):
    kind: str
    task: Task
    model: str
    # The estimator's own settings, as it was fitted.
    settings: Mapping[str, Any]
    options: Options
    rows: RowCounts
    fit_seconds: float
    fit: FitSummary
    decision: Decision
    details: Details
    provenance: Provenance
    # Why `auto` took this model.
    reason: str | None = None
    label_type: LabelType = "text"
    # How the samples of one individual were told, if there were such groups.
    grouping: Grouping | None = None
    # The classes from lowest to highest, where they are grades.
    class_order: Sequence[str] | None = None
    selection: Selection | None = None
    # None without a test set.
    scores: Scores | None = None
    # It rests on more samples than the test score, and so is the steadier figure for a small set.
    cross_validated: CrossValidated | None = None
    # Where the samples have dates, and were not split by them.
    latest: LatestScores | None = None
    # Whether the saved model was fitted again, on the test samples too, after `scores` were taken.
    refitted_on_all: bool = False
    # False for an estimator of the person's own, of which the run holds only the predictions.
    holds_model: bool = True
    warnings: Sequence[RecordedWarning] = ()


@dataclass(frozen=True, eq=False)
class Samples:
    """What a run keeps of single samples."""

    test: HeldOut | None = None
    # Calibrated predictions for the validation set, or for each sample by the fold that held it out.
    out_of_fold: HeldOut | None = None
    # Every sample's id, and its side as a position in SIDE_NAMES.
    ids: np.ndarray | None = None
    sides: np.ndarray | None = None
    # Digests of the inputs that the model learnt from, by which `evaluate` knows them again.
    training_digests: np.ndarray | None = None
    # The same for the names of their groups.
    training_groups: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class SavedRun(Generic[Details, Artefacts]):
    """What a run folder holds."""

    record: RunRecord[Details]
    # The estimator's.
    state: Tree
    samples: Samples
    artefacts: Artefacts


# Of whatever kind, for code that looks only at what all runs have.
AnyRecord = RunRecord[Any]
AnyRun = SavedRun[Any, Any]
