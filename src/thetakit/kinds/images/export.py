"""An image model as ONNX, from uint8 pictures of any size."""

import io
from copy import copy
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from thetakit.core.errors import InputError
from thetakit.core.library_warnings import silenced
from thetakit.data.dataset import Dataset
from thetakit.export.graph import DOUBLE, FLOAT, OPSET, Graph
from thetakit.export.linear import class_logits
from thetakit.export.resizing import resized
from thetakit.io.images.picture import Shape, read_pixels
from thetakit.kinds.images.models import NETWORK_SIDES, backbone_of
from thetakit.kinds.images.record import OpenImageRun
from thetakit.pipeline.exporting import OnnxFile, as_outputs, write_predictions

if TYPE_CHECKING:
    from torch import nn

    from thetakit.vision.model import PretrainedModel

_LINEAR_MODELS = ("hinge", "logistic", "perceptron")
_SAMPLES, _SAMPLES_FOR_A_BACKBONE = 16, 4
_STRIPE_WIDTH = 5
_RULE = "Turn the picture upright by EXIF and lay transparency on white. The model resizes it itself."


def to_onnx(run: OpenImageRun, portable: bool) -> tuple[bytes, dict[str, Any]]:
    graph, shape, model, backbone = Graph(), run.details.shape, run.model, backbone_of(run.model)
    estimator: Any = copy(model.estimator)
    pixels = graph.input(
        "pixels", np.uint8, "height", "width", "channels" if shape.channels in (1, 3) else shape.channels
    )
    samples = _samples(shape, _SAMPLES if backbone is None else _SAMPLES_FOR_A_BACKBONE)
    fitted = np.array([read_pixels(sample, shape)[0] for sample in samples])
    if backbone is not None:
        # The file holds 8-bit weights, and computes in float32 as `predict` does for close calls.
        estimator.pretrained_ = replace(backbone, exact=True)
        values = _scores_of_backbone(graph, pixels, backbone)
    elif run.record.model in NETWORK_SIDES:
        values = _traced(graph, estimator.network_, resized(graph, pixels, shape), shape, "scores")
    elif run.record.model in _LINEAR_MODELS:
        flat = graph("Cast", graph("Flatten", graph("Cast", resized(graph, pixels, shape), to=FLOAT)), to=DOUBLE)
        values = class_logits(graph, graph.affine(flat, estimator.weights_[:, 1:], estimator.weights_[:, 0]), estimator)
    else:
        raise InputError(f"{run.record.model} has no form as ONNX. Predict with thetakit, or export another model.")
    if not model.classifies:
        values = graph("Clip", values, *estimator.range_)
    elif run.record.model not in _LINEAR_MODELS:
        values = graph("Div", values, float(estimator.temperature_))
    inputs = Dataset(
        fitted if backbone is None else samples, np.arange(len(samples)), label_names=run.details.label_names
    )
    predictions = replace(model, estimator=estimator).predict(inputs)
    metadata = write_predictions(graph, values, model, predictions.classes) | {
        "resize": asdict(shape) | {"rule": _RULE}
    }
    file = OnnxFile(graph, run.record, metadata)
    return file.content, file.check({"pixels": samples}, as_outputs(graph, predictions))


def _scores_of_backbone(graph: Graph, pixels: str, backbone: "PretrainedModel") -> str:
    scores = []
    for number, view in enumerate(backbone.views):
        shape, name = view.shape, f"view{number}"
        seen = resized(graph, pixels, shape)
        if view.mirrored:
            seen = graph("Gather", seen, np.arange(shape.width)[::-1], axis=2)
        if not backbone.encoder.is_quantised:
            scores.append(_traced(graph, replace(backbone, views=(view,)).network(), seen, shape, name))
            continue
        network = backbone.encoder.graph(shape.height, shape.width).SerializeToString()
        features = graph("Slice", graph.include(network, seen)[0], [0], [backbone.weights.shape[1] - 1], [1])
        scores.append(graph.affine(graph("Cast", features, to=DOUBLE), backbone.weights[:, 1:], backbone.weights[:, 0]))
    return graph("Div", graph("Sum", *scores), float(len(scores)))


def _traced(graph: Graph, network: "nn.Module", pixels: str, shape: Shape, name: str) -> str:
    import torch

    file, example = io.BytesIO(), torch.zeros((2, shape.height, shape.width, shape.channels), dtype=torch.uint8)
    options: dict[str, Any] = {"input_names": ["pixels"], "output_names": ["scores"], "opset_version": OPSET}
    with silenced(), torch.no_grad():
        # The tracing exporter takes a second, and needs no further package.
        try:
            torch.onnx.export(network, (example,), file, dynamo=False, dynamic_axes={"pixels": {0: "N"}}, **options)  # type: ignore[arg-type]
        # It lacks some operators of timm's networks, and it is deprecated, so a later torch may lack it altogether.
        except (RuntimeError, TypeError, ImportError) as error:
            cause = str(error).strip().partition("\n")[0][:160]
            raise InputError(
                f"PyTorch {torch.__version__} cannot write this network as ONNX ({cause}). "
                "Export with PyTorch 2.14, or train with the default backbone, whose export needs no PyTorch."
            ) from None
    return graph("Cast", graph.include(file.getvalue(), pixels)[0], to=DOUBLE)


def _samples(shape: Shape, count: int) -> np.ndarray:
    """Stripes of another size and shape than the model's, so that the check covers the resizing.

    Pillow rounds after each axis, in an order of its own choosing. On stripes the order makes no difference.
    """
    height, width, channels = shape.height * 3 // 2 + 1, shape.width * 2 + 1, shape.channels
    levels = np.random.default_rng(0).integers(256, size=(count, max(height, width), channels), dtype=np.uint8)
    stripes = levels.repeat(_STRIPE_WIDTH, axis=1)
    samples = np.empty((count, height, width, channels), np.uint8)
    samples[::2], samples[1::2] = stripes[::2, :height, None], stripes[1::2, None, :width]
    return samples
