"""Columns that give the target away."""

import numpy as np
import pandas as pd

from thetakit.core.errors import listing, warn

_SAMPLE = 20_000
_FEWEST_ROWS = 20
_MOST_COMBINED = 300


def warn_of_giveaways(inputs: pd.DataFrame, targets: np.ndarray) -> None:
    """Name each column that alone tells the target, or else the numbers whose weighted sum is the target."""
    if len(targets) < _FEWEST_ROWS:
        return
    rows = slice(None, None, -(-len(targets) // _SAMPLE))
    inputs, targets = inputs.iloc[rows], targets[rows]
    numeric = targets.dtype.kind == "f"
    # An amount that is positive exactly when the count is gives the count away too.
    classes = (targets == 0).astype(int) if numeric else pd.factorize(targets)[0]
    by_target = np.argsort(targets if numeric else classes)
    culprits = [
        name
        for name, column in inputs.items()
        if _tells_class(column, classes) or (numeric and _tells_number(column, targets, by_target))
    ]
    how = "each predict" if len(culprits) > 1 else "predicts"
    if numeric and not culprits:
        culprits, how = _summands(inputs.select_dtypes("number"), targets), "together predict"
    if culprits:
        warn(
            "target-giveaway",
            f"{listing(culprits)} {how} the target almost exactly, which may be a leak. A column that is not known "
            "at the time of prediction should be left out with --drop.",
            columns=culprits,
        )


def _tells_class(column: pd.Series, classes: np.ndarray) -> bool:
    totals = np.bincount(classes)
    minority = len(classes) - totals.max()
    if minority < 5:
        return False
    is_category = isinstance(column.array, pd.Categorical)
    values, codes = np.unique(column.array.codes if is_category else column.to_numpy(float), return_inverse=True)
    pairs, counts = np.unique(codes * len(totals) + classes, return_counts=True)
    by_count = np.lexsort((counts, pairs // len(totals)))
    commonest = by_count[np.flatnonzero(np.diff(pairs[by_count] // len(totals), append=-1))]
    errors = len(classes) - counts[commonest].sum()
    if is_category:
        return len(values) <= len(classes) / 5 and errors <= 0.02 * minority
    # Along a number, the class may change only about once a class.
    changes = int(np.count_nonzero(np.diff(pairs[commonest] % len(totals))))
    return bool(errors + max(0, changes - len(totals)) / 2 <= 0.02 * minority)


def _tells_number(column: pd.Series, targets: np.ndarray, by_target: np.ndarray) -> bool:
    if isinstance(column.array, pd.Categorical):
        codes = column.array.codes.astype(int) + 1
        counts = np.bincount(codes)
        means = np.bincount(codes, targets) / np.maximum(counts, 1)
        is_coarse = np.count_nonzero(counts) <= len(targets) / 5
        return bool(is_coarse and (targets - means[codes]).var() < 0.002 * targets.var())
    values = column.to_numpy(float)
    # Nearly every column is cleared at once: from a low target to a high one, it goes up and down alike.
    half = len(values) // 2
    steps = values[by_target[-half:]] - values[by_target[:half]]
    if min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) > 0.1 * half:
        return False
    known = ~np.isnan(values)
    if known.sum() < _FEWEST_ROWS:
        return False
    values, targets = values[known], targets[known]
    return _are_collinear(values, targets) or _are_collinear(_ranks(values), _ranks(targets))


def _ranks(values: np.ndarray) -> np.ndarray:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[codes]


def _are_collinear(first: np.ndarray, second: np.ndarray) -> bool:
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return False
    first, second = ((values - values.mean()) / np.ptp(values) for values in (first, second))
    return bool((first @ second) ** 2 > 0.998 * (first @ first) * (second @ second))


def _summands(numbers: pd.DataFrame, targets: np.ndarray) -> list[str]:
    if numbers.shape[1] > 2 * _MOST_COMBINED:
        return []
    numbers = numbers.loc[:, numbers.std() > 0]
    if not 1 < numbers.shape[1] <= min(_MOST_COMBINED, len(targets) / 3) or targets.var() == 0:
        return []
    scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy()
    goal = (targets - targets.mean()) / targets.std()
    weights = np.linalg.lstsq(scaled.T @ scaled, scaled.T @ goal)[0]
    return list(numbers.columns[np.abs(weights) > 0.005]) if np.var(goal - scaled @ weights) < 1e-5 else []
