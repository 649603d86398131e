"""Prediction bands from a forecaster's past errors."""

import numpy as np
from scipy import special

# With fewer horizons' worth of errors than this, their tails are unknown.
_ENOUGH_HORIZONS = 40


def band_widths(held_errors: np.ndarray, training_errors: np.ndarray, coverage: float) -> np.ndarray:
    """For each step ahead, the half-width that holds `coverage` of the errors. Both are (origins, horizon), with NaN.

    A step's width is its root mean square error on held-out data, times one multiplier for all steps. Where held-out
    errors are few, a calm stretch must not narrow the band, so the training errors and Student's t set a floor.
    """
    held, training = (np.ma.masked_invalid(errors) for errors in (held_errors, training_errors))
    held_size, training_size = (np.sqrt((errors**2).mean(axis=0)) for errors in (held, training))
    horizons = len(held) / held.shape[1]
    size = held_size.filled(training_size.filled(training_size.max()))
    floor = 0.0
    if horizons < _ENOUGH_HORIZONS:
        size = np.maximum(size, training_size.filled(0))
        floor = special.stdtrit(max(horizons, 1) + len(training) / held.shape[1], (1 + coverage) / 2)
    ratios = np.abs(held / np.where(size > 0, size, 1)).compressed()
    return size * max(np.quantile(ratios, coverage, method="higher"), floor)
