"""The fitted terms of an additive model: each is a table of effects over the cells of one or two axes.

An axis ends in a cell for a missing number or an unseen level. Where training had no such rows, its effect is zero,
which is the average.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import pandas as pd

from thetakit.core.state import Tree
from thetakit.linear.encoding import MISSING

# By column name: floats with NaN for a missing number, or codes with -1 for an unseen level.
Columns = dict[str, np.ndarray]

OTHER, UNSEEN = "(other)", "(unseen)"
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# Keeps 05:00, held as a fraction of a day, from being rounded down into the hour before.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Cycle:
    """The position within a cycle: (x · scale + shift) mod period, rounded down if `whole`."""

    period: float
    scale: float = 1.0
    shift: float = 0.0
    whole: bool = False


# Of days since 1970, which began on a Thursday.
DATE_CYCLES = {
    "hour": Cycle(24, 24, _ROUNDING, whole=True),
    "weekday": Cycle(7, 1, 3 + _ROUNDING, whole=True),
    "day of year": Cycle(365.2425, whole=True),
}


@dataclass(frozen=True)
class Variable:
    """A column of numbers, or something worked out from one."""

    column: str
    # "number", "date" (days since 1970), "log", "cycle", or one of DATE_CYCLES.
    form: str = "number"
    period: float | None = None
    # In place of the column's name, where it stands for other columns too.
    title: str | None = None

    @property
    def name(self) -> str:
        if self.title:
            return self.title
        return f"{self.column} ({self.form})" if self.form in DATE_CYCLES else self.column

    @property
    def cycle(self) -> Cycle | None:
        return Cycle(self.period) if self.period else DATE_CYCLES.get(self.form)

    def read(self, columns: Columns) -> np.ndarray:
        values = columns[self.column]
        if self.form == "log":
            return np.log(np.maximum(values, np.finfo(float).tiny))
        if cycle := self.cycle:
            position = np.mod(values * cycle.scale + cycle.shift, cycle.period)
            return np.floor(position) if cycle.whole else position
        return values

    def in_own_units(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values) if self.form == "log" else values

    def label(self, value: float) -> str:
        if self.form == "date":
            moment = np.datetime64(round(value * 86_400), "s")
            return str(moment).removesuffix("T00:00:00").replace("T", " ")
        if self.form == "weekday":
            return _WEEKDAYS[int(value) % 7]
        number = float(self.in_own_units(np.array(value))) + 0.0
        return np.format_float_positional(number, precision=10, fractional=False, trim="-")

    def state(self) -> Tree:
        return {"column": self.column, "form": self.form, "period": self.period, "title": self.title}


@dataclass(frozen=True, eq=False)
class _NumberAxis:
    """What the ways of laying out a number share."""

    variable: Variable

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def column(self) -> str:
        return self.variable.column


@dataclass(frozen=True, eq=False)
class Knots(_NumberAxis):
    """A number whose effect runs straight from knot to knot, and stays level beyond the first and the last."""

    knots: np.ndarray

    @property
    def size(self) -> int:
        return len(self.knots) + 1

    def cells(self, columns: Columns) -> np.ndarray:
        """The nearest knot."""
        return _band_of(self.variable.read(columns), (self.knots[1:] + self.knots[:-1]) / 2)

    def labels(self) -> list[str]:
        return [*map(self.variable.label, self.knots), MISSING]

    def state(self) -> Tree:
        return {"variable": self.variable.state(), "knots": self.knots}


@dataclass(frozen=True, eq=False)
class Bands(_NumberAxis):
    """A number cut at `edges`. Each edge belongs to the band above it."""

    edges: np.ndarray
    # If each band held a single value in training, those values.
    values: np.ndarray | None = None

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def cells(self, columns: Columns) -> np.ndarray:
        return _band_of(self.variable.read(columns), self.edges)

    def labels(self) -> list[str]:
        if self.values is not None:
            return [*map(self.variable.label, self.values), MISSING]
        edges = [self.variable.label(edge) for edge in self.edges]
        inner = [f"{low} to under {high}" for low, high in pairwise(edges)]
        labels = [f"under {edges[0]}", *inner, f"{edges[-1]} and over", MISSING]
        # A spreadsheet would take text that starts with a minus sign for a formula.
        return [f"from {label}" if label.startswith("-") else label for label in labels]

    def state(self) -> Tree:
        return {"variable": self.variable.state(), "edges": self.edges, "values": self.values}


@dataclass(frozen=True, eq=False)
class Levels:
    """A category. Rare levels may share a cell."""

    column: str
    names: list[str]
    # The cell of each of the encoder's codes.
    cell_of_code: np.ndarray

    @property
    def name(self) -> str:
        return self.column

    @property
    def size(self) -> int:
        return len(self.names) + 1

    def cells(self, columns: Columns) -> np.ndarray:
        return np.append(self.cell_of_code, len(self.names))[columns[self.column]]

    def labels(self) -> list[str]:
        return [*self.names, UNSEEN]

    def state(self) -> Tree:
        return {"column": self.column, "names": self.names, "cell_of_code": self.cell_of_code}


Axis = Knots | Bands | Levels


@dataclass(frozen=True, eq=False)
class Effect:
    """What one term adds to the score. Arrays are outputs × cells, and average zero over the training rows."""

    axes: tuple[Axis, ...]
    values: np.ndarray
    # Added only where a number is exactly at a knot, as a round sum or a holiday may stand out from its neighbours.
    spikes: np.ndarray | None
    # The standard error of values + spikes.
    errors: np.ndarray
    # The training rows in each cell.
    rows: np.ndarray
    # The name of the joint effect of correlated columns that it is part of, if any.
    part_of: str = ""

    @property
    def name(self) -> str:
        return " × ".join(axis.name for axis in self.axes)

    @property
    def totals(self) -> np.ndarray:
        return self.values if self.spikes is None else self.values + self.spikes

    @property
    def strength(self) -> float:
        """The standard deviation of the effect over the training rows."""
        return float(np.sqrt(np.square(self.totals).mean(axis=0) @ self.rows / self.rows.sum()))

    def contributions(self, columns: Columns) -> np.ndarray:
        """Outputs × rows."""
        axis = self.axes[0]
        if not isinstance(axis, Knots):
            return self.values[:, cells_of(self.axes, columns)]
        numbers = axis.variable.read(columns)
        result = np.array([np.interp(numbers, axis.knots, values[:-1]) for values in self.values])
        if self.spikes is not None:
            nearest = np.minimum(axis.cells(columns), len(axis.knots) - 1)
            result += self.spikes[:, nearest] * (axis.knots[nearest] == numbers)
        result[:, np.isnan(numbers)] = self.values[:, -1:]
        return result

    def table(self, output: int, reach: float) -> pd.DataFrame:
        """The cells that training saw, with a band of `reach` standard errors."""
        levels = [" × ".join(labels) for labels in product(*(axis.labels() for axis in self.axes))]
        effect, margin = self.totals[output], reach * self.errors[output]
        columns = {"effect": effect, "low": effect - margin, "high": effect + margin, "rows": self.rows}
        return pd.DataFrame({"term": self.name, "level": levels, **columns})[self.rows > 0]

    def state(self) -> Tree:
        arrays = {"values": self.values, "spikes": self.spikes, "errors": self.errors, "rows": self.rows}
        return {"axes": [axis.state() for axis in self.axes], "part_of": self.part_of, **arrays}

    @classmethod
    def from_state(cls, state: Tree) -> "Effect":
        axes = tuple(map(_axis_from_state, state["axes"]))
        return cls(axes, state["values"], state["spikes"], state["errors"], state["rows"], state["part_of"])


def by_strength(effects: Iterable[Effect]) -> list[Effect]:
    """The strongest first, and last those that are only parts of a joint effect."""
    return sorted(effects, key=lambda effect: (bool(effect.part_of), -effect.strength))


def cells_of(axes: tuple[Axis, ...], columns: Columns) -> np.ndarray:
    """Each row's cell in the flattened table over `axes`."""
    cells = axes[0].cells(columns)
    for axis in axes[1:]:
        cells = cells * axis.size + axis.cells(columns)
    return cells


def _band_of(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    bands = np.searchsorted(edges, values, side="right")
    bands[np.isnan(values)] = len(edges) + 1
    return bands


def _axis_from_state(state: Tree) -> Axis:
    if "names" in state:
        return Levels(state["column"], state["names"], state["cell_of_code"])
    variable = Variable(**state["variable"])
    return Knots(variable, state["knots"]) if "knots" in state else Bands(variable, state["edges"], state["values"])
