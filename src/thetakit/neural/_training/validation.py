"""Validation data for an estimator that was given none."""

import numpy as np

from thetakit.data.split import Splitter

_FEWEST_TO_HOLD_OUT = 100


def held_out(samples: int, fraction: float, most: int, seed: int, classes: np.ndarray | None = None) -> np.ndarray:
    """Which samples to validate on: none of a small set, and never the last of one of the `classes`."""
    held = np.zeros(samples, bool)
    if samples >= _FEWEST_TO_HOLD_OUT:
        splitter = Splitter.of_rows(samples, seed, strata=classes)
        held[splitter.hold_out(np.arange(samples), min(fraction, most / samples), "validation")[1]] = True
    return held
