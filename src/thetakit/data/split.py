"""Which samples train, validate and test.

A sample's side follows from the seed and its own identity: the samples are ordered by a seeded hash, and the first of
each class are held out. More samples or corrected labels therefore move few of the others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import overload

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.core.seeds import generator
from thetakit.data.fingerprint import keys_of_groups, numbered

DEFAULT_TEST_FRACTION = 0.2
# Rows to train on, and rows to score.
Fold = tuple[np.ndarray, np.ndarray]


def split_groups(length: int, *groupings: np.ndarray | None) -> np.ndarray:
    """One number a sample, shared by the samples that any of the groupings ties together."""
    codes = [pd.factorize(grouping, use_na_sentinel=False)[0] for grouping in groupings if grouping is not None]
    if len(codes) < 2:
        return codes[0] if codes else np.arange(length)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = np.tile(np.arange(length), len(codes))
    leaders = np.concatenate([np.unique(code, return_index=True)[1][code] for code in codes])
    links = coo_array((np.ones(len(rows), bool), (rows, leaders)), shape=(length, length))
    return connected_components(links, directed=False)[1]


def seeded_hash(keys: np.ndarray, seed: int, *stream: str | int) -> np.ndarray:
    """A uint64 for each key, as if drawn at random, which depends on nothing but the key, the seed and the stream."""
    salt = generator(seed, "split", *stream).integers(2**63, dtype=np.uint64)
    return pd.util.hash_array(keys.astype(np.uint64) + salt)


def default_validation_fraction(samples: int) -> float:
    """15% of a small set, 5% of a large one, and 2,000 samples in between."""
    return float(np.clip(2000 / max(samples, 1), 0.05, 0.15))


@dataclass(frozen=True, eq=False)
class Splitter:
    """What every hold-out and every fold of one data set must respect. Each array has one entry a sample."""

    # uint64 identities.
    keys: np.ndarray
    seed: int
    # Each class is held out in the same proportion.
    strata: np.ndarray | None = None
    # The samples of one group stay on one side.
    groups: np.ndarray | None = None
    # Equal for copies of one another. Copies stay on one side, or else those in training are left out.
    copies: np.ndarray | None = None
    # Where given, the latest samples are held out; of groups, those that began last.
    times: np.ndarray | None = None

    @classmethod
    def of_rows(
        cls, count: int, seed: int, strata: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> "Splitter":
        """For an estimator that is used alone, whose samples are known only by their positions."""
        return cls(np.arange(count, dtype=np.uint64), seed, strata, groups)

    @cached_property
    def units(self) -> np.ndarray:
        """A number shared by the samples that cannot be parted."""
        return split_groups(len(self.keys), self.groups, self.copies)

    @cached_property
    def beginnings(self) -> np.ndarray | None:
        """Each sample's time, or the first time of its group."""
        if self.times is None or self.groups is None:
            return self.times
        return pd.Series(self.times).groupby(pd.factorize(self.groups)[0]).transform("min").to_numpy()

    def hold_out(self, rows: np.ndarray, fraction: float, name: str) -> Fold:
        """About `fraction` of `rows`, but never a class's last unit. Another `name` gives an independent draw."""
        if fraction == 0 or not len(rows):
            return rows, rows[:0]
        if self.beginnings is not None:
            times = self.beginnings[rows]
            last_kept = max(round(len(times) * (1 - fraction)) - 1, 0)
            held = times > np.partition(times, last_kept)[last_kept]
            return self.without_copies_of(self.before(rows[~held], rows[held]), rows[held]), rows[held]
        if self.strata is None and self.groups is None and self.copies is None:
            # What follows comes to this, which needs no sorting.
            count = min(max(int(fraction * len(rows) + 0.5), len(rows) >= 3), len(rows) - 1)
            places = seeded_hash(numbered(self.keys[rows]), self.seed, name)
            held = places < np.partition(places, count)[count]
            return rows[~held], rows[held]
        draw = self._draw(rows, name)
        held = np.zeros(len(draw.sizes), bool)
        for members in draw.strata:
            quota = fraction * draw.sizes[members].sum()
            # A unit much larger than the quota would swamp the held-out set, so those come last.
            members = members[np.argsort(draw.sizes[members] > max(2 * quota, 1), kind="stable")]
            sizes = draw.sizes[members]
            count = int((np.cumsum(sizes) - sizes / 2 <= quota).sum())
            least = 1 if len(members) >= 3 else 0
            held[members[: min(max(count, least), len(members) - 1)]] = True
        return rows[~held[draw.unit_of_row]], rows[held[draw.unit_of_row]]

    def sample(self, rows: np.ndarray, size: int) -> np.ndarray:
        """About `size` of `rows`, or all of them if there are no more."""
        return rows if size >= len(rows) else self.hold_out(rows, size / len(rows), "sample")[1]

    def before(self, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
        """`rows` without those that a group went on to have once the first of the `held` groups had begun."""
        if self.times is None or self.groups is None or not len(held):
            return rows
        return rows[self.times[rows] < self.times[held].min()]

    def without_copies_of(self, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
        return rows if self.copies is None else rows[~np.isin(self.copies[rows], self.copies[held])]

    def cross_validation(self, rows: np.ndarray, k: int, repeats: int) -> list[Fold]:
        """`repeats` reshuffled rounds of exactly `k` folds of `rows`, each with every class."""
        self._check_folds(rows, k, repeats)
        rounds = (self._folds(rows, k, "folds", repeat) for repeat in range(repeats))
        return [(rows[train], rows[held]) for folds in rounds for train, held in folds]

    def tuning_folds(self, rows: np.ndarray, most: int) -> Sequence[Fold] | None:
        """Up to `most` folds for an estimator's own choices, as positions in `rows`. None if they cannot be parted."""
        distinct = len(pd.unique((self.units if self.beginnings is None else self.beginnings)[rows]))
        if distinct < 2:
            return None
        return self._folds(rows, min(most, distinct if self.times is None else distinct - 1), "tuning")

    def _folds(self, rows: np.ndarray, k: int, *stream: str | int) -> Sequence[Fold]:
        if self.beginnings is not None:
            return self._forward_folds(rows, self.beginnings[rows], k)
        draw = self._draw(rows, *stream)
        fold_of_unit = np.empty(len(draw.sizes), np.int16)
        # Dealt out like cards, one class after another, so that each fold gets its share of each.
        fold_of_unit[np.concatenate(draw.strata)] = np.arange(len(draw.sizes)) % k
        fold_of_row = fold_of_unit[draw.unit_of_row]
        return _LazyFolds(k, lambda fold: (np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold)))

    def _forward_folds(self, rows: np.ndarray, times: np.ndarray, k: int) -> Sequence[Fold]:
        """The last `k` of k + 1 equal stretches of time, each with all that came before it."""
        moments, moment_of_row = np.unique(times, return_inverse=True)
        length = len(moments) // (k + 1)

        def fold(number: int) -> Fold:
            first = len(moments) - (k - number) * length
            past, held = moment_of_row < first, (moment_of_row >= first) & (moment_of_row < first + length)
            if self.groups is not None:
                past &= np.isin(rows, self.before(rows, rows[held]))
            if self.copies is not None:
                past &= ~np.isin(self.copies[rows], self.copies[rows[held]])
            if not past.any():
                raise InputError("The earliest samples are all copies of later ones, so a fold has none to learn from.")
            return np.flatnonzero(past), np.flatnonzero(held)

        return _LazyFolds(k, fold)

    def _check_folds(self, rows: np.ndarray, k: int, repeats: int) -> None:
        if self.beginnings is not None:
            if repeats > 1:
                raise InputError("Folds that follow time cannot be reshuffled. Leave out --repeats.")
            if (count := len(pd.unique(self.beginnings[rows]))) <= k:
                raise InputError(f"{k} folds by time need {k + 1} different times; there are {count}. Lower --cv.")
            return
        if (count := len(pd.unique(self.units[rows]))) < k:
            raise InputError(f"{k} folds need {k} separate samples or groups; there are {count}. Lower --cv.")
        if self.strata is not None:
            members = pd.Series(self.units[rows]).groupby(self.strata[rows]).nunique()
            if members.min() < k:
                raise InputError(
                    f"The class {str(members.idxmin())!r} has {members.min()} separate training samples or "
                    f"groups, fewer than the {k} folds. Lower --cv, or add samples of it."
                )

    def _draw(self, rows: np.ndarray, *stream: str | int) -> "_Draw":
        tied = self.groups is not None or self.copies is not None
        unit_of_row = pd.factorize(self.units[rows])[0] if tied else np.arange(len(rows))
        sizes = np.bincount(unit_of_row)
        # A group is known by its name, so that it stays where it is when it gains samples.
        names = self.keys[rows] if self.groups is None else keys_of_groups(self.groups[rows])
        places = seeded_hash(numbered(_least_of_each(names, unit_of_row)), self.seed, *stream)
        order = np.argsort(places)
        if self.strata is None:
            return _Draw(unit_of_row, sizes, [order])
        # A unit of several classes counts for the rarest, which has most to lose. Names play no part in that order.
        codes = pd.factorize(self.strata[rows])[0]
        by_rarity = np.lexsort((_least_of_each(self.keys[rows], codes), np.bincount(codes)))
        stratum = _least_of_each(np.argsort(by_rarity)[codes], unit_of_row)
        order = order[np.argsort(stratum[order], kind="stable")]
        return _Draw(unit_of_row, sizes, np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1))


@dataclass(frozen=True, eq=False)
class Split:
    """The rows of each side. Any other row was left out, because it would have leaked into a held-out side."""

    splitter: Splitter
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    # Every row that may influence the model, which is what a refit trains on.
    development: np.ndarray


@dataclass(frozen=True, eq=False)
class _Draw:
    unit_of_row: np.ndarray
    sizes: np.ndarray
    # The units of each class, in the order of their hashes.
    strata: list[np.ndarray]


class _LazyFolds(Sequence[Fold]):
    """Made when asked for: an estimator may want only one fold of millions of rows."""

    def __init__(self, count: int, make: Callable[[int], Fold]) -> None:
        self._count, self._make = count, make

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> Fold: ...

    @overload
    def __getitem__(self, index: slice) -> list[Fold]: ...

    def __getitem__(self, index: int | slice) -> Fold | list[Fold]:
        if isinstance(index, slice):
            return [self[number] for number in range(self._count)[index]]
        return self._make(range(self._count)[index])


def _least_of_each(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    least = np.full(codes.max() + 1, values.max())
    np.minimum.at(least, codes, values)
    return least
