"""A sequence classifier as ONNX."""

from typing import Any

import numpy as np

from thetakit.export.graph import DOUBLE, FLOAT, Exported, Graph
from thetakit.export.onnx_file import predictor_file
from thetakit.export.recurrent import as_array, unrolled
from thetakit.kinds.sequences.record import OpenSequenceRun
from thetakit.neural.preprocessing import MOST_DEVIATIONS, UNKNOWN_TOKEN, Vocabulary, tokenise

_SAMPLES, _STEPS = 40, 24


def to_onnx(run: OpenSequenceRun) -> tuple[bytes, dict[str, Any]]:
    graph = Graph()
    return predictor_file(graph, _classifier(graph, run.model.estimator), run.record, run.model)


def _classifier(graph: Graph, estimator: Any) -> Exported:
    network, encoder, rng = estimator.network_, estimator.encoder_, np.random.default_rng(0)
    sizes = rng.integers(1, _STEPS + 1, _SAMPLES)
    if isinstance(encoder, Vocabulary):
        numbers = {token: number for number, token in enumerate(encoder.tokens, start=1)}
        codes = graph.codes(graph.input("tokens", str, "steps"), numbers, UNKNOWN_TOKEN)
        features = graph("Gather", as_array(network.embedding.weight), codes)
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
    states, last = unrolled(graph, estimator, graph("Transpose", features, perm=[1, 0, 2]), lengths)
    steps = graph("Range", 0, graph("Gather", graph("Shape", states), 0), 1)
    real = graph("Unsqueeze", graph("Less", graph("Unsqueeze", steps, [1]), lengths), [2])
    summaries = [last] * ("last" in network.poolings)
    if "mean" in network.poolings:
        total = graph("ReduceSum", graph("Where", real, states, np.float32(0)), [0], keepdims=0)
        summaries.append(graph("Div", total, graph("Cast", graph("Unsqueeze", lengths, [1]), to=FLOAT)))
    if "max" in network.poolings:
        summaries.append(graph("ReduceMax", graph("Where", real, states, np.float32(-np.inf)), [0], keepdims=0))
    head = (as_array(part)[estimator.output_of_class_] for part in (network.head.weight, network.head.bias))
    logits = graph("Cast", graph.affine(graph("Concat", *summaries, axis=1), *head), to=DOUBLE)
    metadata = {"inputs": form | {"lengths": "the number of steps before the padding"}}
    return Exported(logits, feed | {"lengths": sizes}, inputs, metadata=metadata)
