"""What counts as one independent draw, and how such draws are resampled."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError
from thetakit.core.seeds import generator
from thetakit.metrics._labels import encode

REPLICATES = 1000
# Sums over random bundles of independent units are independent too: resampling them is the same bootstrap, cheaper.
MOST_BUNDLES = 2000
# Fewer blocks of time say little about the variance; more are too short to be independent of their neighbours.
_MOST_TIME_BLOCKS = 30
# The distribution function of Poisson(1), in 256ths.
_POISSON_STEPS = (94, 188, 235, 251, 255)


@dataclass(frozen=True, eq=False)
class Sampling:
    """How an interval is drawn. Without `replicates`, a statistic takes as many as its size allows.

    `groups` holds a label or a code for each sample. With it, the independent units are the groups and not the rows.
    """

    level: float = 0.95
    replicates: int | None = None
    seed: int = 0
    groups: ArrayLike | None = None

    @property
    def z(self) -> float:
        return NormalDist().inv_cdf(0.5 + self.level / 2)

    @property
    def tails(self) -> list[float]:
        return [0.5 - self.level / 2, 0.5 + self.level / 2]

    @cached_property
    def group_codes(self) -> np.ndarray | None:
        """Each sample's group, counted from 0. None where no two samples share a group."""
        if self.groups is None:
            return None
        labels = np.asarray(self.groups)
        if labels.dtype.kind in "iumM" and labels.ndim == 1:
            codes = np.unique(labels, return_inverse=True)[1]
        else:
            codes = encode(groups=labels)[1][0]
        return codes if codes.max(initial=-1) + 1 < len(codes) else None

    @property
    def grouped(self) -> bool:
        return self.group_codes is not None

    @property
    def degrees_of_freedom(self) -> float:
        """For Student's t: infinite without groups, and 0 with a single group, which allows no test."""
        if self.group_codes is None:
            return math.inf
        return float(freedom_of(np.bincount(self.group_codes)))

    def student(self, freedom: ArrayLike) -> np.ndarray:
        """The quantile of Student's t that takes the place of `z`. NaN for no degrees of freedom."""
        from scipy import special  # Slow to import, and only groups need it.

        return special.stdtrit(freedom, self.tails[1])

    def count(self, affordable: float = REPLICATES) -> int:
        return self.replicates or int(min(REPLICATES, max(100, affordable)))

    def units(self, rows: int) -> np.ndarray:
        """The independent unit that each row belongs to: its group, or itself."""
        if self.groups is not None and np.size(self.groups) != rows:
            raise InputError(f"groups has {np.size(self.groups):,} labels for {rows:,} samples. Give one a sample.")
        return np.arange(rows) if self.group_codes is None else self.group_codes

    def by_group(self, deviations: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """The rows' deviations summed over each group, as the jackknife would have them.

        A group pulls the estimate towards itself by its share of the weight, and so hides that much of its deviation.
        """
        groups = self.units(len(deviations))
        mass = np.bincount(groups, weights)
        others = 1 - mass / mass.sum()
        count = np.count_nonzero(mass)
        return np.bincount(groups, deviations) / np.where(others > 0, others, np.nan) * math.sqrt((count - 1) / count)

    def bundles(self, rows: int, most: int = MOST_BUNDLES) -> np.ndarray:
        """The bundle that each row is resampled with: whole units, in at most `most` bundles."""
        units = self.units(rows)
        count = int(units.max()) + 1
        if count <= most:
            return units
        return (generator(self.seed, "groups").permutation(count) % most)[units]


def effective_groups(mass: np.ndarray) -> np.ndarray:
    """Kish's number of equal groups that would be as informative as groups of this `mass`, on the first axis."""
    squares = np.square(mass, dtype=np.float64).sum(axis=0)
    return mass.sum(axis=0, dtype=np.float64) ** 2 / np.where(squares > 0, squares, np.nan)


def freedom_of(mass: np.ndarray) -> np.ndarray:
    """The degrees of freedom of a variance between groups of this `mass`: fewer where a few groups hold most."""
    return np.where(np.count_nonzero(mass, axis=0) > 1, np.maximum(effective_groups(mass) - 1, 1), 0)


def time_blocks(times: ArrayLike) -> np.ndarray:
    """A block of consecutive times for each sample, to use as its group. Samples of one time share a block.

    n distinct times make √n blocks, and at most 30: neighbours in time err alike, but long blocks hardly do.
    """
    distinct, rank = np.unique(np.asarray(times), return_inverse=True)
    blocks = min(math.ceil(math.sqrt(len(distinct))), _MOST_TIME_BLOCKS)
    return rank * blocks // max(len(distinct), 1)


def poisson_draws(rng: np.random.Generator, replicates: int, rows: int) -> np.ndarray:
    """How often each row occurs in each replicate: independent Poisson(1) counts, from one random byte each."""
    size = replicates * rows
    noise = rng.bit_generator.random_raw(size // 8 + 1).view(np.uint8)[:size]
    counts = np.zeros(size, np.uint8)
    for step in _POISSON_STEPS:
        counts += (noise >= step).view(np.uint8)
    return counts.reshape(replicates, rows)
