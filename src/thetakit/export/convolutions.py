"""The features of `rocket` and its linear head, as ONNX."""

import numpy as np

from thetakit.export.graph import DOUBLE, FLOAT, Graph
from thetakit.linear.convolutions import FEATURES_A_KERNEL, RAMP, TAPS, Convolutions


def convolution_scores(
    graph: Graph, values: str, lengths: str, channels: int, convolutions: Convolutions, weights: np.ndarray
) -> str:
    """From N × steps × channels, standardised and padded, to N × classes. `weights` is classes × features."""
    steps = graph("Range", 0, graph("Gather", graph("Shape", values), 1), 1)
    real = graph("Cast", graph("Less", steps, graph("Unsqueeze", lengths, [1, 2])), to=FLOAT)
    values = graph("Transpose", values, perm=[0, 2, 1])
    earlier = graph("Gather", values, graph("Max", graph("Sub", steps, 1), 0), axis=2)
    inputs = graph("Mul", graph("Concat", values, graph("Sub", values, earlier), axis=1), real)
    # Multiplying by this takes the mean over a recording's own steps.
    averaging = graph("Div", real, graph("ReduceSum", real, [2]))
    averaging = graph("Unsqueeze", graph("Transpose", averaging, perm=[0, 2, 1]), [1])

    mixing = np.zeros((len(convolutions), 2 * channels), np.float32)
    np.put_along_axis(mixing, convolutions.inputs, convolutions.factors, axis=1)
    filters = mixing[:, :, None] * convolutions.weights[:, None, :]
    features, order = [], np.argsort(convolutions.dilations, kind="stable")
    for dilation in np.unique(convolutions.dilations).tolist():
        own = convolutions.dilations == dilation
        output = graph("Conv", inputs, filters[own], dilations=[dilation], pads=[TAPS // 2 * dilation] * 2)
        excess = graph("Relu", graph("Sub", graph("Unsqueeze", output, [2]), convolutions.thresholds[own, :, None]))
        above = graph("Div", graph("Min", excess, np.float32(RAMP)), np.float32(RAMP))
        features.append(graph("MatMul", graph("Concat", above, excess, axis=2), averaging))
    flat = graph("Cast", graph("Flatten", graph("Concat", *features, axis=1)), to=DOUBLE)
    by_kernel = weights.reshape(len(weights), -1, FEATURES_A_KERNEL)
    return graph("MatMul", flat, by_kernel[:, order].reshape(len(weights), -1).T.astype(np.float64))
