"""Prediction intervals from a forecaster's errors on validation data."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from thetakit.core.state import Tree

# With fewer horizons' worth of errors than the first, their tails are unknown. The second shows each tail on its own.
_ENOUGH_HORIZONS, _ENOUGH_FOR_TWO_TAILS = 40, 200
_BLENDS, _USUAL_BLEND = (0.0, 0.25, 0.5, 0.75, 1.0), 0.5
# How many horizons' worth of errors it takes for a step's own errors to count as much as those of all steps.
_HORIZONS_FOR_HALF = 3
# A series with fewer steps than this cannot show how much it moves.
FEWEST_TELLING_STEPS = 8


@dataclass(frozen=True, eq=False)
class Spreads:
    """Two guesses at the size of each forecast's error."""

    # (origins, 1): how much the series moved in the window.
    recent: np.ndarray
    # (origins, horizon): the deviation that exponential smoothing expects.
    expected: np.ndarray

    def blended(self, share: float) -> np.ndarray:
        return self.recent ** (1 - share) * self.expected**share


@dataclass(frozen=True, eq=False)
class Errors:
    """Truth less forecast, (origins, horizon) with NaN, and how many independent forecasts that is worth."""

    errors: np.ndarray
    spreads: Spreads
    horizons: float

    def ratios(self, blend: float) -> np.ndarray:
        return _ratios(self.errors, self.spreads.blended(blend))


@dataclass(frozen=True, eq=False)
class Intervals:
    # (horizon,): how far the band reaches on each side, in multiples of the blended spread.
    below: np.ndarray
    above: np.ndarray
    # The share of the expected spread in that blend.
    blend: float
    # (horizon,): the least reach for a series that has only just begun, in multiples of its forecast.
    relative: np.ndarray

    @classmethod
    def fit(
        cls, held: Errors, earlier: Errors, forecasts: np.ndarray, costs: np.ndarray, coverage: float, *, blended: bool
    ) -> "Intervals":
        """From the errors of `forecasts` on validation data. `earlier` errors show how they grow with the horizon.

        A calm validation period must not narrow the band, so larger earlier errors count for half. Where validation
        errors are few they count in full, and Student's t sets a floor. Unless `blended`, the band follows the recent
        spread alone.
        """
        shares = _ratios(held.errors, np.abs(forecasts))
        relative = _step_sizes(shares, held.horizons)
        relative = relative * _quantile(np.abs(_ratios(shares, relative)), coverage)
        few = held.horizons < _ENOUGH_HORIZONS

        def intervals(blend: float) -> "Intervals":
            growth = _step_sizes(earlier.ratios(blend), np.inf)
            growth, ratios = np.where(growth > 0, growth, growth.max() or 1), held.ratios(blend)
            sizes, least = growth * _step_sizes(ratios / growth, held.horizons), 0.0
            before = growth if np.nansum(np.abs(earlier.errors)) else 0.0
            if few:
                sizes = np.maximum(sizes, before)
                least = special.stdtrit(held.horizons + earlier.horizons, (1 + coverage) / 2)
            ratios, sizes = _ratios(ratios, sizes), np.maximum(sizes, (sizes + before) / 2)
            below = above = max(_quantile(np.abs(ratios), coverage), least)
            if held.horizons >= _ENOUGH_FOR_TWO_TAILS:
                below, above = (max(_quantile(side, (1 + coverage) / 2), 0) for side in (-ratios, ratios))
            return cls(below * sizes, above * sizes, blend, relative)

        def score(tried: "Intervals") -> float:
            spread = held.spreads.blended(tried.blend)
            scores = interval_scores(held.errors, -tried.below * spread, tried.above * spread, coverage)
            return float(np.nanmean(scores * costs[:, None]))

        if not blended:
            return intervals(0.0)
        return intervals(_USUAL_BLEND) if few else min(map(intervals, _BLENDS), key=score)

    def around(self, forecasts: np.ndarray, spreads: Spreads, just_begun: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread = spreads.blended(self.blend)
        least = self.relative * np.abs(forecasts) * just_begun[:, None]
        return forecasts - np.maximum(self.below * spread, least), forecasts + np.maximum(self.above * spread, least)

    def as_tree(self) -> Tree:
        return {"below": self.below, "above": self.above, "blend": self.blend, "relative": self.relative}


def interval_scores(truth: np.ndarray, low: np.ndarray, high: np.ndarray, coverage: float) -> np.ndarray:
    """Gneiting and Raftery's: the band's width, plus a charge for how far the truth lies outside it."""
    return high - low + 2 / (1 - coverage) * (np.maximum(low - truth, 0) + np.maximum(truth - high, 0))


def _ratios(errors: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    return errors / np.where(spreads > 0, spreads, np.nan)


def _step_sizes(ratios: np.ndarray, horizons: float) -> np.ndarray:
    """Each step's deviation, from its mean absolute ratio. One wild series must not decide it, so tails are cut."""
    sizes = np.minimum(np.abs(ratios), _quantile(np.abs(ratios), 0.98)) * np.sqrt(np.pi / 2)
    counts, sums = (~np.isnan(sizes)).sum(axis=0), np.nansum(sizes, axis=0)
    borrowed = _HORIZONS_FOR_HALF * max(counts.max(), 1) / horizons
    return (sums + borrowed * sums.sum() / max(counts.sum(), 1)) / np.maximum(counts + borrowed, 1e-9)


def _quantile(values: np.ndarray, share: float) -> float:
    present = values[~np.isnan(values)]
    return float(np.quantile(present, share, method="higher")) if len(present) else 0.0
