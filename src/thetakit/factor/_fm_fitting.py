"""Fitting one factorisation machine to a sparse matrix."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from thetakit.core.checks import check_choice, check_number
from thetakit.core.seeds import generator
from thetakit.core.state import FitSummary
from thetakit.factor._fm_descent import FACTOR_PENALTY, SQUARES, WEIGHT, WEIGHT_PENALTY, descend, scores
from thetakit.factor._hold_out import HoldOut, check_validation_fraction, random_hold_out
from thetakit.factor._rows import count_codes
from thetakit.factor._simd import padded
from thetakit.factor._stopping import MAX_EPOCHS, MAX_RANK, Outcome, patience_for, run_descents

# Tried side by side: light ones for data whose pairs matter, and one that leaves little but the linear part.
_LOGISTIC_PENALTIES, _SQUARED_PENALTIES = (6.0, 200.0), (2.0, 10.0, 200.0)
# From a small start the factors that the data need grow first, and spare ones stay near zero.
_START_DEVIATION = 0.015
_WEIGHT_RATE_SHARE = 0.6
_WEIGHT_START_SQUARES, _FACTOR_START_SQUARES = 0.1, 2.0


class Samples(NamedTuple):
    """Some rows of a float32 CSR matrix, and the targets of all its rows."""

    matrix: sparse.csr_array
    targets: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array, targets: np.ndarray) -> "Samples":
        return cls(matrix, targets.astype(np.float32), np.arange(len(targets)))

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In one set of types, so that the kernels compile once."""
        matrix = self.matrix
        return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data


class Machine(NamedTuple):
    intercept: float
    weights: np.ndarray
    factors: np.ndarray
    factor_penalty: float
    outcome: Outcome


class MachineSettings:
    """The settings that every factorisation machine has, and the fit that they steer."""

    def __init__(
        self,
        rank: int = 8,
        *,
        weight_penalty: float = 2.0,
        factor_penalty: float | None = None,
        learning_rate: float = 0.3,
        epochs: int = 100,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        random_state: int | None = 0,
    ) -> None:
        self.rank = rank
        self.weight_penalty = weight_penalty
        self.factor_penalty = factor_penalty
        self.learning_rate = learning_rate
        self.epochs = epochs
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def _check_settings(self) -> None:
        check_number("rank", self.rank, at_least=1, at_most=MAX_RANK, whole=True)
        check_number("epochs", self.epochs, at_least=1, at_most=MAX_EPOCHS, whole=True)
        check_number("weight_penalty", self.weight_penalty, at_least=0)
        check_number("factor_penalty", self.factor_penalty, at_least=0, optional=True)
        check_number("learning_rate", self.learning_rate, above=0)
        check_choice("early_stopping setting", self.early_stopping, (True, False))
        check_validation_fraction(self.validation_fraction)

    def _summary(self, history: dict[str, list[float]], best_epochs: ArrayLike, penalties: ArrayLike) -> FitSummary:
        """Where there is a machine a class, a refit gives them all the middle epoch and penalty."""
        epochs, penalty = (np.quantile(np.asarray(values), 0.5, method="higher") for values in (best_epochs, penalties))
        chosen = {"epochs": int(epochs), "factor_penalty": float(penalty), "early_stopping": False}
        return FitSummary(history, int(np.ravel(best_epochs)[0]), refit_settings=chosen)

    def _fit_machine(
        self, train: Samples, validation: Samples | None, hold_out: HoldOut | None, logistic: bool, seed: int
    ) -> Machine:
        """Without `validation`, held-out rows pick the epoch and the penalty, and all rows are then fitted."""
        if validation is not None or not (self.early_stopping or self.factor_penalty is None):
            hold_out = None
        elif hold_out is None:
            hold_out = random_hold_out(len(train.rows), self.validation_fraction, seed)
        part = train
        if hold_out is not None:
            part, validation = (train._replace(rows=np.flatnonzero(mask)) for mask in hold_out)
        usual = _LOGISTIC_PENALTIES if logistic else _SQUARED_PENALTIES
        penalties = usual if self.factor_penalty is None else (self.factor_penalty,)
        patience = patience_for(train.matrix.nnz) if self.early_stopping else None

        def run(start: _Descent, penalties: Sequence[float], rate: float, epochs: int) -> list[Outcome]:
            descents = [partial(start.epochs, (self.weight_penalty, penalty)) for penalty in penalties]
            return run_descents(descents, rate, epochs, patience, start.loss)

        start = _Descent(part, validation, logistic, self.rank, seed)
        outcomes = run(start, penalties if validation else penalties[:1], self.learning_rate, self.epochs)
        best = int(np.argmin([outcome.loss for outcome in outcomes]))
        final = outcome = outcomes[best]
        outcome.warn_of_trouble(self.learning_rate, self.epochs)
        if hold_out is not None:
            start = _Descent(train, None, logistic, self.rank, seed)
            (final,) = run(start, [penalties[best]], outcome.rate, outcome.best_epoch)
        intercept, scalars, factors = (array.astype(float) for array in final.parameters)
        return Machine(intercept[WEIGHT], scalars[:, WEIGHT], factors[:, : self.rank], penalties[best], outcome)


class _Descent:
    """What descents on the same rows share, whatever their penalties."""

    def __init__(self, train: Samples, validation: Samples | None, logistic: bool, rank: int, seed: int) -> None:
        self.train, self.validation, self.logistic, self.seed = train, validation, logistic, seed
        matrix, targets = train.matrix, train.targets[train.rows]
        # Every feature of a row moves its score, so longer rows need shorter steps and a smaller start.
        self.row_length = max(1.0, float(np.linalg.norm(matrix.data)) / matrix.shape[0] ** 0.5)
        level = targets.mean(dtype=float)
        if logistic:
            # Half a row of each class keeps the log-odds finite.
            positives = targets.sum(dtype=float)
            level = np.log((positives + 0.5) / (len(targets) - positives + 0.5))
        intercept = np.array([level, 1], np.float32)
        counts = count_codes(train.arrays[1], matrix.shape[1])
        scalars = np.zeros((len(counts), 4), np.float32)
        scalars[:, SQUARES] = _WEIGHT_START_SQUARES
        scalars[:, [WEIGHT_PENALTY, FACTOR_PENALTY]] = 1 / np.maximum(counts, 1)[:, None]
        factors = padded(len(counts), rank)
        # In order of first appearance, so that renaming levels changes nothing.
        used = pd.unique(matrix.indices)
        draws = generator(seed, "start").standard_normal((len(used), rank), np.float32)
        factors[used, :rank] = draws * (_START_DEVIATION / self.row_length)
        self.start = [intercept, scalars, factors]
        self.loss = self._loss(train, self.start)

    def epochs(
        self, penalties: tuple[float, float], rate: float
    ) -> Iterator[tuple[float, float | None, list[np.ndarray]]]:
        """Yields a running average of the epochs' parameters, which is less noisy than the last."""
        live = [array.copy() for array in self.start]
        live[1][:, [WEIGHT_PENALTY, FACTOR_PENALTY]] *= penalties
        average = [np.zeros_like(array) for array in live]
        squares = np.full_like(live[-1], _FACTOR_START_SQUARES)
        rates = np.array([_WEIGHT_RATE_SHARE * rate, rate], np.float32) / np.float32(self.row_length)
        random, share = generator(self.seed, "order"), 1.0
        while True:
            order = random.permutation(self.train.rows)
            loss = descend(*self.train.arrays, self.train.targets, order, self.logistic, rates, *live, squares)
            for mean, array in zip(average, live, strict=True):
                mean += array
                mean *= share
            share = 0.5
            held_loss = None if self.validation is None else self._loss(self.validation, average)
            yield loss / len(order), held_loss, average

    def _loss(self, samples: Samples, parameters: list[np.ndarray]) -> float:
        found = parameters[0][WEIGHT] + scores(*samples.arrays, samples.rows, *parameters[1:])
        targets = samples.targets[samples.rows]
        return float(np.mean(np.logaddexp(0, found) - targets * found if self.logistic else (found - targets) ** 2))
