"""Seeded splits, as index arrays."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from thetakit.core.errors import InputError
from thetakit.core.seeds import generator
from thetakit.data.dataset import TEST, TRAIN, VALIDATION, Dataset

DEFAULT_TEST_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class Split:
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def development(self) -> np.ndarray:
        """Every row that may influence the model."""
        return np.sort(np.concatenate([self.train, self.validation]))

    def counts(self) -> dict[str, int]:
        return {name: len(rows) for name, rows in vars(self).items()}


def inseparable(length: int, *groupings: np.ndarray | None) -> np.ndarray:
    """One number a sample, shared by the samples that any of the groupings ties together."""
    codes = [pd.factorize(grouping, use_na_sentinel=False)[0] for grouping in groupings if grouping is not None]
    if len(codes) < 2:
        return codes[0] if codes else np.arange(length)
    rows = np.tile(np.arange(length), len(codes))
    leaders = np.concatenate([np.unique(code, return_index=True)[1][code] for code in codes])
    links = coo_array((np.ones(len(rows), bool), (rows, leaders)), shape=(length, length))
    return connected_components(links, directed=False)[1]


def split_dataset(
    dataset: Dataset,
    units: np.ndarray,
    *,
    stratify: bool,
    test_fraction: float | None,
    validation_fraction: float | None,
    seed: int,
) -> Split:
    """Keep the parts that the data came with and draw the others. Samples of one unit stay together."""
    parts = np.full(len(dataset), TRAIN) if dataset.parts is None else dataset.parts.copy()
    for part, name, fraction in ((TEST, "test", test_fraction), (VALIDATION, "validation", validation_fraction)):
        if (parts == part).any():
            if fraction:
                raise InputError(f"The data has its own {name} set, so --{name}-fraction cannot apply. Leave it out.")
            continue
        rows = np.flatnonzero(parts == TRAIN)
        if fraction is None:
            fraction = DEFAULT_TEST_FRACTION if part == TEST else _default_validation_fraction(len(rows))
        if fraction == 0 or len(rows) == 0:
            continue
        if dataset.times is not None:
            held = _latest(dataset.times[rows], fraction)
        else:
            strata = dataset.y[rows] if stratify else np.zeros(len(rows))
            held = _drawn(strata, units[rows], fraction, generator(seed, "split", name))
        if part == TEST and not held.any():
            raise InputError(
                f"{len(rows):,} samples are too few, or too much alike, to set any aside for testing. "
                "Add more, give --test, or train on them all with --test-fraction 0."
            )
        parts[rows[held]] = part
    if not (parts == TRAIN).any():
        raise InputError("There is nothing to train on: every sample belongs to the test or validation set.")
    return Split(*(np.flatnonzero(parts == part) for part in (TRAIN, VALIDATION, TEST)))


def _default_validation_fraction(samples: int) -> float:
    """15% of a small set, 5% of a large one, and 2,000 samples in between."""
    return float(np.clip(2000 / max(samples, 1), 0.05, 0.15))


def _latest(times: np.ndarray, fraction: float) -> np.ndarray:
    last_kept = max(round(len(times) * (1 - fraction)) - 1, 0)
    return times > np.partition(times, last_kept)[last_kept]


def _drawn(strata: np.ndarray, units: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Hold out `fraction` of each stratum in whole units, but never its last unit."""
    # Numbering by first appearance makes the draw independent of what things are called.
    unit_of_row = pd.factorize(units)[0]
    sizes = np.bincount(unit_of_row)
    stratum = np.empty(len(sizes), np.intp)
    stratum[unit_of_row[::-1]] = pd.factorize(strata)[0][::-1]
    order = rng.permutation(len(sizes))
    order = order[np.argsort(stratum[order], kind="stable")]
    held = np.zeros(len(sizes), bool)
    for members in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1):
        quota = fraction * sizes[members].sum()
        # A unit much larger than the quota would swamp the held-out set, so those come last.
        members = members[np.argsort(sizes[members] > max(2 * quota, 1), kind="stable")]
        count = int((np.cumsum(sizes[members]) - sizes[members] / 2 <= quota).sum())
        held[members[: min(max(count, len(members) >= 3), len(members) - 1)]] = True
    return held[unit_of_row]
