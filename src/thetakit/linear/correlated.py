"""Columns of numbers that move together.

A model can give one of them a large effect and cancel it with another, at no cost to its fit. Their separate effects
then mislead, and only their sum is known well.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from thetakit.linear.effects import Axis, Bands, Columns, Effect, Knots, Levels, Variable, cells_of

LEAST_CORRELATION = 0.9
_ROWS_LOOKED_AT, _FEWEST_ROWS = 5000, 20
_MOST_COLUMNS = 500
_MOST_KNOTS, _ROWS_A_KNOT, _BANDS_OF_A_PAIR = 30, 25, 12


@dataclass(frozen=True)
class Correlated:
    # Their joint effect is laid out along the first.
    columns: Sequence[str]
    # The weakest rank correlation of another with the first, without its sign.
    correlation: float

    @property
    def name(self) -> str:
        return " + ".join(self.columns)


def correlated_columns(numbers: Mapping[str, np.ndarray]) -> list[Correlated]:
    """Each column, in the order given, gathers the later ones that correlate strongly with it."""
    names = list(numbers)[:_MOST_COLUMNS]
    if len(names) < 2:
        return []
    rows = slice(None, None, -(-len(numbers[names[0]]) // _ROWS_LOOKED_AT))
    ranks = pd.DataFrame({name: numbers[name][rows] for name in names}).rank()
    correlations, groups = ranks.corr(min_periods=_FEWEST_ROWS).abs(), []
    while names:
        first = names.pop(0)
        others = correlations.loc[first, names].loc[lambda found: found >= LEAST_CORRELATION]
        if len(others):
            groups.append(Correlated([first, *others.index], float(others.min())))
            names = [name for name in names if name not in others.index]
    return groups


def joint_slope(group: Correlated, numbers: pd.DataFrame, slopes: Mapping[str, float]) -> float:
    """Of a linear model: the effect of one more unit of the first column, as the others move with it."""
    covariances = numbers[list(group.columns)].cov()[group.columns[0]]
    return sum(slopes[name] * covariances[name] for name in group.columns) / covariances.iloc[0]


def joint_effects(
    effects: Sequence[Effect], columns: Columns, dates: Collection[str], precisions: np.ndarray
) -> tuple[list[Correlated], list[Effect], list[Effect]]:
    """Of an additive model: the correlated columns, their joint effects, and `effects` with their `part_of` set.

    `effects` come strongest first. `precisions` are outputs × training rows: what each row tells of its own score.
    """
    used = dict.fromkeys(axis.column for effect in effects for axis in effect.axes if _is_plain_number(axis))
    groups = correlated_columns({name: columns[name] for name in used})
    group_of = {name: group for group in groups for name in group.columns}

    def group_or_axis(axis: Axis) -> Correlated | Axis:
        return group_of.get(axis.column, axis) if _is_plain_number(axis) else axis

    # Terms belong together if they have the same sides, once each column stands for its group.
    sides = [{side.name: side for side in map(group_or_axis, effect.axes)} for effect in effects]
    alike: dict[frozenset[str], list[int]] = {}
    for at, own in enumerate(sides):
        if any(isinstance(side, Correlated) for side in own.values()):
            alike.setdefault(frozenset(own), []).append(at)
    joint, marked = [], list(effects)
    for members in alike.values():
        shared = sides[members[0]].values()
        axes = tuple(
            _axis_of(side, columns, dates, in_pair=len(shared) > 1) if isinstance(side, Correlated) else side
            for side in shared
        )
        sums = np.sum([effects[at].contributions(columns) for at in members], axis=0)
        joint.append(_mean_effect(axes, sums, columns, precisions))
        for at in members:
            marked[at] = replace(effects[at], part_of=joint[-1].name)
    return groups, joint, marked


def _is_plain_number(axis: Axis) -> bool:
    return not isinstance(axis, Levels) and axis.variable.cycle is None


def _axis_of(group: Correlated, columns: Columns, dates: Collection[str], *, in_pair: bool) -> Knots | Bands:
    first = group.columns[0]
    variable = Variable(
        first, "date" if first in dates else "number", title=f"({group.name})" if in_pair else group.name
    )
    known = columns[first][~np.isnan(columns[first])]
    count = int(np.clip(len(known) // _ROWS_A_KNOT, 2, _BANDS_OF_A_PAIR if in_pair else _MOST_KNOTS))
    distinct = np.unique(known)
    if len(distinct) <= count:
        return Bands(variable, distinct[1:], distinct) if in_pair else Knots(variable, distinct)
    if in_pair:
        return Bands(variable, np.unique(np.quantile(known, np.arange(1, count) / count, method="higher")))
    return Knots(variable, np.unique(np.quantile(known, (np.arange(count) + 0.5) / count, method="lower")))


def _mean_effect(axes: tuple[Axis, ...], sums: np.ndarray, columns: Columns, precisions: np.ndarray) -> Effect:
    """The mean of `sums` in each cell. Its error is that of a cell's own mean, as if nothing were smoothed."""
    cells, size = cells_of(axes, columns), int(np.prod([axis.size for axis in axes]))
    rows = np.bincount(cells, minlength=size)
    values = np.array([np.bincount(cells, own, size) for own in sums]) / np.maximum(rows, 1)
    information = np.array([np.bincount(cells, own, size) for own in precisions])
    errors = np.divide(1, np.sqrt(information), out=np.zeros_like(information), where=information > 0)
    return Effect(axes, values, None, errors, rows)
