"""What reads a backbone's features, as ONNX. Each function mirrors one on arrays, in operators that OpenCV has too."""

from collections.abc import Sequence

import numpy as np

from thetakit.export.graph import Graph
from thetakit.vision.attention_head import AttentionHead
from thetakit.vision.neighbours import area_weights
from thetakit.vision.out_of_distribution import COLOUR_CELLS, CONTRAST_CELLS, OutOfDistribution


def write_attention(graph: Graph, head: AttentionHead, tokens: str) -> str:
    """`AttentionHead.scores`."""
    shares = graph("Softmax", graph("Transpose", graph("MatMul", tokens, head.queries.T), perm=[0, 2, 1]), axis=2)
    means = graph.cast(graph("Flatten", graph("MatMul", shares, tokens)), graph.real)
    return graph("MatMul", means, head.values.reshape(-1, head.values.shape[2]))


def write_unfamiliar(graph: Graph, detector: OutOfDistribution, parts: Sequence[str]) -> str:
    """`OutOfDistribution.unfamiliar`, for float32 `parts`."""
    scaled = [graph("Mul", part, np.float32(scale)) for scale, part in zip(detector.scales, parts, strict=False)]
    points = graph("Sub", graph("Concat", *scaled, axis=1), detector.centre.astype(np.float32))
    references = detector.references.astype(np.float32)
    # The squared distances, less the point's own squared length and negated, so that the nearest are the largest.
    nearness = graph.affine(points, 2 * references, -np.square(references).sum(axis=1))
    nearest = graph.several(2, "TopK", nearness, [detector.neighbours], axis=1)[0]
    lengths = graph("ReduceSum", graph("Mul", points, points), [1])
    distances = graph("Sub", lengths, graph("ReduceMean", nearest, [1]))
    return graph("Greater", graph("Reshape", distances, [-1]), np.float32(detector.threshold))


def write_backbone_parts(graph: Graph, pooled: str, columns: Sequence[slice]) -> list[str]:
    parts = [graph("Slice", pooled, [span.start], [span.stop], [1]) for span in columns]
    return [graph("Div", part, graph("Sqrt", graph("ReduceSum", graph("Mul", part, part), [1]))) for part in parts]


def write_pixel_parts(graph: Graph, pixels: str, height: int, width: int) -> list[str]:
    """`pixel_parts`, for float32 N×H×W×C `pixels`."""
    planes = graph("Div", graph("Transpose", pixels, perm=[0, 3, 1, 2]), np.float32(255))

    def means(values: str, cells: int) -> str:
        for side in (width, height):
            values = graph("Transpose", graph("MatMul", values, area_weights(side, cells).T), perm=[0, 1, 3, 2])
        return graph("Flatten", values)

    mean = means(planes, CONTRAST_CELLS)
    variances = graph("Sub", means(graph("Mul", planes, planes), CONTRAST_CELLS), graph("Mul", mean, mean))
    return [means(planes, COLOUR_CELLS), graph("Sqrt", graph("Relu", variances))]
