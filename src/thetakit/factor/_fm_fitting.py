"""Fitting one factorisation machine to a sparse matrix."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.core.checks import check_choice, check_number
from thetakit.core.seeds import generator
from thetakit.factor._fm_descent import FACTOR_PENALTY, SQUARES, WEIGHT, WEIGHT_PENALTY, descend, scores
from thetakit.factor._hold_out import HoldOut, check_validation_fraction, random_hold_out
from thetakit.factor._rows import count_codes
from thetakit.factor._simd import padded
from thetakit.factor._stopping import MAX_EPOCHS, MAX_RANK, DescentResult, patience_for, run_descents


class Tuning(NamedTuple):
    factor_penalty: float
    occurrence_penalty: float
    learning_rate: float


# Tried side by side. The first suits most data, and serves where there is nothing to validate on.
_LOGISTIC_TUNINGS = (
    Tuning(6.0, 0.0, 0.3),
    # Long steps let rare levels learn before the common ones overfit.
    Tuning(3.0, 0.01, 1.4),
    # Ids with a long tail do better under a penalty that grows with their count.
    Tuning(0.0, 0.05, 0.7),
    # This leaves little but the linear part.
    Tuning(200.0, 0.0, 0.3),
)
_SQUARED_TUNINGS = (Tuning(2.0, 0.0, 0.3), Tuning(10.0, 0.0, 0.3), Tuning(200.0, 0.0, 0.3))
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
    tuning: Tuning
    outcome: DescentResult

    @property
    def refit_settings(self) -> dict[str, float]:
        return {**self.tuning._asdict(), "epochs": self.outcome.best_epoch, "early_stopping": False}


class MachineSettings:
    """The settings that every factorisation machine has, and the fit that they steer."""

    def __init__(
        self,
        rank: int = 8,
        *,
        weight_penalty: float = 2.0,
        factor_penalty: float | None = None,
        occurrence_penalty: float | None = None,
        learning_rate: float | None = None,
        epochs: int = 100,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        random_state: int | None = 0,
    ) -> None:
        self.rank = rank
        self.weight_penalty = weight_penalty
        self.factor_penalty = factor_penalty
        self.occurrence_penalty = occurrence_penalty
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
        check_number("occurrence_penalty", self.occurrence_penalty, at_least=0, optional=True)
        check_number("learning_rate", self.learning_rate, above=0, optional=True)
        check_choice("early_stopping setting", self.early_stopping, (True, False))
        check_validation_fraction(self.validation_fraction)

    def _tunings(self, logistic: bool) -> list[Tuning]:
        """The usual ones, with each setting that was given in its place."""
        usual = _LOGISTIC_TUNINGS if logistic else _SQUARED_TUNINGS
        values = (self.factor_penalty, self.occurrence_penalty, self.learning_rate)
        given = {name: float(value) for name, value in zip(Tuning._fields, values, strict=True) if value is not None}
        tried = usual if self.factor_penalty is None else usual[:1]
        return list(dict.fromkeys(tuning._replace(**given) for tuning in tried))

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
        tunings = self._tunings(logistic)
        patience = patience_for(train.matrix.nnz) if self.early_stopping else None

        def run(start: _Descent, tunings: Sequence[Tuning], epochs: int) -> list[DescentResult]:
            descents = [(partial(start.epochs, self.weight_penalty, it), it.learning_rate) for it in tunings]
            return run_descents(descents, epochs, patience, start.loss)

        start = _Descent(part, validation, logistic, self.rank, seed)
        outcomes = run(start, tunings[:1] if validation is None else tunings, self.epochs)
        best = int(np.argmin([outcome.loss for outcome in outcomes]))
        final = outcome = outcomes[best]
        outcome.warn_of_trouble(self.learning_rate or outcome.rate, self.epochs)
        tuning = tunings[best]._replace(learning_rate=outcome.rate)
        if hold_out is not None:
            (final,) = run(_Descent(train, None, logistic, self.rank, seed), [tuning], outcome.best_epoch)
        intercept, scalars, factors = (array.astype(float) for array in final.parameters)
        return Machine(intercept[WEIGHT], scalars[:, WEIGHT], factors[:, : self.rank], tuning, outcome)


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
        self, weight_penalty: float, tuning: Tuning, rate: float
    ) -> Iterator[tuple[float, float | None, list[np.ndarray]]]:
        """Yields a running average of the epochs' parameters, which is less noisy than the last."""
        live = [array.copy() for array in self.start]
        live[1][:, [WEIGHT_PENALTY, FACTOR_PENALTY]] *= weight_penalty, tuning.factor_penalty
        live[1][:, FACTOR_PENALTY] += tuning.occurrence_penalty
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
