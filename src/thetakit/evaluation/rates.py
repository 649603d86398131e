"""For counts and amounts: actual against expected, in order of predicted rate and by the levels of each factor."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from thetakit.data.dataset import Dataset
from thetakit.data.schema import Column, Schema
from thetakit.linear.effects import OTHER, Variable
from thetakit.linear.encoding import MISSING
from thetakit.linear.summary import readable

_BANDS, _MOST_LEVELS = 10, 24
_MOST_FACTORS, _MOST_CONSIDERED = 9, 200


@dataclass(frozen=True, eq=False)
class ActualAndExpected:
    """Rates over some groups of rows, such as the levels of the factor `name`."""

    name: str
    labels: np.ndarray
    exposure: np.ndarray
    actual: np.ndarray
    expected: np.ndarray
    # The standard errors of the actual rates.
    errors: np.ndarray


class Rates:
    """Rows with what was predicted for them."""

    def __init__(self, shown: Dataset, predicted: np.ndarray) -> None:
        weights = shown.extras.get("sample_weight", np.ones(len(shown)))
        exposure = np.exp(shown.extras.get("offset", np.zeros(len(shown))))
        self.inputs, self.rates = shown.inputs, predicted / exposure
        self.actual, self.expected, self.exposure = shown.y * weights, predicted * weights, exposure * weights

    def lift(self) -> ActualAndExpected:
        """Tenths of the exposure, from the lowest predicted rate to the highest."""
        order, tenths = np.argsort(self.rates, kind="stable"), np.empty(len(self.rates), int)
        middles = np.cumsum(self.exposure[order]) - self.exposure[order] / 2
        tenths[order] = np.minimum(middles / self.exposure.sum() * _BANDS, _BANDS - 1)
        return self._summed("", tenths, [str(number + 1) for number in range(_BANDS)])

    def by_factor(self, schema: Schema) -> list[ActualAndExpected]:
        """Those factors over which the expected rate varies most."""
        columns = [column for column in schema.features if column.kind != "text"][:_MOST_CONSIDERED]
        factors = [self._summed(column.name, *self._cells(column)) for column in columns]
        varying = [factor for factor in factors if len(factor.labels) > 1]
        mean = self.expected.sum() / self.exposure.sum()
        return sorted(varying, key=lambda factor: -factor.exposure @ np.square(factor.expected - mean))[:_MOST_FACTORS]

    def _cells(self, column: Column) -> tuple[np.ndarray, list[str]]:
        """Each row's level or band, and their labels. The last is for missing values."""
        values = self.inputs[column.name]
        if column.kind == "category":
            common = values.value_counts().head(_MOST_LEVELS).sort_index().index.tolist()
            cells = pd.Index(common).get_indexer(values.astype(object))
            cells[cells < 0] = len(common)
            labels = [*map(str, common), OTHER]
        else:
            starts = values.dropna().unique()
            exact = len(starts) <= _MOST_LEVELS
            starts = np.unique(starts if exact else values.quantile(np.arange(_BANDS) / _BANDS, "lower"))
            cells = np.searchsorted(starts, values, side="right") - 1
            labels = [_label(column, start) if exact else f"{_label(column, start)}+" for start in starts]
        return np.where(values.isna(), len(labels), cells), [*labels, MISSING]

    def _summed(self, name: str, cells: np.ndarray, labels: list[str]) -> ActualAndExpected:
        exposure, actual, expected, squares = (
            np.bincount(cells, values, len(labels))
            for values in (self.exposure, self.actual, self.expected, np.square(self.actual - self.expected))
        )
        used = exposure > 0
        rates = (sums[used] / exposure[used] for sums in (actual, expected, np.sqrt(squares)))
        return ActualAndExpected(name, np.array(labels, object)[used], exposure[used], *rates)


def _label(column: Column, value: float) -> str:
    if column.kind == "boolean":
        return "yes" if value else "no"
    return Variable(column.name, "date").label(np.floor(value)) if column.kind == "date" else readable(value, 4)
