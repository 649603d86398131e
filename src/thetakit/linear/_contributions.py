"""A linear model's score, taken apart by column."""

import numpy as np
import pandas as pd

from thetakit.linear.encoding import Encoder
from thetakit.linear.summary import INTERCEPT


def linear_contributions(frame: pd.DataFrame, encoder: Encoder, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Outputs × rows for the intercept and each column, measured from the column's mean or its average level."""
    numbers, codes = encoder.encode(frame)
    slopes = weights[:, 1 : 1 + len(numbers)]
    average = weights[:, 0] + slopes[:, : len(encoder.means)] @ encoder.means
    parts = {name: np.outer(slopes[:, at], numbers[at] - encoder.means[at]) for at, name in enumerate(encoder.numeric)}
    for at, name in enumerate(encoder.with_missing, start=len(encoder.numeric)):
        parts[name] += np.outer(slopes[:, at], numbers[at])
    for name, start, shares, column in zip(
        encoder.categorical, 1 + encoder.starts, encoder.shares, codes, strict=False
    ):
        effects = weights[:, start : start + len(shares)]
        mean = effects @ shares
        average += mean
        parts[name] = np.column_stack([effects - mean[:, None], np.zeros(len(mean))])[:, column]
    intercept = np.repeat(average[:, None], len(frame), axis=1)
    return {INTERCEPT: intercept} | {name: parts[name] for name in encoder.columns}


def as_table(
    names: list[str], parts: list[np.ndarray], index: pd.Index | None, classes: np.ndarray | None
) -> pd.DataFrame:
    """A column for each term; with several outputs, for each of the `classes` and each term."""
    values = np.stack(parts, axis=1).reshape(-1, parts[0].shape[1]).T
    if classes is None:
        return pd.DataFrame(values, index, names)
    return pd.DataFrame(values, index, pd.MultiIndex.from_product([classes, names], names=["class", "term"]))
