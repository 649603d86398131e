"""From X to a design matrix, and from design columns back to the names that X gave them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.core.errors import InputError
from thetakit.linear._coded_design import CodedDesign
from thetakit.linear._design import Design, SparseDesign
from thetakit.linear.encoding import Encoder, one_hot
from thetakit.linear.summary import INTERCEPT

_DENSE_UP_TO_CELLS = 300_000


def build_design(X: Any, encoder: Encoder | None, *, centre: bool, coded: bool = True) -> tuple[Design, np.ndarray]:
    """The design, and what was subtracted from each column. Centring spares XᵀDX the loss of digits."""
    if sparse.issparse(X):
        design: Design = SparseDesign(np.empty((X.shape[0], 0)), sparse.csr_array(X, dtype=float))
        return design, np.zeros(design.width)
    if encoder is None:
        sample = X[:: max(1, len(X) // 2000)]
        # An array may be huge, so it is copied only where that matters. A value from the column subtracts exactly.
        with np.errstate(invalid="ignore"):
            far = centre & (np.abs(sample.mean(axis=0, dtype=float)) > 10 * sample.std(axis=0, dtype=float))
        centres = np.where(far, sample[0], 0.0).astype(float)
        return Design(X - centres if far.any() else X), np.r_[0, centres]

    numbers, codes = encoded(X, encoder, centre=centre)
    rows, starts = len(X), encoder.starts
    centres = np.zeros(1 + starts[-1])
    centres[1 : 1 + len(encoder.means)] = encoder.means * centre
    small = rows * starts[-1] <= _DENSE_UP_TO_CELLS
    if not len(codes) or (coded and not small):
        return design_of(numbers, codes, encoder), centres
    levels = one_hot(codes, list(np.diff(starts)))
    if small:
        return Design(np.hstack([numbers.T, levels.toarray()])), centres
    return SparseDesign(numbers.T, levels), centres


def encoded(X: Any, encoder: Encoder, *, centre: bool, quiet: bool = False) -> tuple[np.ndarray, np.ndarray]:
    numbers, codes = encoder.encode(X, quiet=quiet)
    if centre:
        numbers[: len(encoder.means)] -= encoder.means[:, None]
    return numbers, codes


def design_of(numbers: np.ndarray, codes: np.ndarray, encoder: Encoder, compiled: bool | None = None) -> Design:
    """The design that keeps levels as codes. It takes `codes` over and changes them."""
    if not len(codes):
        return Design(numbers.T)
    codes += 1 + encoder.starts[:-1, None].astype(np.int32)
    return CodedDesign(numbers.T, codes.view(np.uint32), 1 + encoder.starts, compiled=compiled)


def linear_scores(X: Any, encoder: Encoder | None, weights: np.ndarray) -> np.ndarray:
    """Outputs × rows. An unseen level scores the average of its column's levels over the training rows."""
    if sparse.issparse(X):
        return (X @ weights[:, 1:].T).T + weights[:, :1]
    if encoder is None:
        return Design(X).scores(weights)
    numbers, codes = encoder.encode(X)
    scores = weights[:, 1 : 1 + len(numbers)] @ numbers + weights[:, :1]
    return scores + encoder.level_scores(codes, weights[:, 1 + len(numbers) :])


def term_names(encoder: Encoder | None, columns: Sequence[int] | np.ndarray) -> list[str]:
    """The names of some design columns, such as "price" and "country[DE]"."""
    if encoder is None:
        return [f"x{column - 1}" if column else INTERCEPT for column in columns]
    names = [INTERCEPT, *encoder.term_names()]
    return [names[column] for column in columns]


def display_order(encoder: Encoder | None, width: int) -> np.ndarray:
    """The design columns in the order of X's own columns, the intercept first."""
    if encoder is None:
        return np.arange(width)
    place = {name: at for at, name in enumerate(encoder.columns)}
    return np.argsort([-1, *(place[name] for name, _ in encoder.terms())], kind="stable")


def reference_levels(encoder: Encoder | None, *, intercept: bool) -> np.ndarray:
    """The design columns that dummy coding leaves out. Without an intercept, the first factor keeps every level."""
    if encoder is None:
        return np.array([], int)
    firsts = 1 + encoder.starts[:-1][np.argsort([encoder.columns.index(name) for name in encoder.categorical])]
    return firsts if intercept else firsts[1:]


def check_finite(design: Design) -> None:
    with np.errstate(all="ignore"):
        bad = np.flatnonzero(~np.isfinite(design.column_sums(np.ones((1, design.rows)))[0]))
    if len(bad):
        message = f"Column {bad[0] - 1} of X contains NaN or infinity. Only a DataFrame may have missing values."
        raise InputError(message)


def column_scales(design: Design, shares: np.ndarray, encoder: Encoder | None, scale: str | None) -> np.ndarray:
    """The standard deviation or the range of each column of numbers; 1 for levels and constants."""
    scales = np.ones(design.width)
    numbers = slice(1, 1 + len(encoder.numeric) if encoder else None)
    if scale == "minmax":
        scales[numbers] = design.ranges()[numbers]
    elif scale == "standard":
        squares = design.column_sums(shares[None], squared=True)[0]
        variances = squares - design.column_sums(shares[None])[0] ** 2
        scales[numbers] = np.sqrt(np.where(variances > 1e-13 * squares, variances, 0))[numbers]
    return np.where(scales > 0, scales, 1)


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


def contributions_table(
    names: list[str], parts: list[np.ndarray], index: pd.Index | None, classes: np.ndarray | None
) -> pd.DataFrame:
    """A column for each term; with several outputs, for each of the `classes` and each term."""
    values = np.stack(parts, axis=1).reshape(-1, parts[0].shape[1]).T
    if classes is None:
        return pd.DataFrame(values, index, names)
    return pd.DataFrame(values, index, pd.MultiIndex.from_product([classes, names], names=["class", "term"]))
