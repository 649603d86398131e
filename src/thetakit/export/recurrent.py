"""Recurrent layers on ONNX's own operators."""

from typing import Any

import numpy as np

from thetakit.export.graph import INT32, Graph

# Where torch keeps each of ONNX's gates.
_GATES = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}


def unrolled(graph: Graph, estimator: Any, inputs: str, lengths: str | None) -> tuple[str, str]:
    """The top layer's states (steps, N, directions × hidden), and its last ones (N, directions × hidden)."""
    cell, order = estimator.network_.cell, _GATES[estimator.model]
    directions, hidden = 1 + cell.bidirectional, cell.hidden_size
    attributes: dict[str, Any] = {"hidden_size": hidden, "direction": "bidirectional" if directions > 1 else "forward"}
    if estimator.model == "gru":
        attributes["linear_before_reset"] = int(cell.reset_after)
    ends = [] if lengths is None else [graph("Cast", lengths, to=INT32)]
    for layer in range(cell.num_layers):
        weights, recurrent, *biases = (
            np.array([np.concatenate([np.split(as_array(part), len(order))[gate] for gate in order]) for part in parts])
            for parts in zip(*cell.all_weights[layer * directions : (layer + 1) * directions], strict=True)
        )
        states, last = graph.several(
            2, estimator.model.upper(), inputs, weights, recurrent, np.hstack(biases), *ends, **attributes
        )
        inputs = graph("Reshape", graph("Transpose", states, perm=[0, 2, 1, 3]), [0, 0, directions * hidden])
    return inputs, graph("Reshape", graph("Transpose", last, perm=[1, 0, 2]), [0, directions * hidden])


def as_array(tensor: Any) -> np.ndarray:
    return tensor.detach().numpy()
