"""Validation data for an estimator that was given none."""

import numpy as np

from thetakit.core.seeds import generator

_FEWEST_TO_HOLD_OUT = 100


def held_out(samples: int, fraction: float, most: int, seed: int, classes: np.ndarray | None = None) -> np.ndarray:
    """Which samples to validate on: none of a small set, and never the first of one of the `classes`."""
    held = np.zeros(samples, bool)
    if samples >= _FEWEST_TO_HOLD_OUT:
        held[generator(seed, "validation").choice(samples, min(round(fraction * samples), most), replace=False)] = True
    if classes is not None:
        held[np.unique(classes, return_index=True)[1]] = False
    return held
