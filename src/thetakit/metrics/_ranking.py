"""One class ranked against the rest.

AUC, average precision and the break-even point are each a mean, over the positives, of a credit that depends only on
how much positive and negative weight is ranked ahead. So the two classes are sorted apart and never merged.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from thetakit.core.threads import parallel_map, spans
from thetakit.metrics._statistic import ratio

# Rows handled at a time, so that temporaries stay in cache.
_CHUNK = 1 << 16
# For fewer scores, loading a compiled sort takes longer than `np.sort` does.
_WORTH_A_RADIX_SORT = 1 << 22


@dataclass
class Side:
    """The samples of one class, best first."""

    # Negated scores, ascending.
    keys: np.ndarray
    # Where each came from, if that was kept.
    rows: Any = None
    # None if all are 1. A leading axis holds bootstrap replicates.
    weights: Any = None

    @cached_property
    def _running(self) -> np.ndarray:
        kind = np.int32 if self.weights.dtype == np.uint8 else np.float64
        running = np.zeros((*self.weights.shape[:-1], len(self.keys) + 1), kind)
        np.cumsum(self.weights, axis=-1, dtype=kind, out=running[..., 1:])
        return running

    def first(self, count: Any) -> np.ndarray:
        """The weight of the best `count` samples."""
        return count if self.weights is None else self._running.take(count, axis=-1)

    @property
    def total(self) -> np.ndarray:
        return self.first(np.array([len(self.keys)])).astype(np.float64)

    def reweighted(self, counts: np.ndarray) -> "Side":
        return Side(self.keys, self.rows, counts if self.weights is None else counts * self.weights)


@dataclass
class Places:
    """For each of the positives from `start` to `stop`: how many samples score higher, or at least as high."""

    positives: np.ndarray
    negatives: np.ndarray
    start: int
    stop: int

    @cached_property
    def negatives_through(self) -> np.ndarray:
        return _search(self.negatives, self.positives[self.start : self.stop], "right")

    @cached_property
    def negatives_ahead(self) -> np.ndarray:
        return self._past_ties(self.negatives, self.negatives_through, "left")

    @cached_property
    def positives_through(self) -> np.ndarray:
        return self._past_ties(self.positives, np.arange(self.start + 1, self.stop + 1), "right")

    @cached_property
    def positives_ahead(self) -> np.ndarray:
        return self._past_ties(self.positives, np.arange(self.start, self.stop), "left")

    def _past_ties(self, keys: np.ndarray, places: np.ndarray, side: Literal["left", "right"]) -> np.ndarray:
        """`places`, moved to the given side of any equal keys next to them."""
        own = self.positives[self.start : self.stop]
        tied: Any = np.flatnonzero(keys.take(places - (side == "left"), mode="clip") == own) if len(keys) else []
        if len(tied):
            places = places.copy()
            places[tied] = _search(keys, own[tied], side)
        return places


@dataclass
class Ranking:
    positives: Side
    negatives: Side

    @classmethod
    def of(cls, positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None, keep_rows: bool) -> "Ranking":
        if weights is None and not keep_rows and len(scores) >= _WORTH_A_RADIX_SORT:
            from thetakit.metrics._radix import sorted_keys_by_class

            return cls(*map(Side, sorted_keys_by_class(positive, scores)))

        def side(mask: np.ndarray) -> Side:
            if weights is None and not keep_rows:
                return Side(_sorted_keys(mask, scores))
            rows = np.flatnonzero(mask if weights is None else mask & (weights > 0))
            keys = -scores[rows]
            order = np.argsort(keys)
            return Side(keys[order], rows[order], None if weights is None else weights[rows[order]])

        masks = [positive, ~positive]
        return cls(*(parallel_map(side, masks) if len(scores) > _CHUNK else map(side, masks)))

    def places(self, start: int = 0, stop: int | None = None) -> Places:
        return Places(self.positives.keys, self.negatives.keys, start, stop or len(self.positives.keys))

    def value(self, name: str) -> float:
        size = len(self.positives.keys)
        if not size:
            return np.nan
        parts = parallel_map(lambda span: self.credit_sum(name, self.places(*span)), spans(size, size // _CHUNK))
        return min(float(sum(parts) / self.positives.total[0]), 1.0)

    def credit_sum(self, name: str, places: Places) -> np.ndarray:
        credit = self._credit(name, places)
        if self.positives.weights is None:
            return credit.sum()
        return np.einsum("...i,...i->...", credit, self.positives.weights[..., places.start : places.stop])

    def _credit(self, name: str, places: Places) -> np.ndarray:
        positives, negatives = self.positives, self.negatives
        false = negatives.first(places.negatives_through)
        if name == "roc_auc":
            no_ties = places.negatives_ahead is places.negatives_through
            lost = false if no_ties else (false + negatives.first(places.negatives_ahead)) / 2
            return (negatives.total - lost) * ratio(1, negatives.total)
        true = positives.first(places.positives_through)
        # A replicate may leave a positive out, and then there is neither weight nor credit at its place.
        tiny = np.finfo(np.float64).tiny
        if name == "average_precision":
            return true / np.maximum(true + false, tiny)
        ahead = positives.first(places.positives_ahead) + negatives.first(places.negatives_ahead)
        tied = true + false - ahead
        return np.clip(positives.total - ahead, 0, tied) / np.maximum(tied, tiny)

    def influence(self, name: str, rows: int) -> np.ndarray:
        """Each row's weight times the derivative of AUC or average precision by that weight: DeLong's components."""
        positives, negatives, places = self.positives, self.negatives, self.places()
        own, others = (
            np.ones(len(side.keys)) if side.weights is None else side.weights for side in (positives, negatives)
        )
        credit = self._credit(name, places)
        value = credit @ own / positives.total

        def through(counts: np.ndarray, amounts: np.ndarray, size: int) -> np.ndarray:
            """For each of `size` places, the sum of the `amounts` whose count includes it."""
            return np.bincount(counts, amounts, size + 1)[:0:-1].cumsum()[::-1]

        if name == "roc_auc":
            behind = sum(
                through(counts, own, len(others)) for counts in (places.negatives_ahead, places.negatives_through)
            )
            by_positive = (credit - value) * _unbiased(len(own))
            by_negative = (positives.total * (1 - value) - behind / 2) / negatives.total * _unbiased(len(others))
        else:
            step = own / (positives.first(places.positives_through) + negatives.first(places.negatives_through))
            by_positive = credit - value + through(places.positives_through, step * (1 - credit), len(own))
            by_negative = -through(places.negatives_through, step * credit, len(others))
        influence = np.zeros(rows)
        influence[positives.rows], influence[negatives.rows] = own * by_positive, others * by_negative
        return influence / positives.total

    def sweep(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every distinct score, falling, with the positive and the negative weight at or above it."""
        keys = np.union1d(self.positives.keys, self.negatives.keys)
        true, false = (side.first(side.keys.searchsorted(keys, "right")) for side in (self.positives, self.negatives))
        return 0 - keys, true.astype(np.float64), false.astype(np.float64)


def _unbiased(count: int) -> float:
    return (count / max(count - 1, 1)) ** 0.5


def _sorted_keys(mask: np.ndarray, scores: np.ndarray) -> np.ndarray:
    keys, filled = np.empty(np.count_nonzero(mask), scores.dtype), 0
    for start in range(0, len(mask), _CHUNK):
        picked = scores[start : start + _CHUNK].compress(mask[start : start + _CHUNK])
        np.negative(picked, out=keys[filled : filled + len(picked)])
        filled += len(picked)
    keys.sort()
    return keys


def _search(keys: np.ndarray, needles: np.ndarray, side: Literal["left", "right"]) -> np.ndarray:
    """`searchsorted` for sorted needles, within just the keys that they span."""
    low, high = keys.searchsorted(needles[[0, -1]], side)
    return keys[low:high].searchsorted(needles, side) + low
