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
        """Each sample's group, counted from 0 with none left out."""
        if self.groups is None:
            return None
        groups = np.asarray(self.groups)
        if groups.dtype.kind in "iumM" and groups.ndim == 1:
            return np.unique(groups, return_inverse=True)[1]
        return encode(groups=groups)[1][0]

    @property
    def degrees_of_freedom(self) -> float:
        """For Student's t: one less than the number of groups, and infinite without groups."""
        return math.inf if self.group_codes is None else float(self.group_codes.max())

    def count(self, affordable: float = REPLICATES) -> int:
        return self.replicates or int(min(REPLICATES, max(100, affordable)))

    def units(self, rows: int) -> np.ndarray:
        """The independent unit that each row belongs to: its group, or itself."""
        if self.group_codes is None:
            return np.arange(rows)
        if len(self.group_codes) != rows:
            raise InputError(f"There are {len(self.group_codes):,} groups' labels for {rows:,} samples. Give one each.")
        return self.group_codes

    def bundles(self, rows: int, most: int = MOST_BUNDLES) -> np.ndarray:
        """The bundle that each row is resampled with: whole units, in at most `most` bundles."""
        units = self.units(rows)
        count = int(units.max()) + 1
        if count <= most:
            return units
        return (generator(self.seed, "groups").permutation(count) % most)[units]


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
