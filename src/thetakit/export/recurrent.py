"""Sequence classifiers and forecasters, on ONNX's own recurrent operators."""

from typing import Any

import numpy as np
import pandas as pd

from thetakit.data.series import Grid, series_of_tree
from thetakit.export.graph import DOUBLE, FLOAT, INT32, Exported, Graph
from thetakit.neural._recurrent.windows import USUAL_SHARE
from thetakit.neural.preprocessing import MOST_DEVIATIONS, UNKNOWN_TOKEN, Vocabulary, tokenise
from thetakit.runs.folder import SavedRun

# Where torch keeps each of ONNX's gates.
_GATES = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}
_SAMPLES, _STEPS = 40, 24


def classifier(graph: Graph, run: SavedRun, estimator: Any) -> Exported:
    network, encoder, rng = estimator.network_, estimator.encoder_, np.random.default_rng(0)
    sizes = rng.integers(1, _STEPS + 1, _SAMPLES)
    if isinstance(encoder, Vocabulary):
        numbers = {token: number for number, token in enumerate(encoder.tokens, start=1)}
        codes = graph.codes(graph.input("tokens", str, "steps"), numbers, UNKNOWN_TOKEN)
        features = graph("Gather", _array(network.embedding.weight), codes)
        gap = " " * (encoder.unit == "word")
        inputs: list[Any] = [" ".join(f"x{gap}{gap.join(rng.choice([*numbers, 'x'], size))}".split()) for size in sizes]
        tokens = [tokenise(text, encoder.unit) for text in inputs]
        sizes = np.array(list(map(len, tokens)))
        feed = {"tokens": np.array([[*some, *[""] * (sizes.max() - len(some))] for some in tokens], object)}
        split = "characters" if encoder.unit == "character" else "words, punctuation marks and Chinese characters"
        form = {"tokens": f"the text in NFKC form and lower case, with single spaces, split into {split}"}
    else:
        values = graph(
            "Div", graph("Sub", graph.input("values", float, "steps", len(encoder.mean)), encoder.mean), encoder.scale
        )
        features = graph("Cast", graph("Clip", values, -MOST_DEVIATIONS, MOST_DEVIATIONS), to=FLOAT)
        feed = {"values": rng.normal(encoder.mean, encoder.scale, (_SAMPLES, _STEPS, len(encoder.mean)))}
        inputs = [sequence[:size] for sequence, size in zip(feed["values"], sizes, strict=True)]
        form = {"values": "float64 without gaps, padded at the end with any finite number"}
    lengths = graph.input("lengths", np.int64)
    states, last = _unrolled(graph, estimator, graph("Transpose", features, perm=[1, 0, 2]), lengths)
    steps = graph("Range", 0, graph("Gather", graph("Shape", states), 0), 1)
    real = graph("Unsqueeze", graph("Less", graph("Unsqueeze", steps, [1]), lengths), [2])
    summaries = [last] * ("last" in network.poolings)
    if "mean" in network.poolings:
        total = graph("ReduceSum", graph("Where", real, states, np.float32(0)), [0], keepdims=0)
        summaries.append(graph("Div", total, graph("Cast", graph("Unsqueeze", lengths, [1]), to=FLOAT)))
    if "max" in network.poolings:
        summaries.append(graph("ReduceMax", graph("Where", real, states, np.float32(-np.inf)), [0], keepdims=0))
    head = (_array(part)[estimator.output_of_class_] for part in (network.head.weight, network.head.bias))
    logits = graph("Cast", graph.affine(graph("Concat", *summaries, axis=1), *head), to=DOUBLE)
    metadata = {"inputs": form | {"lengths": "the number of steps before the padding"}}
    return Exported(logits, feed | {"lengths": sizes}, inputs, metadata=metadata)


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
    last = _unrolled(graph, estimator, graph("Transpose", graph("Concat", *parts, axis=2), perm=[1, 0, 2]), None)[1]
    correction = graph("Cast", graph.affine(last, _array(network.head.weight), _array(network.head.bias)), to=DOUBLE)
    size = graph("Gather", sizes, 0, axis=2)
    linear = graph.affine(graph("Gather", past, 0, axis=2), estimator.linear_.weights.T, estimator.linear_.intercept)
    forecast = graph("Add", linear, graph("Mul", graph("Mul", correction, size), float(estimator.error_scale_)))
    exported = Exported(forecast, feed, series, metadata={"inputs": form})
    return exported, graph("Mul", size, np.asarray(estimator.band_, float)), estimator.forecast(series)


def _unrolled(graph: Graph, estimator: Any, inputs: str, lengths: str | None) -> tuple[str, str]:
    """The top layer's states (steps, N, directions × hidden), and its last ones (N, directions × hidden)."""
    cell, order = estimator.network_.cell, _GATES[estimator.model]
    directions, hidden = 1 + cell.bidirectional, cell.hidden_size
    attributes: dict[str, Any] = {"hidden_size": hidden, "direction": "bidirectional" if directions > 1 else "forward"}
    if estimator.model == "gru":
        attributes["linear_before_reset"] = int(cell.reset_after)
    ends = [] if lengths is None else [graph("Cast", lengths, to=INT32)]
    for layer in range(cell.num_layers):
        weights, recurrent, *biases = (
            np.array([np.concatenate([np.split(_array(part), len(order))[gate] for gate in order]) for part in parts])
            for parts in zip(*cell.all_weights[layer * directions : (layer + 1) * directions], strict=True)
        )
        states, last = graph.several(
            2, estimator.model.upper(), inputs, weights, recurrent, np.hstack(biases), *ends, **attributes
        )
        inputs = graph("Reshape", graph("Transpose", states, perm=[0, 2, 1, 3]), [0, 0, directions * hidden])
    return inputs, graph("Reshape", graph("Transpose", last, perm=[1, 0, 2]), [0, directions * hidden])


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().numpy()
