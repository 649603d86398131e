"""Whether two models really differ on the same samples.

Both are right on the easy samples and wrong on the hard ones, so the test is of their differences, sample by sample.
Two overlapping intervals would say much less.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from thetakit.metrics.statistics import Mean, Sampling, Share, Statistic


@dataclass(frozen=True)
class PairedTest:
    # The first model's value minus the second's, and its interval.
    difference: float
    low: float
    high: float
    # Two-sided.
    p_value: float
    test: str


def paired_test(first: Statistic, second: Statistic, sampling: Sampling) -> PairedTest:
    """`first` and `second` are one metric, measured for two models on the same samples in the same order."""
    difference = first.value - second.value
    grouped = sampling.grouped
    if isinstance(first, Share) and isinstance(second, Share) and np.ptp(first.bottom) == 0 and not grouped:
        return _mcnemar(first.terms, second.terms, sampling.z)
    error = float(np.linalg.norm(first.deviations(sampling) - second.deviations(sampling)))
    freedom = math.inf
    if grouped:
        test, freedom = "grouped t", sampling.degrees_of_freedom
        if not freedom:
            return PairedTest(difference, math.nan, math.nan, 1.0, test)
    elif isinstance(first, Mean):
        test, freedom = "paired t", max(first.trials - 1, 1e-3)
        error *= math.sqrt(first.trials / freedom)
    else:
        test = "DeLong" if first.name in ("roc_auc", "average_precision") else "paired bootstrap"
    if abs(difference) <= 1e-12 * abs(first.value):  # Rounding is no evidence, however steady it is.
        p_value = 1.0
    else:
        p_value = 2 * float(special.stdtr(freedom, -abs(difference) / error)) if error else 0.0
    half = error * float(special.stdtrit(freedom, sampling.tails[1]))
    return PairedTest(difference, difference - half, difference + half, p_value, test)


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values raised so that the chance of any false finding among them stays at the level asked of one."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def _mcnemar(first_right: np.ndarray, second_right: np.ndarray, z: float) -> PairedTest:
    """The exact test on the samples that only one gets right, with Agresti and Min's interval."""
    wins, losses = int((first_right > second_right).sum()), int((first_right < second_right).sum())
    p_value = min(1.0, 2 * float(special.bdtr(min(wins, losses), wins + losses, 0.5)))
    padded = len(first_right) + 2
    centre = (wins - losses) / padded
    half = z * math.sqrt(wins + losses + 1 - padded * centre**2) / padded
    difference = (wins - losses) / len(first_right)
    return PairedTest(difference, max(centre - half, -1), min(centre + half, 1), p_value, "McNemar")
