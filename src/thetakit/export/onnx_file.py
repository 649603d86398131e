"""A run as an ONNX file, which is written only if ONNX Runtime predicts with it what the run does."""

import json
from typing import Any

import numpy as np
import onnx

from thetakit._version import __version__
from thetakit.core import onnx_runtime
from thetakit.core.errors import InputError, ignoring
from thetakit.core.threads import thread_count
from thetakit.data.dataset import Dataset
from thetakit.evaluation.decision import Decision
from thetakit.evaluation.models import Model
from thetakit.export.graph import FLOAT, Exported, Graph, sigmoid
from thetakit.runs.record import RunRecord

TOLERANCE = 1e-4
# Protobuf's limit.
MAX_BYTES = 2**31 - 2**20


def predictor_file(
    graph: Graph, exported: Exported, record: RunRecord[Any], model: Model, label_names: np.ndarray | None = None
) -> tuple[bytes, dict[str, Any]]:
    """`checked_file` for a model of numbers or classes, once the run's temperature and threshold are added."""
    count = len(next(iter(exported.feed.values())))
    samples = Dataset(exported.inputs, np.arange(count), extras=exported.extras, label_names=label_names)
    # The samples hold missing values and new levels on purpose.
    with ignoring("missing-values", "unseen-level", "out-of-range"):
        expected = model.predict(samples)
    if not model.classifies:
        values = exported.values
        if model.decision.floor is not None:
            values = graph("Max", values, float(model.decision.floor))
        graph.output("prediction", graph("Squeeze", values, [1]), float)
        return checked_file(graph, exported, record, {"prediction": expected.predicted})
    exported.metadata["classes"] = classes = [str(name) for name in np.asarray(expected.classes)]
    decision = model.decision
    logits = graph("Div", exported.values, float(decision.temperature))
    if model.task == "multilabel":
        probabilities = sigmoid(graph, logits)
        present = graph("GreaterOrEqual", probabilities, float(decision.threshold or 0.5))
        graph.output("labels", present, bool, len(classes))
    else:
        probabilities = graph("Softmax", logits, axis=1)
        choice = _choice(graph, probabilities, classes, decision)
        graph.output("label", graph("Gather", np.array(classes, object), choice), str)
    graph.output("probabilities", graph("Cast", probabilities, to=FLOAT), np.float32, len(classes))
    outputs = {"label": expected.predicted, "probabilities": np.asarray(expected.probabilities)}
    return checked_file(graph, exported, record, outputs)


def checked_file(
    graph: Graph, exported: Exported, record: RunRecord[Any], expected: dict[str, np.ndarray]
) -> tuple[bytes, dict[str, Any]]:
    """The file, and what the check found. `expected` has the graph's outputs for the feed, in their order."""
    metadata = {"thetakit": __version__, "kind": record.kind, "model": record.model, **exported.metadata}
    model = graph.model({name: json.dumps(value, ensure_ascii=False) for name, value in metadata.items()})
    if sum(len(constant.raw_data) for constant in model.graph.initializer) > MAX_BYTES:
        raise InputError("The model is larger than the 2 GB that one ONNX file can hold. Train a smaller one.")
    onnx.checker.check_model(content := model.SerializeToString())
    options = onnx_runtime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 3
    session = onnx_runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
    found = dict(zip(expected, session.run(None, exported.feed), strict=True))
    return content, {
        "inputs": [given.name for given in session.get_inputs()],
        "outputs": [result.name for result in session.get_outputs()],
        "checked_samples": len(next(iter(found.values()))),
        "largest_difference": _checked_difference(found, expected, record.decision.threshold),
    }


def _choice(graph: Graph, probabilities: str, classes: list[str], decision: Decision) -> str:
    if decision.threshold is None:
        return graph("ArgMax", probabilities, axis=1, keepdims=0)
    code = decision.positive_column(np.array(classes))
    others = graph("ArgMax", graph("Sub", probabilities, 2.0 * (np.arange(len(classes)) == code)), axis=1, keepdims=0)
    reached = graph("GreaterOrEqual", graph("Gather", probabilities, code, axis=1), float(decision.threshold))
    return graph("Where", reached, code, others)


def _checked_difference(
    found: dict[str, np.ndarray], expected: dict[str, np.ndarray], threshold: float | None
) -> float:
    """Of probabilities; or of numbers, as a share of their size."""
    differences, changed = [], 0
    for name in expected.keys() - {"label"}:
        size = 1 if name == "probabilities" else np.abs(expected[name]) + np.median(np.abs(expected[name])) + 1e-300
        differences.append(np.max(np.abs(found[name] - expected[name]) / size))
    if "label" in expected:
        chances, labels = expected["probabilities"], expected["label"]
        differs = found["label"] != (labels.astype(str) if labels.ndim == 1 else labels)
        # Rounding may tip a sample that lies on the edge between two answers.
        edge = np.abs(chances - (threshold or 0.5)).min(axis=1) <= TOLERANCE
        edge |= (np.ptp(np.sort(chances)[:, -2:], axis=1) <= 2 * TOLERANCE) & (labels.ndim == 1)
        changed = int((differs.reshape(len(edge), -1).any(axis=1) & ~edge).sum())
    if changed or not np.max(differences) <= TOLERANCE:
        raise InputError(
            f"ONNX Runtime does not give this run's predictions: {changed:,} labels differ, and numbers by up to "
            f"{np.max(differences):.2g}. Nothing was written. Predict with thetakit, or export another model."
        )
    return float(np.max(differences))
