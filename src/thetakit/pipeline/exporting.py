"""A run as an ONNX file, which is written only if ONNX Runtime predicts with it what the run does."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import pandas as pd

from thetakit._version import __version__
from thetakit.core import onnx_runtime
from thetakit.core.errors import InputError, ignoring
from thetakit.core.threads import thread_count
from thetakit.data.dataset import Dataset
from thetakit.evaluation.decision import Decision
from thetakit.evaluation.models import Model
from thetakit.evaluation.predictions import Predictions
from thetakit.export.graph import Graph, sigmoid
from thetakit.runs.record import RunRecord

TOLERANCE = 1e-4
# Protobuf's limit.
MAX_BYTES = 2**31 - 2**20

# By the names of a graph's inputs or outputs, with a row a sample.
Arrays = dict[str, np.ndarray]


@dataclass
class Exported:
    """A model up to its last step, and samples on which to check it."""

    # N × classes or labels, as log odds; or N × outputs predictions.
    values: str
    # The samples as the graph takes them, and as the estimator does.
    feed: Arrays
    inputs: Any
    extras: Arrays = field(default_factory=dict)
    # What a caller has to do before the graph, as JSON.
    metadata: dict[str, object] = field(default_factory=dict)


class OnnxFile:
    """A finished graph, opened in ONNX Runtime."""

    def __init__(self, graph: Graph, record: RunRecord[Any], metadata: Mapping[str, object]) -> None:
        metadata = {"thetakit": __version__, "kind": record.kind, "model": record.model, **metadata}
        if graph.input_codes:
            metadata["codes"] = {name: codes._asdict() for name, codes in graph.input_codes.items()}
        self.content = graph.serialised({key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()})
        if len(self.content) > MAX_BYTES:
            raise InputError("The model is larger than the 2 GB that one ONNX file can hold. Train a smaller one.")
        onnx.checker.check_model(self.content)
        options = onnx_runtime.SessionOptions()
        options.intra_op_num_threads = thread_count()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        self._session = onnx_runtime.InferenceSession(self.content, options, ["CPUExecutionProvider"])
        self._graph, self._threshold = graph, record.decision.threshold

    def compare(self, feed: Arrays, expected: Arrays) -> tuple[float, np.ndarray]:
        """The largest difference of any number, and which samples get another label.

        `expected` has the first of the graph's outputs, in their order. Probabilities are compared as they are, and
        other numbers as a share of their size.
        """
        found = dict(zip(expected, self._outputs(feed), strict=False))
        differences, relabelled = [], np.zeros(len(next(iter(found.values()))), bool)
        for name, values in expected.items():
            if name in ("label", "labels"):
                relabelled = (found[name] != values).reshape(len(values), -1).any(axis=1)
            else:
                size = 1 if name == "probabilities" else np.abs(values) + np.median(np.abs(values)) + 1e-300
                differences.append(np.max(np.abs(found[name] - values) / size))
        return float(np.max(differences)), relabelled

    def check(self, feed: Arrays, expected: Arrays) -> dict[str, object]:
        """Facts about the file, as JSON. It is an error if it does not give what is `expected`."""
        difference, relabelled = self.compare(feed, expected)
        if relabelled.any():
            # Rounding may tip a sample that lies on the edge between two answers.
            chances = expected["probabilities"]
            relabelled &= np.abs(chances - (self._threshold or 0.5)).min(axis=1) > TOLERANCE
            if "label" in expected:
                relabelled &= np.ptp(np.sort(chances)[:, -2:], axis=1) > 2 * TOLERANCE
        if relabelled.any() or not difference <= TOLERANCE:
            raise InputError(
                f"ONNX Runtime does not give this run's predictions: {relabelled.sum():,} labels differ, and numbers "
                f"by up to {difference:.2g}. Nothing was written. Predict with thetakit, or export another model."
            )
        return {
            "inputs": [given.name for given in self._session.get_inputs()],
            "outputs": [result.name for result in self._session.get_outputs()],
            "checked_samples": len(relabelled),
            "largest_difference": difference,
            "different_labels": 0,
        }

    def _outputs(self, feed: Arrays) -> list[np.ndarray]:
        feed = dict(feed)
        for name, (code_of, otherwise) in self._graph.input_codes.items():
            codes = pd.Series(feed[name].ravel()).map(code_of).fillna(otherwise)
            feed[name] = codes.to_numpy(np.int64).reshape(feed[name].shape)
        if self._graph.batch != 1:
            return self._session.run(None, feed)
        rows = range(len(next(iter(feed.values()))))
        each = [self._session.run(None, {name: values[[row]] for name, values in feed.items()}) for row in rows]
        return [np.concatenate(parts) for parts in zip(*each, strict=True)]


def predictor_file(
    graph: Graph, exported: Exported, record: RunRecord[Any], model: Model
) -> tuple[bytes, dict[str, Any]]:
    """The checked file of a model of numbers or classes, and facts about it."""
    count = len(next(iter(exported.feed.values())))
    # The samples hold missing values and new levels on purpose.
    with ignoring("missing-values", "unseen-level", "out-of-range", "unknown-text"):
        predictions = model.predict(Dataset(exported.inputs, np.arange(count), extras=exported.extras))
    metadata = exported.metadata | write_predictions(graph, exported.values, model, predictions.classes)
    file = OnnxFile(graph, record, metadata)
    return file.content, file.check(exported.feed, as_outputs(graph, predictions))


def write_predictions(graph: Graph, values: str, model: Model, classes: np.ndarray | None) -> dict[str, object]:
    """Add the outputs, which apply the run's temperature and threshold. Returns the metadata that explains them."""
    decision = model.decision
    if classes is None:
        if decision.floor is not None:
            values = graph("Max", values, float(decision.floor))
        graph.output("prediction", graph("Reshape", values, [-1]), graph.real)
        return {}
    names = [str(name) for name in classes]
    logits = graph("Div", values, float(decision.temperature))
    if model.task == "multilabel":
        probabilities = sigmoid(graph, logits)
        write_flags(graph, "labels", graph("GreaterOrEqual", probabilities, decision.threshold or 0.5), len(names))
    else:
        probabilities = graph("Softmax", logits, axis=1)
        ranked = _with_threshold(graph, probabilities, classes, decision)
        if graph.portable:
            graph.output("label", _position_of_largest(graph, ranked, len(names)), np.float32)
        else:
            choice = graph("ArgMax", ranked, axis=1, keepdims=0)
            graph.output("label", graph("Gather", np.array(names, object), choice), str)
    graph.output("probabilities", graph.cast(probabilities, np.float32), np.float32, len(names))
    positive = None if decision.threshold is None else decision.positive
    return {"classes": names, "threshold": decision.threshold, "positive": positive}


def write_flags(graph: Graph, name: str, flags: str, *shape: int) -> None:
    """An output of truth values, which a portable graph gives as 0 and 1."""
    if graph.portable:
        graph.output(name, graph.cast(flags, np.float32), np.float32, *shape)
    else:
        graph.output(name, flags, bool, *shape)


def as_outputs(graph: Graph, predictions: Predictions) -> Arrays:
    """What the outputs of `write_predictions` should be."""
    predicted, chances = predictions.predicted, predictions.probabilities
    if chances is None:
        return {"prediction": predicted}
    if predicted.ndim == 2:
        return {"labels": predicted, "probabilities": chances}
    labels = pd.Index(predictions.classes).get_indexer(predicted) if graph.portable else predicted.astype(str)
    return {"label": labels, "probabilities": chances}


def _with_threshold(graph: Graph, probabilities: str, classes: np.ndarray, decision: Decision) -> str:
    """The positive class is put above all others where it reaches the threshold, and below them elsewhere."""
    if decision.threshold is None:
        return probabilities
    is_positive = 1.0 * (np.arange(len(classes)) == decision.positive_column(classes))
    reached = graph.cast(graph("GreaterOrEqual", probabilities, float(decision.threshold)), graph.real)
    return graph("Add", probabilities, graph("Mul", graph("Sub", reached, 0.5), 4 * is_positive[None]))


def _position_of_largest(graph: Graph, values: str, count: int) -> str:
    """In float32. OpenCV 4 gives wrong numbers for an ArgMax that is cast."""
    behind = graph.cast(graph("Less", values, graph("ReduceMax", values, [1])), np.float32)
    positions = graph("Add", graph("Mul", behind, np.float32(count)), np.arange(count, dtype=np.float32)[None])
    return graph("Reshape", graph("ReduceMin", positions, [1]), [-1])
