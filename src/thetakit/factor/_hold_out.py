"""The rows on which a model picks its own settings: the caller's last fold, or else a random draw."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.data.split import Splitter

# For each fold, the rows to train on and the rows to hold out.
Folds = Sequence[tuple[np.ndarray, np.ndarray]]

_FEWEST_ROWS = 200
_MOST_HELD_OUT = 50_000


class HoldOut(NamedTuple):
    """Two masks over the rows. A row may be in neither."""

    train: np.ndarray
    held: np.ndarray


def check_validation_fraction(fraction: float) -> None:
    check_number("validation_fraction", fraction, at_least=0, below=1)


def last_fold(folds: Folds | None, count: int) -> HoldOut | None:
    if folds is None or not len(folds):
        return None
    hold_out = HoldOut(np.zeros(count, bool), np.zeros(count, bool))
    try:
        for mask, rows in zip(hold_out, folds[-1], strict=True):
            mask[rows] = True
    except (IndexError, TypeError, ValueError):
        raise InputError(f"Each fold must be (training rows, held-out rows), as positions below {count:,}.") from None
    if (hold_out.train & hold_out.held).any() or not (hold_out.train.any() and hold_out.held.any()):
        raise InputError("A fold needs training rows and held-out rows, and no row may be both.")
    return hold_out


def random_hold_out(count: int, fraction: float, seed: int) -> HoldOut | None:
    """None where so few rows would tell nothing.

    `Splitter` ranks every row, which for five million ratings takes as long as the whole fit; this takes milliseconds.
    """
    size = min(int(count * fraction), _MOST_HELD_OUT)
    if count < _FEWEST_ROWS or size == 0:
        return None
    held = np.zeros(count, bool)
    held[Splitter.of_rows(count, seed).hold_out(np.arange(count), size / count, "validation")[1]] = True
    return HoldOut(~held, held)
