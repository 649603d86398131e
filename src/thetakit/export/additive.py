"""The additive model as ONNX: each term finds a row's cell by binary search, and looks its effect up."""

import numpy as np

from thetakit.export.graph import DOUBLE, Graph
from thetakit.linear.effects import Axis, Bands, Effect, Knots, Levels, Variable


def additive_scores(graph: Graph, columns: dict[str, str], intercepts: np.ndarray, effects: list[Effect]) -> str:
    """N × outputs. `columns` names each input: a number, or a category's codes with the last for an unseen level."""
    # Gives the intercepts their N rows, should there be no effect at all.
    any_column = graph("Cast", next(iter(columns.values())), to=DOUBLE)
    zeros = graph("Mul", graph("Cast", graph("Equal", any_column, any_column), to=DOUBLE), 0.0)
    scores = graph("Add", graph("Unsqueeze", zeros, [1]), intercepts)
    for effect in effects:
        if isinstance(first := effect.axes[0], Knots):
            term = _curve(graph, columns, first, effect)
        else:
            cells = _cells(graph, columns, first)
            for axis in effect.axes[1:]:
                cells = graph("Add", graph("Mul", cells, axis.size), _cells(graph, columns, axis))
            term = graph("Gather", effect.values.T, cells)
        scores = graph("Add", scores, term)
    return scores


def _read(graph: Graph, columns: dict[str, str], variable: Variable) -> tuple[str, str]:
    """The variable, with anything for a missing value, and where it is known."""
    given = columns[variable.column]
    known = graph("Equal", given, given)
    values = graph("Where", known, given, 1.0)
    if variable.form == "log":
        values = graph("Log", graph("Max", values, np.finfo(float).tiny))
    elif cycle := variable.cycle:
        values = graph("Add", graph("Mul", values, float(cycle.scale)), float(cycle.shift))
        rounds = graph("Floor", graph("Div", values, float(cycle.period)))
        values = graph("Sub", values, graph("Mul", rounds, float(cycle.period)))
        if cycle.whole:
            values = graph("Floor", values)
    return values, known


def _edges_reached(graph: Graph, values: str, edges: np.ndarray) -> str:
    """How many of the rising `edges` are at or below each value."""
    steps = max(1, len(edges).bit_length())
    # Entry k is the edge that a value must reach for the count to be k.
    padded = graph("Identity", np.r_[-np.inf, edges, np.full(2**steps - 1 - len(edges), np.inf)])
    count: str | int = 0
    for power in reversed(range(steps)):
        further = graph("Add", count, 2**power)
        count = graph("Where", graph("GreaterOrEqual", values, graph("Gather", padded, further)), further, count)
    return str(count)


def _cells(graph: Graph, columns: dict[str, str], axis: Axis) -> str:
    if isinstance(axis, Levels):
        return graph("Gather", np.append(axis.cell_of_code, axis.size - 1).astype(np.int64), columns[axis.column])
    assert isinstance(axis, Bands)  # Knots stand alone.
    values, known = _read(graph, columns, axis.variable)
    return graph("Where", known, _edges_reached(graph, values, axis.edges), axis.size - 1)


def _curve(graph: Graph, columns: dict[str, str], axis: Knots, effect: Effect) -> str:
    values, known = _read(graph, columns, axis.variable)
    cells = graph("Where", known, _edges_reached(graph, values, axis.knots[1:]), axis.size - 1)
    # The last knot and the cell for a missing value have no slope.
    slopes = np.zeros_like(effect.values)
    slopes[:, :-2] = np.diff(effect.values[:, :-1]) / np.diff(axis.knots)
    beyond = graph("Unsqueeze", graph("Sub", values, graph("Gather", np.append(axis.knots, 0.0), cells)), [1])
    rise = graph("Mul", graph("Gather", slopes.T, cells), graph("Max", beyond, 0.0))
    term = graph("Add", graph("Gather", effect.values.T, cells), rise)
    if effect.spikes is None:
        return term
    at_knot = graph("Cast", graph("Equal", beyond, 0.0), to=DOUBLE)
    return graph("Add", term, graph("Mul", graph("Gather", effect.spikes.T, cells), at_knot))
