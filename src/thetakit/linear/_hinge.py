"""The linear classifier with the multi-class hinge loss."""

import time
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError, ignoring, warn
from thetakit.core.progress import progress
from thetakit.core.seeds import generator, resolve_seed
from thetakit.core.state import FitSummary
from thetakit.core.targets import is_label_matrix, read_label_matrix
from thetakit.core.threads import serial_blas
from thetakit.data.split import Splitter
from thetakit.linear._hinge_descent import SOLVERS, hinge_descent
from thetakit.linear._hinge_loss import hinge_terms
from thetakit.linear._hinge_objective import HingeObjective
from thetakit.linear._logistic import LogisticRegression
from thetakit.linear._model import LinearModel
from thetakit.linear.encoding import one_hot
from thetakit.linear.inputs import (
    ClassWeight,
    Folds,
    read_classes,
    read_folds,
    read_targets,
    read_weights,
    weigh_classes,
)
from thetakit.metrics.statistics import fit_temperature

_FEWEST_TO_HOLD_OUT, _MOST_HELD_OUT = 100, 2000
_MOST_CHECKS = 50
_DENSE_UP_TO_CELLS = 20_000_000


class HingeClassifier(ClassifierMixin, LinearModel):
    """Minimises the weighted mean hinge loss + (alpha/2)‖w‖². X may also be a batch of images, and y an N×C 0/1 matrix.

    alpha: by default set from the data's variance and size, so that raw pixels work.
    scale: "standard" or "minmax" puts the penalty on columns so scaled, and None on X as it is. "auto" is None if alpha
        is given or the columns share a range, as pixels do, and otherwise "standard".
    per_pair: divide each sample's loss by its number of pairs of a true and a false class.
    solver: "auto", or plain descent: "gd" on the full batch, "sgd" on single samples, or "minibatch".
    learning_rate: the step on centred columns of mean variance 1. By default it is set from the data, and falls.
    validation_fraction: without `X_val`, this share calibrates the confidences, then joins the last third of training.
    time_budget: seconds after which no further epoch starts.
    calibrate: False holds nothing out and fits no temperature, for a caller that calibrates the confidences itself.
    """

    saved_attributes = (
        *LinearModel.saved_attributes,
        *("classes_", "multilabel_", "alpha_", "temperature_", "cut_", "best_epoch_"),
    )

    def __init__(
        self,
        alpha: float | None = None,
        *,
        margin: float = 1.0,
        scale: str | None = "auto",
        per_pair: bool = False,
        class_weight: ClassWeight = None,
        solver: str = "auto",
        learning_rate: float | None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        validation_fraction: float = 0.1,
        time_budget: float | None = None,
        calibrate: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.alpha = alpha
        self.margin = margin
        self.scale = scale
        self.per_pair = per_pair
        self.class_weight = class_weight
        self.solver = solver
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.epochs = epochs
        self.validation_fraction = validation_fraction
        self.time_budget = time_budget
        self.calibrate = calibrate
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        *,
        folds: Folds | None = None,
    ) -> Self:
        """Validation data picks the epoch and calibrates the confidences. Otherwise the last of `folds` does."""
        started = time.perf_counter()
        self._check_settings()
        seed, multilabel = resolve_seed(self.random_state), is_label_matrix(y)
        classes, targets, weights = self._read_targets(X, y, sample_weight, multilabel)
        X = self._learn_columns(X, weights)
        self.classes_, self.multilabel_ = classes, multilabel
        objective = HingeObjective(self._matrix(X), targets, weights, self.margin, self.per_pair)
        self.alpha_ = objective.penalise(self.alpha, self._units(objective), plain=self.solver != "auto")
        epochs, iterates = hinge_descent(
            objective,
            len(classes),
            self.solver,
            learning_rate=self.learning_rate,
            batch_size=self.batch_size,
            epochs=self.epochs,
            rng=generator(seed, "descent"),
        )
        # Where nothing calibrates, a lead of one margin counts as log odds of 2.
        self.temperature_, self.cut_ = self.margin / 2 if self.calibrate else 1.0, 0.0
        self.history_ = {"epoch": [], "train_loss": []}
        held = self._held_out(weights, epochs, seed, folds) if X_val is None and self.calibrate else np.array([], int)
        if X_val is not None:
            truth = self._read_validation_targets(X_val, y_val)
            validation_weights = read_weights(sample_weight_val, len(truth))
            self.history_ |= {"validation_loss": [], "validation_accuracy": []}
        objective.weigh(np.where(np.isin(np.arange(len(weights)), held), 0, weights))

        best, stride = (-np.inf, np.empty(0), np.empty(0)), -(-epochs // _MOST_CHECKS)
        with progress("Training hinge", epochs) as advance, serial_blas(), np.errstate(over="ignore", invalid="ignore"):
            for epoch, theta in enumerate(iterates, start=1):
                advance()
                late = self.time_budget is not None and time.perf_counter() - started > self.time_budget
                calibrates = len(held) and (late or epoch == 2 * epochs // 3)
                if (epochs - epoch) % stride and not (late or calibrates):
                    continue
                self._keep(objective.in_own_units(theta))
                self._record(epoch, objective.recent_loss())
                merit, scores = 0.0, np.empty(0)
                if calibrates:
                    self._calibrate(self._quiet_scores(getattr(X, "iloc", X)[held]), targets[held], weights[held])
                    objective.weigh(weights)
                    held = held[:0]
                if X_val is not None:
                    merit = self._validate(scores := self._quiet_scores(X_val), truth, validation_weights)
                if merit >= best[0]:
                    best, self.best_epoch_ = (merit, self.weights_, scores), epoch
                if late and epoch < epochs:
                    warn("time-budget", f"The time budget ended training after {epoch:,} of {epochs:,} epochs.")
                    break
        self.weights_ = best[1]
        if X_val is not None and self.calibrate:
            self._calibrate(best[2], truth, validation_weights)
        elif multilabel and not self.cut_:
            self._calibrate(self._quiet_scores(X), targets, weights)
        self._check_progress(objective)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class; with two classes, the lead of `classes_[1]`."""
        scores = self._scores(X).T
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 and not self.multilabel_ else scores - self.cut_

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated confidences. They sum to 1, unless a sample can have several labels."""
        logits = (self._scores(X).T - self.cut_) / self.temperature_
        return special.expit(logits) if self.multilabel_ else special.softmax(logits, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        scores = self._scores(X).T
        return (scores >= self.cut_).astype(int) if self.multilabel_ else self.classes_[scores.argmax(axis=1)]

    def fit_summary(self) -> FitSummary:
        # Under a weak penalty, stopping early was all that kept the model from learning its samples by heart.
        chosen = {"epochs": self.best_epoch_} if "validation_loss" in self.history_ else {}
        return FitSummary(self.history_, self.best_epoch_, refit_settings=chosen)

    def average_of(self, folds: list[Self]) -> Self:
        model = super().average_of(folds)
        model.temperature_, model.cut_ = np.mean([(fold.temperature_, fold.cut_) for fold in folds], axis=0).tolist()
        model.history_ = {}
        return model

    def _check_settings(self) -> None:
        check_number("alpha", self.alpha, at_least=0, optional=True)
        check_number("margin", self.margin, above=0)
        check_choice("calibrate", self.calibrate, (True, False))
        check_choice("scale", self.scale, ("auto", "standard", "minmax", None))
        check_choice("per_pair", self.per_pair, (True, False))
        check_choice("solver", self.solver, SOLVERS)
        check_number("learning_rate", self.learning_rate, above=0, optional=True)
        check_number("batch_size", self.batch_size, at_least=1, whole=True, optional=True)
        check_number("epochs", self.epochs, at_least=1, whole=True, optional=True)
        check_number("validation_fraction", self.validation_fraction, at_least=0, at_most=0.5)
        check_number("time_budget", self.time_budget, above=0, optional=True)
        if self.batch_size is not None and self.solver in ("gd", "sgd"):
            raise InputError(f"The solver {self.solver} fixes the batch size. Use solver=minibatch with batch_size.")

    def _read_targets(self, X: Any, y: Any, sample_weight: Any, multilabel: bool) -> tuple[np.ndarray, ...]:
        if multilabel:
            if self.class_weight is not None:
                raise InputError("class_weight needs one label a sample. Leave it out, or use per_pair.")
            targets = read_label_matrix(X, y)
            classes, weights = np.arange(targets.shape[1]), read_weights(sample_weight, len(targets))
        else:
            classes, targets = read_classes(read_targets(X, y, None))
            weights = weigh_classes(self.class_weight, classes, targets, read_weights(sample_weight, len(targets)))
            if weights is not None and np.count_nonzero(np.bincount(targets, weights)) < 2:
                raise InputError("Only one class has any weight; a classifier needs two or more.")
        return classes, targets, np.ones(len(targets)) if weights is None else weights

    def _read_validation_targets(self, X: Any, y: Any) -> np.ndarray:
        """Class numbers, with -1 for a class that training lacks."""
        if self.multilabel_:
            return read_label_matrix(X, y)
        return pd.Index(self.classes_).get_indexer(read_targets(X, y, None))

    def _matrix(self, X: Any) -> Any:
        if self.encoder_ is None:
            return X
        numbers, codes = self.encoder_.encode(X)
        if not len(codes):
            return np.ascontiguousarray(numbers.T)
        levels = one_hot(codes, [len(levels) for levels in self.encoder_.levels])
        if len(X) * self.encoder_.starts[-1] <= _DENSE_UP_TO_CELLS:
            return np.hstack([numbers.T, levels.toarray()])
        return sparse.hstack([sparse.csr_array(numbers.T), levels], format="csr")

    def _units(self, objective: HingeObjective) -> np.ndarray:
        """The size of each column by which the penalty goes. Levels and indicators of missing values stay 0 and 1."""
        scale, units = self.scale, np.ones(objective.width)
        if scale == "auto":
            scale = "standard" if self.alpha is None and (self.encoder_ or not objective.shares_a_unit()) else None
        if scale is not None:
            numbers = slice(len(self.encoder_.numeric) if self.encoder_ else None)
            sizes = np.sqrt(objective.variance) if scale == "standard" else _ranges(objective.X)
            units[numbers] = np.where(sizes > 0, sizes, 1)[numbers]
        return units

    def _held_out(self, weights: np.ndarray, epochs: int, seed: int, folds: Folds | None) -> np.ndarray:
        rows = np.flatnonzero(weights)
        if len(rows) < _FEWEST_TO_HOLD_OUT or epochs < 2:
            return rows[:0]
        if (given := read_folds(folds, len(weights), weights)) is not None:
            return rows[given[-1][1]] if given else rows[:0]
        fraction = min(self.validation_fraction, _MOST_HELD_OUT / len(rows))
        return Splitter.of_rows(len(weights), seed).hold_out(rows, fraction, "validation")[1]

    def _quiet_scores(self, X: Any) -> np.ndarray:
        with ignoring("missing-values", "unseen-level"):
            return self._scores(X).T

    def _record(self, epoch: int, loss: float) -> None:
        if not np.isfinite(self.weights_).all():
            raise InputError(f"Training diverged in epoch {epoch}. Lower learning_rate, or leave it at its default.")
        self.history_["epoch"].append(epoch)
        self.history_["train_loss"].append(loss)

    def _validate(self, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray | None) -> float:
        """Record the loss and accuracy; with several labels, the accuracy is that of the top label."""
        weights = np.ones(len(truth)) if weights is None else weights
        top, known = scores.argmax(axis=1), np.full(len(truth), True) if self.multilabel_ else truth >= 0
        accuracy = np.average(truth[np.arange(len(top)), top] if self.multilabel_ else top == truth, weights=weights)
        losses = hinge_terms(scores[known], truth[known], self.margin, self.per_pair)[0]
        loss = float(losses @ weights[known] / (weights[known].sum() or np.nan))
        self.history_["validation_loss"].append(loss)
        self.history_["validation_accuracy"].append(float(accuracy))
        return -loss if self.multilabel_ else float(accuracy)

    def _calibrate(self, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray | None) -> None:
        weights = np.ones(len(truth)) if weights is None else weights
        if not self.multilabel_:
            if weights[known := truth >= 0].any():
                self.temperature_ = fit_temperature(scores[known], truth[known], weights[known])
        elif truth.any() and not truth.all():
            # The loss only ranks a sample's labels. Platt's scaling finds the score at which one starts to apply.
            with ignoring("not-converged"):
                platt = LogisticRegression().fit(scores.reshape(-1, 1), truth.ravel(), weights.repeat(truth.shape[1]))
            slope = max(platt.coef_.item(), 1e-6)
            self.temperature_, self.cut_ = 1 / slope, -platt.intercept_.item() / slope

    def _check_progress(self, objective: HingeObjective) -> None:
        truth = objective.y[:: -(-len(objective.y) // _MOST_HELD_OUT)]
        untrained = hinge_terms(np.zeros((len(truth), len(self.classes_))), truth, self.margin, self.per_pair)[0].mean()
        loss = self.history_["train_loss"][-1]
        if self.learning_rate is not None and loss > 1.5 * untrained:
            raise InputError(
                f"Training diverged: the loss ended at {loss:.3g}, above the {untrained:.3g} of zero weights. "
                "Lower learning_rate, or leave it at its default."
            )


def _ranges(X: Any) -> np.ndarray:
    high, low = (end.toarray().ravel() if sparse.issparse(end) else end for end in (X.max(axis=0), X.min(axis=0)))
    return high.astype(float) - low
