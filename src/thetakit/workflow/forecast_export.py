"""Sequence classifiers and forecasters, on ONNX's own recurrent operators."""

from typing import Any

import numpy as np
import pandas as pd

from thetakit.data.series import Grid, series_of_tree
from thetakit.export.graph import DOUBLE, FLOAT, INT32, Exported, Graph
from thetakit.neural._recurrent.sequence_inputs import MOST_DEVIATIONS, UNKNOWN_TOKEN, Vocabulary, tokenise
from thetakit.neural._recurrent.windows import USUAL_SHARE
from thetakit.runs.folder import SavedRun

# Where torch keeps each of ONNX's gates.
_GATES = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}
_SAMPLES, _STEPS = 40, 24


def forecaster(graph: Graph, run: SavedRun, estimator: Any) -> tuple[Exported, str, pd.DataFrame]:
    """Also the bands' half-widths, and the forecast that the samples should give."""
    windows, network, series = estimator.windows_, estimator.network_, series_of_tree(run.evidence["series"])
    past = graph.input("past", float, windows.size, len(windows.mean))
    values = graph("Div", graph("Sub", past, windows.mean), windows.scale)
    shapes = graph("Div", graph("Sub", values, graph("ReduceMean", values, [1])), windows.swing)
    variances = graph("Mul", graph("ReduceMean", graph("Mul", shapes, shapes), [1]), 1 - USUAL_SHARE)
    sizes = graph("Sqrt", graph("Add", variances, USUAL_SHARE))
    parts = [graph("Div", shapes, sizes), graph("Min", graph("Max", values, windows.lowest), windows.highest)]
    parts = [graph("Cast", part, to=FLOAT) for part in parts]
    grid = Grid.of(series.ffill().iloc[-windows.size :], estimator.calendar_)
    feed = {"past": grid.filled[None, -windows.size :]}
    form = {"past": f"the last steps of {list(series.columns)}; a gap repeats the value before it"}
    if windows.periods:
        lengths = np.array([period / harmonic for period in windows.periods for harmonic in (1, 2)])
        turns = graph("Div", graph("Unsqueeze", graph.input("times", float, windows.size), [2]), lengths)
        angles = graph("Cast", graph("Mul", graph("Mod", turns, 1.0, fmod=1), 2 * np.pi), to=FLOAT)
        parts += [graph("Sin", angles), graph("Cos", angles)]
        feed["times"], form["times"] = grid.moments()[None, -windows.size :], "microseconds since 1970-01-01"
    last = unrolled(graph, estimator, graph("Transpose", graph("Concat", *parts, axis=2), perm=[1, 0, 2]), None)[1]
    correction = graph("Cast", graph.affine(last, as_array(network.head.weight), as_array(network.head.bias)), to=DOUBLE)
    size = graph("Gather", sizes, 0, axis=2)
    linear = graph.affine(graph("Gather", past, 0, axis=2), estimator.linear_.weights.T, estimator.linear_.intercept)
    forecast = graph("Add", linear, graph("Mul", graph("Mul", correction, size), float(estimator.error_scale_)))
    exported = Exported(forecast, feed, series, metadata={"inputs": form})
    return exported, graph("Mul", size, np.asarray(estimator.band_, float)), estimator.forecast(series)


