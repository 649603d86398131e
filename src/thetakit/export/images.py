"""Image models, from uint8 pixels."""

import io
import warnings
from typing import Any

import numpy as np
import onnx
from PIL import Image

from thetakit.export.graph import DOUBLE, FLOAT, OPSET, Exported, Graph
from thetakit.export.linear import class_logits
from thetakit.runs.folder import SavedRun

_MADE_UP = 16
_RESIZING = {
    "crop": "cut the largest centred part that has the input's proportions, and resize it",
    "pad": "resize the whole picture to fit, and centre it on grey 128",
    "stretch": "resize the whole picture",
}


def build(graph: Graph, run: SavedRun, estimator: Any) -> Exported:
    shape = run.record["preprocessing"]["shape"]
    dimensions = shape["height"], shape["width"], shape["channels"]
    pixels, samples = graph.input("pixels", np.uint8, *dimensions), _samples(run, dimensions)
    if hasattr(estimator, "network_"):
        scores = graph("Cast", graph.include(_traced(estimator.network_, samples), pixels), to=DOUBLE)
        logits = graph("Div", scores, float(estimator.temperature_))
    else:
        flat = graph("Cast", graph("Flatten", graph("Cast", pixels, to=FLOAT)), to=DOUBLE)
        logits = class_logits(graph, graph.affine(flat, estimator.weights_[:, 1:], estimator.weights_[:, 0]), estimator)
    rule = (
        f"Turn upright by EXIF, lay transparency on white, then {_RESIZING[shape['resize']]} (bicubic, anti-aliased)."
    )
    return Exported(logits, {"pixels": samples}, samples, metadata={"resize": shape | {"rule": rule}})


def _traced(network: Any, samples: np.ndarray) -> onnx.ModelProto:
    import torch

    file, names = io.BytesIO(), {"input_names": ["pixels"], "output_names": ["scores"]}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The tracing exporter takes a second, and needs no further package.
        options: dict[str, Any] = {"opset_version": OPSET, "dynamic_axes": {"pixels": {0: "N"}}, **names}
        torch.onnx.export(network, (torch.tensor(samples[:2]),), file, dynamo=False, **options)  # type: ignore[arg-type]
    return onnx.load_from_string(file.getvalue())


def _samples(run: SavedRun, dimensions: tuple[int, int, int]) -> np.ndarray:
    """Blotches, and the real pictures that the report shows."""
    height, width, channels = dimensions
    coarse = np.random.default_rng(0).integers(256, size=(_MADE_UP * channels, 4, 4), dtype=np.uint8)
    planes = np.array([np.asarray(Image.fromarray(plane).resize((width, height))) for plane in coarse])
    parts = [planes.reshape(_MADE_UP, channels, height, width).transpose(0, 2, 3, 1)]
    parts += [run.evidence["mistakes"]["pixels"]] if "mistakes" in run.evidence else []
    return np.ascontiguousarray(np.concatenate(parts))
