"""Scores of forecasts from a rolling origin.

Neighbouring forecasts share their targets and their weather, so their errors are far from independent. Intervals and
tests therefore use batch means: the origins are cut into a few long stretches, and Student's t is applied to those.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from thetakit.core.errors import warn
from thetakit.core.state import Tree
from thetakit.evaluation.comparison import PairedTest

_MOST_STRETCHES = 12
_HORIZONS_A_STRETCH = 2
_FEWEST_STRETCHES_TO_TRUST = 5


@dataclass(frozen=True, eq=False)
class OrderedMean:
    """The mean of some losses, or its root, with each stretch's part in its error."""

    value: float
    deviations: np.ndarray

    @classmethod
    def of(cls, losses: np.ndarray, root: bool = False) -> "OrderedMean":
        """`losses` is (origins, horizon) in order of time, with NaN where there is no truth."""
        count = int(np.clip(len(losses) // (_HORIZONS_A_STRETCH * losses.shape[1]), 1, _MOST_STRETCHES))
        mean = float(np.nanmean(losses))
        deviations = np.array([np.nansum(part) for part in np.array_split(losses - mean, count)])
        deviations /= np.count_nonzero(~np.isnan(losses))
        if root and mean:
            return cls(math.sqrt(mean), deviations / (2 * math.sqrt(mean)))
        return cls(mean, deviations)

    def entry(self) -> dict[str, Any]:
        if len(self.deviations) < 2:
            return {"value": self.value, "low": None, "high": None, "reason": "too short a test period"}
        half = _half_width(self.deviations)
        return {"value": self.value, "low": max(self.value - half, 0.0), "high": self.value + half}

    def against(self, other: "OrderedMean") -> PairedTest:
        """`other` is the same metric of other forecasts from the same origins."""
        difference, deviations, test = self.value - other.value, self.deviations - other.deviations, "batch means t"
        if len(deviations) < 2:
            return PairedTest(difference, math.nan, math.nan, 1.0, test)
        half, error = _half_width(deviations), _standard_error(deviations)
        p_value = 2 * float(special.stdtr(len(deviations) - 1, -abs(difference) / error)) if error else 0.0
        rounding = abs(difference) <= 1e-9 * self.value
        return PairedTest(difference, difference - half, difference + half, 1.0 if rounding else p_value, test)


def _standard_error(deviations: np.ndarray) -> float:
    return float(np.linalg.norm(deviations)) * math.sqrt(len(deviations) / (len(deviations) - 1))


def _half_width(deviations: np.ndarray) -> float:
    return _standard_error(deviations) * float(special.stdtrit(len(deviations) - 1, 0.975))


def forecast_errors(truth: np.ndarray, predicted: np.ndarray) -> dict[str, OrderedMean]:
    errors = predicted - truth
    return {"mae": OrderedMean.of(np.abs(errors)), "rmse": OrderedMean.of(errors**2, root=True)}


def score_backtest(backtest: Tree, coverage: float) -> dict[str, Any]:
    """The evaluation as JSON, in the shape of `scoring.score`, with every baseline and the bands' coverage."""
    truth = backtest["truth"]
    model = forecast_errors(truth, backtest["predicted"])
    rivals = {name: forecast_errors(truth, guess) for name, guess in backtest["baselines"].items()}
    strongest = min(rivals, key=lambda name: rivals[name]["mae"].value)
    inside = np.where(np.isnan(truth), np.nan, np.abs(backtest["predicted"] - truth) <= backtest["band"])
    held = OrderedMean.of(inside).entry()
    held["high"] = held["high"] and min(held["high"], 1.0)
    _warn_of_doubts(model["mae"], rivals[strongest]["mae"], strongest, truth.shape)
    if held["value"] < coverage - 0.1 or (held["high"] or 1) < coverage - 0.02:
        warn(
            "narrow-bands",
            f"The {coverage:.0%} bands held only {held['value']:.0%} of the test values. The series has changed since "
            "the validation period, so expect larger errors than the bands show.",
        )
    return {
        "metrics": {name: error.entry() for name, error in model.items()},
        "baseline": {name: error.value for name, error in rivals[strongest].items()},
        "baseline_name": strongest.replace("_", " "),
        "headline": "mae",
        "baseline_metrics": {rival: {name: rivals[rival][name].entry() for name in model} for rival in rivals},
        "bands": {"coverage": coverage, "held": held},
    }


def _warn_of_doubts(model: OrderedMean, rival: OrderedMean, name: str, shape: tuple[int, ...]) -> None:
    if len(model.deviations) < _FEWEST_STRETCHES_TO_TRUST or shape[0] < 30:
        warn(
            "small-test-set",
            f"{shape[0]:,} overlapping forecast(s) of {shape[1]:,} step(s) are too few to tell much. Give a longer "
            "series, or lower the horizon.",
        )
    test = model.against(rival)
    if test.difference >= 0 or test.p_value >= 0.05:
        warn(
            "no-better-than-baseline",
            f"The model does not {'clearly ' * (test.difference < 0)}beat the {name.replace('_', ' ')} baseline: "
            f"mae is {model.value:.4g} against {rival.value:.4g}.",
        )
