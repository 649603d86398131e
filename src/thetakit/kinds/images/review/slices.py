"""Test scores for each value of a column of the label table, such as the camera or the site."""

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, ignoring, unknown_name
from thetakit.data.columns import fold, to_labels
from thetakit.evaluation.evaluator import Evaluator, estimate, sampling_of
from thetakit.evaluation.predictions import HeldOut
from thetakit.kinds.images.review.record import Slice

_MISSING = "(missing)"
_MOST_VALUES = 200
# Unasked, a column is scored only if it has few values, with enough pictures for each.
_MOST_VALUES_UNASKED, _FEWEST_PICTURES_A_VALUE, _MOST_COLUMNS_UNASKED = 12, 5, 6
_RANGES = 4


def column_named(columns: pd.DataFrame | None, name: str) -> str:
    """The column that --by means."""
    if columns is None or not len(columns.columns):
        raise InputError("--by needs a table of paths and labels that has other columns too. Leave it out.")
    matches = [column for column in columns if column == name] or [it for it in columns if fold(it) == fold(name)]
    if not matches:
        raise unknown_name("column to score by called", name, columns.columns)
    return matches[0]


def scores_by_column(
    test: HeldOut, columns: pd.DataFrame | None, evaluator: Evaluator, seed: int, by: str | None = None
) -> dict[str, list[Slice]]:
    """`columns` has a row for each test picture. Without `by`, every column that suits is scored."""
    if by is not None:
        name = column_named(columns, by)
        assert columns is not None
        return {str(name): _slices(test, _values_or_ranges(columns[name]), evaluator, seed)}
    most = min(_MOST_VALUES_UNASKED, len(test) // _FEWEST_PICTURES_A_VALUE)
    found: dict[str, list[Slice]] = {}
    for name, column in () if columns is None else columns.items():
        try:
            values = _values(column)
        except InputError:
            # Such as a column of lists, which nobody asked about.
            continue
        if 2 <= len(values.categories) <= most and len(found) < _MOST_COLUMNS_UNASKED:
            found[str(name)] = _slices(test, values, evaluator, seed)
    return found


def _values(column: pd.Series) -> pd.Categorical:
    labels = pd.Series(to_labels(column), dtype=object).fillna(_MISSING)
    numbers = pd.to_numeric(labels, errors="coerce")
    ordered = pd.DataFrame({"number": numbers, "label": labels}).drop_duplicates().sort_values(["number", "label"])
    return pd.Categorical(labels, ordered["label"])


def _values_or_ranges(column: pd.Series) -> pd.Categorical:
    values = _values(column)
    numbers = pd.to_numeric(pd.Series(np.asarray(values)), errors="coerce")
    is_numeric = (np.isfinite(numbers) | (np.asarray(values) == _MISSING)).all()
    # Whole numbers may be the codes of sites, as long as there are few enough to list.
    most = _MOST_VALUES if (numbers.dropna() % 1 == 0).all() else _MOST_VALUES_UNASKED
    if is_numeric and len(values.categories) > most:
        ranges = numbers.groupby(pd.qcut(numbers, _RANGES, labels=False, duplicates="drop"))
        ends = zip(ranges.transform("min"), ranges.transform("max"), strict=True)
        names = pd.Series([_MISSING if np.isnan(low) else f"{low:g} to {high:g}" for low, high in ends])
        return pd.Categorical(names, names[numbers.sort_values().index].unique())
    if len(values.categories) > _MOST_VALUES:
        raise InputError(
            f"The column {column.name!r} has {len(values.categories):,} values, past the limit of {_MOST_VALUES} for "
            "--by. Choose a column with fewer."
        )
    return values


def _slices(test: HeldOut, values: pd.Categorical, evaluator: Evaluator, seed: int) -> list[Slice]:
    beside = "mae" if test.predictions.classes is None else "accuracy"
    names = list(dict.fromkeys([evaluator.headline, beside]))
    # With two classes, what is missed and what is flagged wrongly matter apart.
    if "false_positive_rate" in evaluator.metric_names(test):
        names += [name for name in ("recall", "precision") if name not in names]
    slices = []
    for code, value in enumerate(values.categories):
        part = test.take(np.flatnonzero(values.codes == code))
        with ignoring("undefined-metric"):
            metrics = {name: estimate(evaluator.statistic(name, part), sampling_of(part, seed)) for name in names}
        slices.append(Slice(str(value), len(part), metrics))
    return slices
