"""True and false positives and negatives, and their ratios."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError, unknown_name
from thetakit.core.seeds import generator
from thetakit.metrics import _checks
from thetakit.metrics._labels import ABSENT, Label, conventional_positive, encode, positive_code
from thetakit.metrics._sampling import MOST_BUNDLES, Sampling, poisson_draws
from thetakit.metrics._statistic import Share, Statistic, averaged, ratio, undefined_for, wilson

_AVERAGES = ("auto", "binary", "macro", "micro", "weighted", None)
# Each ratio is one outcome over a mix of (TP, FN, FP, TN), and is undefined when that mix is empty.
_RATIOS = {
    "precision": (0, (1, 0, 1, 0), "no sample was predicted as such"),
    "recall": (0, (1, 1, 0, 0), "no sample truly is such"),
    "false_positive_rate": (2, (0, 0, 1, 1), "no sample is anything else"),
}
# The jackknife leaves out each group in turn, or each of this many bundles of groups.
_MOST_LEFT_OUT = 500
_NEVER_SEEN = "it is neither true of any sample nor predicted for one"


@dataclass
class Outcomes:
    """True and predicted classes: a code a sample, or an N×C boolean matrix."""

    classes: list[Label]
    truth: np.ndarray
    predicted: np.ndarray
    weights: np.ndarray | None
    _replicates: dict[Sampling, np.ndarray] = field(default_factory=dict)
    _by_group: dict[Sampling, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls, y: ArrayLike, prediction: ArrayLike, labels: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> "Outcomes":
        truth, predicted = _checks.paired(y, prediction, "prediction")
        _checks.same_shape(truth, predicted, "prediction")
        weights = _checks.weights(sample_weight, len(truth))
        if truth.ndim == 2:
            classes: list[Label] = np.asarray(range(truth.shape[1]) if labels is None else labels).tolist()
            if len(classes) != truth.shape[1]:
                raise InputError(f"labels names {len(classes)} classes, but y has {truth.shape[1]} columns.")
            return cls(classes, _checks.indicators(truth, "y"), _checks.indicators(predicted, "prediction"), weights)
        if predicted.dtype.kind == "f" and labels is None:
            strays = np.setdiff1d(predicted[predicted % 1 > 0], truth if truth.dtype.kind == "f" else [])
            if len(strays):
                raise InputError(f"prediction holds {strays[0]:g}, a score and not a label. Apply a threshold first.")
        classes, (truth, predicted) = encode(labels, y=truth, prediction=predicted)
        return cls(classes, truth, predicted, weights)

    def accuracy(self) -> Share:
        right = self.truth == self.predicted
        return Share("accuracy", right if right.ndim == 1 else right.all(axis=1), self.weights)

    def confusion(self) -> np.ndarray:
        size = len(self.classes)
        return np.bincount(self.truth * size + self.predicted, self.weights, size * size).reshape(size, size)

    def counts(self, power: int = 1) -> np.ndarray:
        """TP, FN, FP and TN of each class against the rest, 4×C, with the weights raised to `power`."""
        return self._grouped(np.zeros(len(self.truth), np.intp), power)[:, 0]

    def resampled_counts(self, sampling: Sampling) -> np.ndarray:
        """The counts of each bootstrap replicate, 4×R×C."""
        if sampling not in self._replicates:
            affordable = 500_000 // len(self.classes)
            group = sampling.bundles(len(self.truth), min(MOST_BUNDLES, max(100, affordable)))
            draws = poisson_draws(generator(sampling.seed, "bootstrap"), sampling.count(affordable), group.max() + 1)
            self._replicates[sampling] = draws.astype(np.float64) @ self._grouped(group, 1)
        return self._replicates[sampling]

    def group_counts(self, sampling: Sampling) -> np.ndarray:
        """The counts within each group, 4×G×C."""
        if sampling not in self._by_group:
            self._by_group[sampling] = self._grouped(sampling.bundles(len(self.truth), _MOST_LEFT_OUT), 1)
        return self._by_group[sampling]

    def _grouped(self, group: np.ndarray, power: int) -> np.ndarray:
        groups, size = group.max() + 1, len(self.classes)
        weights = np.ones(len(group)) if self.weights is None else self.weights**power

        def tally(mask: np.ndarray, codes: np.ndarray) -> np.ndarray:
            rows, *columns = np.nonzero(mask)
            cells = group[rows] * size + (columns[0] if columns else codes[rows])
            return np.bincount(cells, weights[rows], groups * size).reshape(groups, size)

        truth, predicted = self.truth, self.predicted
        if truth.ndim == 1:
            masks = (truth == predicted, truth != predicted, truth != predicted)
        else:
            masks = (truth & predicted, truth & ~predicted, ~truth & predicted)
        tp, fn, fp = map(tally, masks, (truth, truth, predicted))
        total = np.bincount(group, weights)[:, None]
        tn = total - tp - fn - fp
        return np.stack([tp, fn, fp, np.where(tn > 1e-13 * total, tn, 0)])


class CountRatio(Statistic):
    """Precision, recall, the false positive rate or an F score."""

    def __init__(
        self, name: str, outcomes: Outcomes, average: str | None = "auto", positive: object = None, beta: float = 1.0
    ) -> None:
        if not 0 <= beta < math.inf:
            raise InputError(f"beta must be a finite number from 0 up, not {beta!r}.")
        recall_part = beta**2 / (1 + beta**2)
        self.outcome, mix, why = _RATIOS.get(name, (0, (1, recall_part, 1 - recall_part, 0), _NEVER_SEEN))
        self.name, self.outcomes, self.mix = name, outcomes, np.array(mix, np.float64)
        self.average = _resolve(average, positive, outcomes)
        self.code = positive_code(outcomes.classes, positive) if self.average == "binary" else None
        self.counts = self._pooled(outcomes.counts())
        self.value = self._of(self.counts)
        names = outcomes.classes
        if self.code is not None:
            names = [names[self.code] if self.code != ABSENT else str(positive or "the positive class")]
        elif self.average == "micro":
            names = ["every class"]
        self.reason = undefined_for(names, self._per_class(self.counts), why, self.average)

    def resampled(self, sampling: Sampling) -> np.ndarray:
        return self._of(self._pooled(self.outcomes.resampled_counts(sampling)))

    def deviations(self, sampling: Sampling) -> np.ndarray:
        if not sampling.grouped:
            return super().deviations(sampling)
        counts = self._pooled(self.outcomes.group_counts(sampling))
        without_each = self._of(np.maximum(counts.sum(axis=1, keepdims=True) - counts, 0))
        groups = len(without_each)
        return np.nan_to_num(self.value - without_each) * math.sqrt((groups - 1) / groups)

    def _group_mass(self, sampling: Sampling) -> np.ndarray:
        mass = np.tensordot(self.mix, self._pooled(self.outcomes.group_counts(sampling)), 1)
        return mass if self.average is None else mass.sum(axis=1)

    def _bounds_of_rows(self, sampling: Sampling) -> tuple[Any, Any]:
        involved = self.mix > 0
        squares = self._pooled(self.outcomes.counts(power=2))
        trials = ratio(self.counts[involved].sum(axis=0) ** 2, squares[involved].sum(axis=0))
        if self.average not in ("binary", None):
            self.trials = min(float(np.nansum(trials)), self.outcomes.accuracy().trials)
            return super()._bounds_of_rows(sampling)
        # The ratio rises with the binomial share of its outcome among those involved, so Wilson's ends carry over.
        hits = self.counts[self.outcome]
        misses = self.counts[involved].sum(axis=0) - hits
        cost = ratio(np.tensordot(self.mix, self.counts, 1) - hits, misses)
        cost = np.where(misses > 0, cost, np.delete(self.mix, self.outcome).max())
        values = self._per_class(self.counts)
        low, high = (end / (end + cost * (1 - end)) for end in wilson(ratio(hits, hits + misses), trials, sampling.z))
        low, high = np.minimum(low, values), np.maximum(high, values)
        return (low, high) if self.average is None else (low[0], high[0])

    def _pooled(self, counts: np.ndarray) -> np.ndarray:
        if self.code == ABSENT:
            return np.stack([*np.zeros_like(counts[:3]), counts.sum(axis=0)])
        if self.code is not None:
            return counts[..., [self.code]]
        return counts.sum(axis=-1, keepdims=True) if self.average == "micro" else counts

    def _per_class(self, counts: np.ndarray) -> np.ndarray:
        values = ratio(counts[self.outcome], np.tensordot(self.mix, counts, 1))
        if self.name == "precision" and self.average in ("macro", "weighted"):
            # Leaving such a class out of the mean would reward a model for never predicting it.
            return np.where(np.isnan(values) & (counts[1] > 0), 0, values)
        return values

    def _of(self, counts: np.ndarray) -> Any:
        value = averaged(self._per_class(counts), counts[0] + counts[1], self.average)
        return value if np.ndim(value) else float(value)


def _resolve(average: str | None, positive: object, outcomes: Outcomes) -> str | None:
    if average not in _AVERAGES:
        raise unknown_name("average", average, _AVERAGES)
    if average == "auto":
        two = outcomes.truth.ndim == 1 and len(outcomes.classes) == 2
        lone = outcomes.truth.ndim == 1 and conventional_positive(outcomes.classes) is not None
        return "binary" if two or lone or positive is not None else "macro"
    if positive is not None and average != "binary":
        raise InputError(f"positive= measures one class, but average={average!r} measures all. Give one of them.")
    return average


def count_ratio(
    name: str,
    y: ArrayLike,
    prediction: ArrayLike,
    average: str | None = "auto",
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    beta: float = 1.0,
) -> CountRatio:
    return CountRatio(name, Outcomes.of(y, prediction, labels, sample_weight), average, positive, beta)


def share_right(y: ArrayLike, prediction: ArrayLike, sample_weight: ArrayLike | None = None) -> Share:
    return Outcomes.of(y, prediction, None, sample_weight).accuracy()
