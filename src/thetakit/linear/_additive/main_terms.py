"""From each column to a term: the cells that its rows fall in, and the parts that its effect may have."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from thetakit.core.errors import InputError
from thetakit.linear import splines
from thetakit.linear.effects import DATE_CYCLES, Axis, Bands, Columns, Knots, Levels, Variable
from thetakit.linear.encoding import Encoder
from thetakit.linear.splines import Basis, CellBasis, DenseBasis
from thetakit.linear.terms import MONOTONE, TermSpec

_QUANTILES, _EVEN_STEPS = 200, 56
_MOST_EXACT_KNOTS = 1024
_SMOOTH_WIDTH, _ROUGH_WIDTH, _RAMPS = 20, 96, 24
_ROWS_FOR_A_SPIKE = 3


class Role(Enum):
    # What a linear model has too: a slope, levels, or an effect for "missing".
    PLAIN = auto()
    CURVE = auto()
    # The curve of a date. It may pay for days among those of training, and yet mislead about later ones.
    TREND = auto()
    SPIKES = auto()
    PAIR = auto()
    # Asked for by hand, and hardly penalised.
    FIXED = auto()
    MONOTONE = auto()


@dataclass(frozen=True, eq=False)
class Part:
    """A share of a term with a penalty of its own."""

    role: Role
    basis: Basis
    # Takes the place of `basis` if the data show detail that is finer.
    rough: Basis | None = None
    # Asked for by hand, so kept however little the data say for it.
    required: bool = False


@dataclass(frozen=True, eq=False)
class Term:
    axes: tuple[Axis, ...]
    # Each training row's cell, and the rows in each cell.
    cells: np.ndarray
    counts: np.ndarray
    parts: tuple[Part, ...]

    @property
    def size(self) -> int:
        return len(self.counts)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """From outputs × rows to outputs × cells."""
        return np.array([np.bincount(self.cells, row, self.size) for row in values])


def main_terms(columns: Columns, encoder: Encoder, dates: set[str], specs: list[TermSpec]) -> list[Term]:
    """A term for each column that varies, and for each cycle that a date goes through."""
    by_hand = {spec.columns[0]: spec for spec in specs if spec.shape != "pair"}
    levels = dict(zip(encoder.categorical, encoder.levels, strict=True))
    terms: list[Term | None] = []
    for name in encoder.columns:
        if name in levels:
            terms.append(_category(Levels(name, levels[name], np.arange(len(levels[name]))), columns))
        elif name in by_hand:
            terms.append(_by_hand(by_hand[name], columns, name in dates))
        elif name in dates:
            terms += [_number(variable, columns) for variable in _date_variables(name, columns[name])]
        else:
            terms.append(_number(Variable(name), columns))
    return [term for term in terms if term and term.parts and np.count_nonzero(term.counts) > 1]


def _date_variables(name: str, days: np.ndarray) -> list[Variable]:
    known = days[~np.isnan(days)]
    span = np.ptp(known) if len(known) else 0
    # Within a single round, a cycle could not be told from the trend.
    forms = [form for form, cycle in DATE_CYCLES.items() if span * cycle.scale >= 1.5 * cycle.period]
    return [Variable(name, form) for form in (*forms, "date")]


def _category(axis: Levels, columns: Columns) -> Term:
    cells = axis.cells(columns)
    counts = np.bincount(cells, minlength=axis.size)
    return Term((axis,), cells, counts, (Part(Role.PLAIN, CellBasis(np.flatnonzero(counts), axis.size)),))


def _by_hand(spec: TermSpec, columns: Columns, is_date: bool) -> Term | None:
    name = spec.columns[0]
    variable = Variable(name, "date" if is_date else "number")
    if spec.shape == "bands":
        axis = Bands(variable, np.array(spec.numbers))
        cells = axis.cells(columns)
        counts = np.bincount(cells, minlength=axis.size)
        return Term((axis,), cells, counts, (Part(Role.FIXED, CellBasis(np.flatnonzero(counts), axis.size)),))
    if spec.shape == "log":
        if (columns[name] <= 0).any():
            least = np.nanmin(columns[name])
            raise InputError(f"log({name}) needs values above zero, but the least is {least:g}. Use spline({name}).")
        variable = Variable(name, "log")
    if spec.shape == "cycle":
        variable = Variable(name, "cycle", spec.numbers[0])
    return _number(variable, columns, spec.shape)


def _number(variable: Variable, columns: Columns, shape: str | None = None) -> Term | None:
    values = variable.read(columns)
    known = ~np.isnan(values)
    if not known.any():
        return None
    knots, known_cells, exact = _knots(values[known])
    cells = np.full(len(values), len(knots))
    cells[known] = known_cells
    counts = np.bincount(cells, minlength=len(knots) + 1)
    parts = _parts_of_curve(variable, knots, counts[:-1], shape) if len(knots) > 1 else []
    repeated = np.flatnonzero(exact & (counts[:-1] >= _ROWS_FOR_A_SPIKE))
    if shape is None and len(knots) > 2 and len(repeated) and variable.form != "day of year":
        parts.append(Part(Role.SPIKES, CellBasis(repeated, len(counts))))
    # A date's cycles are missing in the same rows as the date, whose term has the effect.
    if counts[-1] and variable.form not in DATE_CYCLES:
        parts.append(Part(Role.PLAIN, CellBasis(np.array([len(knots)]), len(counts))))
    return Term((Knots(variable, knots),), cells, counts, tuple(parts))


def _knots(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of each narrow bin, each value's bin, and which bins hold a single value."""
    distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) <= _QUANTILES or len(distinct) <= min(_MOST_EXACT_KNOTS, len(values) / 5):
        return distinct, inverse, np.ones(len(distinct), bool)
    # Quantiles follow the crowd and even steps the tails. A value that many rows share gets a bin to itself.
    by_rank = (np.cumsum(counts) - counts) * _QUANTILES // len(values)
    by_value = np.floor((distinct - distinct[0]) / np.ptp(distinct) * _EVEN_STEPS)
    common = counts >= max(len(values) / _QUANTILES, _ROWS_FOR_A_SPIKE)
    starts = (np.diff(by_rank) > 0) | (np.diff(by_value) > 0) | common[1:] | common[:-1]
    bins = np.r_[0, np.cumsum(starts)]
    firsts = distinct[np.r_[True, starts]]
    means = firsts + np.bincount(bins, counts * (distinct - firsts[bins])) / np.bincount(bins, counts)
    exact = np.bincount(bins) == 1
    return np.where(exact, means, _with_few_digits(means)), bins[inverse], exact


def _with_few_digits(knots: np.ndarray) -> np.ndarray:
    """Each moved by at most a twentieth of the way to its nearer neighbour, so that a table of them can be read."""
    steps = np.diff(knots)
    room = np.minimum(np.r_[steps, np.inf], np.r_[np.inf, steps])
    digits = 1 - np.floor(np.log10(room)).astype(int)
    return np.array([round(knot, count) for knot, count in zip(knots.tolist(), digits.tolist(), strict=True)])


def _parts_of_curve(variable: Variable, knots: np.ndarray, counts: np.ndarray, shape: str | None) -> list[Part]:
    def dense(matrix: np.ndarray) -> DenseBasis:
        return DenseBasis(splines.with_missing_cell(splines.centred(matrix, counts)))

    places = splines.positions(knots, counts)
    if shape in MONOTONE:
        sign = 1 if shape == "increasing" else -1
        return [Part(Role.MONOTONE, dense(sign * splines.ramps(places, _RAMPS)), required=True)]
    smooth_width = min(len(knots) - 1, _SMOOTH_WIDTH)
    rough_width = min(len(knots) - 1, _ROUGH_WIDTH, max(_SMOOTH_WIDTH, counts.sum() // 50))
    if period := _period(variable, knots, shape):
        phases = knots / period
        smooth, rough = splines.harmonics(phases, smooth_width, 2), splines.harmonics(phases, rough_width, 1)
        return [Part(Role.CURVE, dense(smooth), dense(rough), required=shape is not None)]

    shares = counts / counts.sum()
    line = splines.centred(((knots - knots[0]) / np.ptp(knots))[:, None], counts)
    line /= np.sqrt(shares @ np.square(line))
    if shape in ("linear", "log"):
        return [Part(Role.FIXED, dense(line))]
    parts = [Part(Role.PLAIN, dense(line), required=shape is not None)]
    if len(knots) > 2:
        # Without their share of the line, the curves can be judged apart from it.
        curves = splines.cosines(places, smooth_width, 2), splines.cosines(places, rough_width, 1)
        smooth, rough = (curve - line * ((shares * line[:, 0]) @ curve) for curve in curves)
        role = Role.TREND if variable.form == "date" else Role.CURVE
        parts.append(Part(role, dense(smooth), None if shape else dense(rough), required=shape is not None))
    return parts


def _period(variable: Variable, knots: np.ndarray, shape: str | None) -> float | None:
    if variable.cycle:
        return variable.cycle.period
    named_hour = variable.column.casefold() in ("hr", "hour", "hours", "hour_of_day")
    return 24 if shape is None and named_hour and knots[0] < 1 and 23 <= knots[-1] < 24 else None
