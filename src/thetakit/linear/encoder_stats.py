"""What an Encoder learns from a table, as sums that add up over batches and ranks."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from thetakit.linear.encoding import MISSING, Encoder, level_shares


class EncoderStats:
    def __init__(self, guess: Encoder) -> None:
        """`guess` was fitted to a sample. Measuring from its means keeps the digits of columns far from zero."""
        self.guess, self.rows = guess, 0
        # For each number: the weight of its known cells, their weighted sum and sum of squares, and its missing cells.
        self.moments = np.zeros((len(guess.numeric), 4))
        self.levels: dict[str, Counter[str]] = {name: Counter() for name in guess.categorical}

    def add(self, frame: pd.DataFrame, weights: np.ndarray | None) -> None:
        self.rows += len(frame)
        counted = np.ones(len(frame)) if weights is None else weights
        if not (total := counted.sum()):
            return
        for name, origin, moments in zip(self.guess.numeric, self.guess.means, self.moments, strict=True):
            values, known = frame[name].to_numpy() - origin, counted
            if (missing := np.isnan(values)).any():
                values, known = values[~missing], counted[~missing]
            moments += known.sum(), known @ values, (known * values) @ values, np.count_nonzero(counted[missing])
        for name, totals in self.levels.items():
            totals.update({level: share * total for level, share in level_shares(frame[name], weights).items()})

    def __add__(self, other: "EncoderStats") -> "EncoderStats":
        both = EncoderStats(self.guess)
        both.rows, both.moments = self.rows + other.rows, self.moments + other.moments
        both.levels = {name: totals + other.levels[name] for name, totals in self.levels.items()}
        return both

    def missing_counts(self) -> dict[str, int]:
        return {name: int(count) for name, count in zip(self.guess.numeric, self.moments[:, 3], strict=True) if count}

    def encoder(self, as_levels: Callable[[str, pd.Series], Any]) -> Encoder:
        """`as_levels(column, labels)` gives the categorical that the labels of that column will be read as."""
        weight, first, second, _ = self.moments.T
        shift = first / np.where(weight > 0, weight, 1)
        variances = np.maximum(second / np.where(weight > 0, weight, 1) - shift**2, 0)
        factors = {}
        for name in (name for name in self.guess.columns if name in self.levels):
            labels = pd.Series([None if label == MISSING else label for label in self.levels[name]], dtype=object)
            totals = np.array(list(self.levels[name].values()))
            factors[name] = level_shares(pd.Series(as_levels(name, labels)), totals)
        names = sorted(factors, key=lambda name: len(factors[name]))
        return replace(
            self.guess,
            with_missing=list(self.missing_counts()),
            means=self.guess.means + shift,
            deviations=np.sqrt(variances),
            categorical=names,
            levels=[list(factors[name]) for name in names],
            shares=[np.array([*factors[name].values()]) for name in names],
        )
