"""Pillow's bicubic resizing as ONNX operators, so that an exported model sees the pixels that `predict` does.

ONNX's own Resize cannot antialias a crop, and rounds otherwise. Here each axis is multiplied by a matrix of the very
whole-number coefficients that Pillow uses, which the graph works out from the size of its input.
"""

import numpy as np

from thetakit.export.graph import DOUBLE, FLOAT, UINT8, Graph
from thetakit.io.images.picture import Shape

_ONE = float(2**22)
_CUBIC_SLOPE = -0.5
_PADDING = 128.0
# Pillow's weights of red, green and blue in grey.
_LUMA = np.array([19595, 38470, 7471]) / 2**16


def resized(graph: Graph, pixels: str, shape: Shape) -> str:
    """uint8 N×H×W×C `pixels` of any height and width, in `shape`. Grey and colour are turned into each other."""
    size = graph("Cast", graph("Shape", pixels, start=1, end=3), to=DOUBLE)
    target = np.array([shape.height, shape.width], float)
    ratios = graph("Div", target, size)
    # For both axes: the span of the picture that is seen, and the span of the result that it fills.
    zeros = graph("Identity", np.zeros(2))
    start, stop, offset, filled = zeros, size, zeros, graph("Identity", target)
    if shape.resize == "crop":
        start = graph(
            "Div", graph("Max", graph("Sub", size, graph("Div", target, graph("ReduceMax", ratios))), 0.0), 2.0
        )
        start, stop = _as_float32(graph, start), _as_float32(graph, graph("Sub", size, start))
    elif shape.resize == "pad":
        filled = graph("Max", graph("Round", graph("Mul", size, graph("ReduceMin", ratios))), 1.0)
        offset = graph("Floor", graph("Div", graph("Sub", target, filled), 2.0))
    step = graph("Div", _as_float32(graph, graph("Sub", stop, start)), filled)

    # Rounded after each axis, as in Pillow. Where that takes the other axis first, a pixel may differ by its rounding.
    values = graph("Cast", graph("Transpose", pixels, perm=[0, 3, 1, 2]), to=DOUBLE)
    for axis, length in ((1, shape.width), (0, shape.height)):
        spans = [graph("Gather", part, axis) for part in (size, start, step, offset, filled)]
        coefficients, inside = _coefficients(graph, length, *spans)
        rounded = graph("Floor", graph("Add", graph("Div", _product(graph, values, coefficients), _ONE), 0.5))
        values = graph("Where", inside, graph("Clip", rounded, 0.0, 255.0), _PADDING)
        values = graph("Transpose", values, perm=[0, 1, 3, 2])
    values = graph("Transpose", values, perm=[0, 2, 3, 1])
    if shape.channels in (1, 3):
        values = graph("Expand", values, [1, 1, 1, 3])
    if shape.channels == 1:
        values = graph("Floor", graph("Add", _product(graph, values, _LUMA[:, None]), 0.5))
    return graph("Cast", values, to=UINT8)


def _product(graph: Graph, values: str, matrix: str | np.ndarray) -> str:
    # Without the Reshape, older runtimes fuse the Transpose before it into an operator that they lack for float64.
    return graph("MatMul", graph("Reshape", values, [0, 0, 0, -1]), matrix)


def _coefficients(
    graph: Graph, length: int, size: str, start: str, step: str, offset: str, filled: str
) -> tuple[str, str]:
    """The `size` × `length` matrix for one axis, and which of the `length` pixels are not padding."""
    places = graph("Sub", np.arange(length) + 0.5, offset)
    inside = graph("And", graph("Greater", places, 0.0), graph("Less", places, filled))
    centres = graph("Add", graph("Mul", graph("Where", inside, places, 0.5), step), start)
    sources = graph("Unsqueeze", graph("Range", 0.5, size, 1.0), [1])
    # The filter widens as the picture shrinks, which is what antialiases.
    x, a = graph("Abs", graph("Div", graph("Sub", sources, centres), graph("Max", step, 1.0))), _CUBIC_SLOPE
    near = _polynomial(graph, x, [a + 2, -(a + 3), 0.0, 1.0])
    far = graph("Where", graph("Less", x, 2.0), _polynomial(graph, x, [a, -5 * a, 8 * a, -4 * a]), 0.0)
    weights = graph("Where", graph("Less", x, 1.0), near, far)
    return graph("Round", graph("Mul", graph("Div", weights, graph("ReduceSum", weights, [0])), _ONE)), inside


def _polynomial(graph: Graph, x: str, coefficients: list[float]) -> str:
    """The highest power comes first."""
    value: str | float = coefficients[0]
    for coefficient in coefficients[1:]:
        value = graph("Add", graph("Mul", x, value), coefficient)
    return str(value)


def _as_float32(graph: Graph, values: str) -> str:
    """Pillow holds a crop's corners in single precision."""
    return graph("Cast", graph("Cast", values, to=FLOAT), to=DOUBLE)
