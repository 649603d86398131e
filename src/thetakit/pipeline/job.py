"""What a kind of data hands to the shared steps, and what it gets back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol

import numpy as np

from thetakit.core.state import Estimator
from thetakit.data.dataset import Dataset, Rows
from thetakit.data.split import DEFAULT_TEST_FRACTION, Split
from thetakit.evaluation.evaluator import Evaluator
from thetakit.evaluation.models import Model, Settings, Task
from thetakit.evaluation.predictions import HeldOut
from thetakit.pipeline.fitting import Candidate, Fitter
from thetakit.pipeline.selection import Selector
from thetakit.runs.record import Artefacts, Details, SavedRun

__all__ = ["Candidate", "Job", "Plan", "Stream", "Trained"]


class Stream(Protocol):
    """Training rows that do not fit in memory."""

    rows: int
    # Of all their groups, as `keys_of_groups` gives them.
    group_keys: np.ndarray

    def fit(self, estimator: Estimator) -> Estimator: ...


@dataclass(frozen=True, eq=False)
class Plan(Generic[Details, Artefacts]):
    """How to train, as decided without a look at the test set."""

    # Of several, the simplest comes first. A later one is taken only if validation shows a gain.
    candidates: Sequence[Candidate]
    evaluator: Evaluator
    # All that predicting needs beside the estimator: if a later step fails, the model is saved with these.
    details: Details
    artefacts: Artefacts
    # The inputs of all samples as the models take them, where those of the job's dataset are not yet so.
    inputs: Rows | None = None
    # Enters further candidates once those above have been scored, as their errors suggest and the time allows.
    challenge: Callable[[Selector], None] | None = None
    # Compare the candidates by their own out-of-fold predictions, with no validation set and no second fit.
    own_folds: bool = False
    # Whether those predictions played no part in a model's own choices, and so give a fair score beside the test's.
    nested_folds: bool = False
    # In place of the usual share, where --validation-fraction is not given.
    validation_fraction: float | None = None
    # Whether to fit again on training and validation data together, even without --final refit.
    refit: bool = False
    # Choose among the candidates on this many folds, where one validation set would be too small to tell.
    folds: int | None = None
    # What is left of --time-budget, where planning has used some of it.
    time_budget: float | None = None
    # Time that went into the model before its fit, as for embedding pictures. It counts as training.
    seconds_spent: float = 0.0
    # Settings that the run records in place of the estimator's own, which are no JSON values.
    recorded_settings: Settings = field(default_factory=dict)
    # False where the estimator is the person's own, and cannot be saved.
    saves_model: bool = True


@dataclass(frozen=True, eq=False)
class Trained(Generic[Details, Artefacts]):
    """A run that has been fitted, and by the time of `Job.finish` scored."""

    run: SavedRun[Details, Artefacts]
    # The one that is scored, and the one that the run saves. They differ once a job has refitted on all samples.
    model: Model
    saved_model: Model
    # With the inputs that the model takes.
    dataset: Dataset
    split: Split
    # The rows that the scored model was fitted to.
    learnt: np.ndarray
    # The row that each of the run's out-of-fold predictions is for, where there is one a sample.
    out_of_fold_rows: np.ndarray | None


@dataclass(eq=False, kw_only=True)
class Job(ABC, Generic[Details, Artefacts]):
    """One training. A kind's subclass is made once its files are read, and holds whatever its later steps need."""

    task: Task
    # Every sample; those from --test are marked in `parts`.
    dataset: Dataset
    # One number a sample, equal for copies of one another and for pictures of one thing.
    copies: np.ndarray | None = None
    # The training rows, where `dataset` holds only a sample of them beside its test rows.
    stream: Stream | None = None
    # Where --test-fraction is not given, and the data has no test set of its own.
    test_fraction: float = DEFAULT_TEST_FRACTION
    # Whether the kind has marked the test samples itself, if there are any, by --test-fraction.
    test_is_drawn: bool = False
    # uint64, equal for samples that `evaluate` should take for copies. By default, digests of the plan's inputs.
    digests: np.ndarray | None = None
    # Whether to fit a quick model to folds too, for prediction intervals and for thresholds that are asked for later.
    keeps_out_of_fold: bool = True
    # Otherwise `fit_companions` may leave held-out predictions here, if it fits such a model for its own ends.
    held_by_companion: HeldOut | None = None
    # Whether the saved model is `refitted_on_all`, and not the one that was scored.
    refits_on_all: bool = False

    @abstractmethod
    def plan(self, split: Split) -> Plan[Details, Artefacts]:
        """Only the test set has been set aside so far. Look at no rows but `split.development`."""

    def narrowed(self, plan: Plan[Details, Artefacts], winner: Candidate) -> Plan[Details, Artefacts]:
        """The plan with the winner alone, and with whatever details, evaluator or reason depend on which won."""
        return replace(plan, candidates=[winner])

    def fit_companions(self, trained: Trained[Details, Artefacts], evaluator: Evaluator) -> tuple[Artefacts, Evaluator]:
        """Fit whatever goes beside the chosen model, before scoring. Gives the artefacts and the evaluator to use."""
        return trained.run.artefacts, evaluator

    def dates(self) -> tuple[str, np.ndarray] | None:
        """The column that says when each sample came about, and its days since 1970, for a score on the latest."""
        return None

    def finish(self, trained: Trained[Details, Artefacts]) -> tuple[Details, Artefacts]:
        """The plan's details and artefacts, with what the report shows added."""
        return trained.run.record.details, trained.run.artefacts

    def refitted_on_all(self, trained: Trained[Details, Artefacts]) -> Estimator:
        """A new estimator like the scored one, which has learnt from the test samples too."""
        rows = np.union1d(trained.split.development, trained.split.test)
        return Fitter(trained.dataset, trained.split.splitter).refitted(trained.model.estimator, rows)
