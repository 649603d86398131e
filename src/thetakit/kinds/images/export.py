"""An image model as ONNX: for pictures of any size, or portable, for pictures that the caller has resized."""

import io
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from thetakit.core.errors import InputError
from thetakit.core.library_warnings import silenced
from thetakit.data.dataset import Dataset
from thetakit.evaluation.models import Model
from thetakit.evaluation.predictions import Predictions
from thetakit.export.graph import OPSET, Graph
from thetakit.export.linear import class_logits
from thetakit.export.resizing import resized
from thetakit.io.images.picture import Decoding, Shape, read_pixels
from thetakit.kinds.images.models import NETWORK_SIDES, backbone_of, in_full_precision
from thetakit.kinds.images.record import OpenImageRun
from thetakit.kinds.images.review.examples import unpacked
from thetakit.pipeline.exporting import Arrays, OnnxFile, as_outputs, write_flags, write_predictions
from thetakit.vision.head_graph import write_attention, write_backbone_parts, write_pixel_parts, write_unfamiliar
from thetakit.vision.model import PretrainedModel
from thetakit.vision.out_of_distribution import backbone_columns
from thetakit.vision.transformer_graph import write_backbone

if TYPE_CHECKING:
    from torch import nn

_LINEAR_MODELS = ("hinge", "logistic", "perceptron")
_STRIPED, _STRIPED_FOR_A_BACKBONE = 16, 2
_STRIPE_WIDTH = 5
_RESIZE_RULES = {
    "stretch": "stretch the whole picture",
    "crop": "crop the middle to this aspect",
    "pad": "fit the whole picture in the middle, on grey 128",
}


def to_onnx(run: OpenImageRun, portable: bool) -> tuple[bytes, dict[str, Any]]:
    graph = Graph(portable=True, real=np.float32, batch=1) if portable else Graph()
    pixels, detector = _Pixels(graph, run.details.shape.channels), run.artefacts.review.out_of_distribution
    values, parts = _values_and_parts(graph, pixels, run)

    striped = _striped(run.details.shape, _STRIPED if backbone_of(run.model) is None else _STRIPED_FOR_A_BACKBONE)
    expected = _predictions(run, in_full_precision(run.model), striped)
    metadata = write_predictions(graph, values, run.model, expected.classes)
    metadata["preparation"] = pixels.preparation(run.details.reading.decoding)
    if detector is not None:
        write_flags(graph, "unfamiliar", write_unfamiliar(graph, detector, parts))
    file = OnnxFile(graph, run.record, metadata)
    facts = file.check(pixels.feed(striped), as_outputs(graph, expected))

    # That proved the arithmetic. What a person is told is how near the file comes to `predict` itself.
    pictures = [
        unpacked(sample)[None] for sample in run.artefacts.review.samples if run.details.shape.channels in (1, 3)
    ]
    compared = [
        file.compare(pixels.feed(batch), as_outputs(graph, _predictions(run, run.model, batch)))
        for batch in pictures or [striped]
    ]
    relabelled = np.concatenate([flags for _, flags in compared])
    facts["checked_samples"], facts["different_labels"] = len(relabelled), int(relabelled.sum())
    facts["largest_difference"] = max(difference for difference, _ in compared)
    return file.content, facts | metadata


class _Pixels:
    """The graph's inputs: one of any size, or in a portable graph one for each size that the model sees."""

    def __init__(self, graph: Graph, channels: int) -> None:
        self._graph = graph
        self._names: dict[Shape, str] = {}
        if not graph.portable:
            graph.input("pixels", np.uint8, "height", "width", "channels" if channels in (1, 3) else channels)

    def seen_in(self, shape: Shape) -> str:
        """float32 N×H×W×C."""
        graph = self._graph
        if not graph.portable:
            return graph.cast(resized(graph, "pixels", shape), np.float32)
        if shape not in self._names:
            name = f"pixels_{len(self._names) + 1}" if self._names else "pixels"
            self._names[shape] = graph.input(name, np.float32, shape.channels, shape.height, shape.width)
        return graph("Transpose", self._names[shape], perm=[0, 2, 3, 1])

    def feed(self, pictures: np.ndarray) -> Arrays:
        if not self._graph.portable:
            return {"pixels": pictures}
        return {
            name: _fitted(pictures, shape).transpose(0, 3, 1, 2).astype(np.float32)
            for shape, name in self._names.items()
        }

    def preparation(self, decoding: Decoding) -> dict[str, object]:
        """All that `predict` does to a file and the graph does not."""
        steps = ["Turn the picture upright by its EXIF orientation, and lay any transparency on white."]
        if decoding.colour_profiles:
            steps.append("If the file has a colour profile, convert its colours to sRGB.")
        if decoding.pixel_range is not None:
            steps.append(f"If it has more than 8 bits, scale the values {decoding.pixel_range} to 0 to 255, and clip.")
        if decoding.pages == "channels":
            steps.append("Take each page of a TIFF as a channel.")
        if not self._graph.portable:
            steps.append("Give uint8 N × height × width × channels, in RGB or grey and of any size.")
        for shape, name in self._names.items():
            colours = {1: ", in grey", 3: ", in RGB"}.get(shape.channels, "")
            steps.append(
                f"For {name}, {_RESIZE_RULES[shape.resize]}, and resize to {shape.width} wide and {shape.height} high "
                f"(bicubic with antialiasing, as Pillow does). Give float32 1 × {shape.channels} × {shape.height} × "
                f"{shape.width}{colours}, from 0 to 255."
            )
        return {
            "steps": steps,
            "pixel_range": decoding.pixel_range and list(decoding.pixel_range[:2]),
            "inputs": {name: asdict(shape) for shape, name in self._names.items()},
        }


def _values_and_parts(graph: Graph, pixels: _Pixels, run: OpenImageRun) -> tuple[str, list[str]]:
    """The model's log odds or numbers, and what describes a picture to `OutOfDistribution`."""
    shape, name, backbone = run.details.shape, run.record.model, backbone_of(run.model)
    estimator: Any = run.model.estimator
    if backbone is not None:
        scores, parts = _of_backbone(graph, pixels, backbone)
        if not run.model.classifies:
            return graph("Min", graph("Max", scores, float(estimator.range_[0])), float(estimator.range_[1])), parts
        return graph("Div", scores, float(estimator.temperature_)), parts
    seen = pixels.seen_in(shape)
    parts = write_pixel_parts(graph, seen, shape.height, shape.width)
    if name in NETWORK_SIDES:
        scores = graph.cast(_traced(graph, estimator.network_, seen, shape), graph.real)
        return graph("Div", scores, float(estimator.temperature_)), parts
    if name not in _LINEAR_MODELS:
        raise InputError(f"{name} has no form as ONNX. Predict with thetakit, or export another model.")
    weights = estimator.weights_.astype(float)
    scores = graph.affine(graph.cast(graph("Flatten", seen), graph.real), weights[:, 1:], weights[:, 0])
    return class_logits(graph, scores, estimator), parts


def _of_backbone(graph: Graph, pixels: _Pixels, backbone: PretrainedModel) -> tuple[str, list[str]]:
    scores: list[str] = []
    parts: list[str] = []
    for place, embedding in enumerate(backbone.embeddings):
        encoder, shape = embedding.encoder, embedding.view.shape
        seen, tokens = pixels.seen_in(shape), None
        if embedding.view.mirrored:
            seen = graph("Gather", seen, np.arange(shape.width)[::-1], axis=2)
        if encoder.is_quantised:
            outputs = write_backbone(graph, encoder.layout, encoder.weights, seen, shape.height, shape.width)
            pooled, tokens = outputs.pooled, outputs.tokens
        else:
            pooled = _traced(graph, backbone.network(place).get_submodule("backbone"), seen, shape)
        if place == 0:
            parts = write_backbone_parts(graph, pooled, backbone_columns(encoder.layout.groups, sum(embedding.widths)))
        scores.append(graph("MatMul", graph.cast(pooled, graph.real), backbone.slopes[place].T))
        if (head := backbone.attention) is not None and tokens is not None and place == backbone.attended:
            scores.append(write_attention(graph, head, tokens))
    return graph("Add", graph("Sum", *scores), backbone.weights[:, 0]), parts


def _traced(graph: Graph, network: "nn.Module", pixels: str, shape: Shape) -> str:
    import torch

    file, example = io.BytesIO(), torch.zeros((1 if graph.portable else 2, shape.height, shape.width, shape.channels))
    options: dict[str, Any] = {"input_names": ["pixels"], "output_names": ["scores"], "opset_version": OPSET}
    if not graph.portable:
        options["dynamic_axes"] = {"pixels": {0: "N"}}
    with silenced(), torch.no_grad():
        # The tracing exporter takes a second, and needs no further package.
        try:
            torch.onnx.export(network, (example,), file, dynamo=False, **options)  # type: ignore[arg-type]
        # It lacks some operators of timm's networks, and it is deprecated, so a later torch may lack it altogether.
        except (RuntimeError, TypeError, ImportError) as error:
            cause = str(error).strip().partition("\n")[0][:160]
            raise InputError(
                f"PyTorch {torch.__version__} cannot write this network as ONNX ({cause}). "
                "Export with PyTorch 2.14, or train with the default backbone, whose export needs no PyTorch."
            ) from None
    return graph.include(file.getvalue(), pixels)[0]


def _predictions(run: OpenImageRun, model: Model, pictures: np.ndarray) -> Predictions:
    inputs = _fitted(pictures, run.details.shape) if backbone_of(model) is None else pictures
    return model.predict(Dataset(inputs, np.arange(len(inputs)), label_names=run.details.label_names))


def _fitted(pictures: np.ndarray, shape: Shape) -> np.ndarray:
    return np.array([read_pixels(picture, shape)[0] for picture in pictures])


def _striped(shape: Shape, count: int) -> np.ndarray:
    """Pictures of another size and shape than the model's, so that the check covers the resizing.

    Pillow rounds after each axis, in an order of its own choosing. On stripes the order makes no difference.
    """
    height, width, channels = shape.height * 3 // 2 + 1, shape.width * 2 + 1, shape.channels
    levels = np.random.default_rng(0).integers(256, size=(count, max(height, width), channels), dtype=np.uint8)
    stripes = levels.repeat(_STRIPE_WIDTH, axis=1)
    samples = np.empty((count, height, width, channels), np.uint8)
    samples[::2], samples[1::2] = stripes[::2, :height, None], stripes[1::2, None, :width]
    return samples
