"""Classifying recordings with random convolutions and a linear head."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, listing
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import FitSummary, Stateful, Tree
from thetakit.core.threads import serial_blas, thread_budget
from thetakit.data.sequences import Channels, Sequences, as_labels, as_sequences, is_text
from thetakit.data.split import Fold, Splitter
from thetakit.linear.convolutions import Convolutions
from thetakit.linear.ridge import fit_ridge
from thetakit.metrics.statistics import fit_temperature

_FOLDS = 5
# The head's cost is cubic in the recordings or in the features, whichever are fewer. Past the first limit one fold
# says enough, and past the second fewer kernels are drawn.
_MOST_FOR_ALL_FOLDS, _MOST_FOR_ALL_KERNELS = 500, 5000
_USUAL_KERNELS, _FEW_KERNELS, _FEWEST_KERNELS, _MAX_KERNELS = 1000, 500, 20, 20_000
# Penalties, for each feature of unit variance.
_PENALTIES = np.logspace(-4, 1, 11)
# A feature that hardly varies is not blown up to the size of the others.
_LEAST_SPREAD = 0.01
_TIMED_RECORDINGS, _BUDGET_SHARE_OF_FEATURES = 16, 0.5
_PREDICTION_BATCH = 2048


class RocketClassifier(ClassifierMixin, Stateful, BaseEstimator):
    """Random convolutions turn each recording into features, and ridge regression tells the classes apart.

    X is a list of arrays (steps, channels) of any lengths, or an array (sequences, steps, channels) or
    (sequences, steps). NaN is a missing value, or padding at a sequence's end.

    kernels: how many convolutions, each of which gives eight features; by default 1,000, or 500 past 5,000 recordings.
    alpha: the penalty on the squared weights of the standardised features; by default chosen by cross-validation.
    time_budget: seconds for `fit`, kept by drawing fewer kernels. `kernels_` gives the same model without a clock.
    """

    saved_attributes = ("classes_", "weights_", "intercept_", "alpha_", "temperature_", "kernels_")

    def __init__(
        self,
        kernels: int | None = None,
        *,
        alpha: float | None = None,
        time_budget: float | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.kernels = kernels
        self.alpha = alpha
        self.time_budget = time_budget
        self.random_state = random_state

    def fit(self, X: Sequences, y: ArrayLike, *, folds: Sequence[Fold] | None = None) -> Self:
        """`folds` are pairs of training and held-out positions, which choose the penalty and the temperature."""
        check_number("kernels", self.kernels, at_least=1, at_most=_MAX_KERNELS, whole=True, optional=True)
        check_number("alpha", self.alpha, above=0, optional=True)
        check_number("time_budget", self.time_budget, above=0, optional=True)
        seed, sequences = resolve_seed(self.random_state), as_sequences(X)
        if is_text(sequences):
            raise InputError("rocket reads recordings of numbers, and these are texts. Choose another --model.")
        self.classes_, codes = np.unique(as_labels(y, len(sequences)), return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y has only one class, {listing(self.classes_)}. Add sequences of another.")
        if folds is None:
            folds = Splitter.of_rows(len(codes), seed, strata=codes).tuning_folds(np.arange(len(codes)), _FOLDS) or ()
        self.channels_ = Channels.fit(sequences)
        recordings = self.channels_.encode(sequences)
        with thread_budget():
            self.convolutions_ = self._convolutions(recordings, seed)
            self.kernels_ = len(self.convolutions_)
            features = self.convolutions_.features(recordings)
            if len(codes) > _MOST_FOR_ALL_FOLDS:
                self._fit_head(features, codes, folds[-1:])
            else:
                # The folds run side by side.
                with serial_blas():
                    self._fit_head(features, codes, folds)
        return self

    def decision_function(self, X: Sequences) -> np.ndarray:
        """Sequences × classes; for two classes, the second one's lead."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Sequences) -> np.ndarray:
        return softmax(self._scores(X) / self.temperature_, axis=1)

    def predict(self, X: Sequences) -> np.ndarray:
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def _convolutions(self, recordings: list[np.ndarray], seed: int) -> Convolutions:
        count = self.kernels or (_USUAL_KERNELS if len(recordings) <= _MOST_FOR_ALL_KERNELS else _FEW_KERNELS)
        convolutions = Convolutions.drawn(recordings, count, seed)
        if self.time_budget is None:
            return convolutions
        # The first call compiles, which says nothing of the pace.
        convolutions.first(1).features(recordings[:1])
        timed, started = recordings[:: -(-len(recordings) // _TIMED_RECORDINGS)], time.perf_counter()
        convolutions.features(timed)
        seconds = (time.perf_counter() - started) * len(recordings) / len(timed)
        affordable = int(count * _BUDGET_SHARE_OF_FEATURES * self.time_budget / seconds)
        return convolutions.first(max(affordable, _FEWEST_KERNELS))

    def _fit_head(self, features: np.ndarray, codes: np.ndarray, folds: Sequence[Fold]) -> None:
        spread = features.std(axis=0).clip(_LEAST_SPREAD)
        features /= spread
        alphas = _PENALTIES * features.shape[1] if self.alpha is None else np.array([self.alpha], float)
        ridge = fit_ridge(features, np.eye(len(self.classes_))[codes], alphas, folds)
        self.weights_, self.intercept_, self.alpha_ = (ridge.weights / spread[:, None]).T, ridge.intercept, ridge.alpha
        held = ~np.isnan(ridge.out_of_fold[:, 0])
        self.temperature_ = fit_temperature(ridge.out_of_fold[held], codes[held]) if held.any() else 1.0
        self.out_of_fold_ = softmax(ridge.out_of_fold / self.temperature_, axis=1)

    def _scores(self, X: Sequences) -> np.ndarray:
        check_is_fitted(self)
        recordings = self.channels_.encode(as_sequences(X))
        batches = (recordings[at : at + _PREDICTION_BATCH] for at in range(0, len(recordings), _PREDICTION_BATCH))
        with thread_budget(), serial_blas():
            products = [self.convolutions_.features(batch) @ self.weights_.T for batch in batches]
        return np.concatenate(products).astype(np.float64) + self.intercept_

    def fit_summary(self) -> FitSummary:
        return FitSummary(repeat={} if self.time_budget is None else {"kernels": self.kernels_})

    def saved_state(self) -> Tree:
        return super().saved_state() | {
            "channels_": self.channels_.state(),
            "convolutions_": asdict(self.convolutions_),
        }

    def restore_state(self, state: Tree) -> None:
        super().restore_state(state)
        self.channels_, self.convolutions_ = Channels(**state["channels_"]), Convolutions(**state["convolutions_"])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags
