"""A sequence classifier as ONNX."""

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from thetakit.data.sequences import MOST_DEVIATIONS, Channels
from thetakit.export.convolutions import convolution_scores
from thetakit.export.graph import DOUBLE, FLOAT, Graph
from thetakit.export.linear import as_logits
from thetakit.export.recurrent import as_array, unrolled
from thetakit.export.text import TEXT_FORM, sample_texts, text_scores
from thetakit.kinds.sequences.record import OpenSequenceRun
from thetakit.linear import NgramClassifier, RocketClassifier
from thetakit.neural.preprocessing import UNKNOWN_TOKEN, Vocabulary
from thetakit.pipeline.exporting import Exported, predictor_file

if TYPE_CHECKING:
    from thetakit.neural import SequenceClassifier

_SAMPLES, _STEPS = 40, 24


class _Input(NamedTuple):
    """The first part of the graph, with samples to check the whole of it on."""

    features: str
    samples: list[str] | list[np.ndarray]
    lengths: np.ndarray
    # The graph's input: its name, what it is fed for those samples, and how to prepare that.
    name: str
    feed: np.ndarray
    description: str

    def exported(self, logits: str) -> Exported:
        feed = {self.name: self.feed, "lengths": self.lengths}
        inputs = {self.name: self.description, "lengths": "the number of steps before the padding"}
        return Exported(logits, feed, self.samples, metadata={"inputs": inputs})


def to_onnx(run: OpenSequenceRun, portable: bool) -> tuple[bytes, dict[str, Any]]:
    graph, estimator = Graph(portable=portable), run.model.estimator
    if isinstance(estimator, RocketClassifier):
        exported = _rocket(graph, estimator)
    elif isinstance(estimator, NgramClassifier):
        exported = _ngrams(graph, estimator)
    else:
        exported = _recurrent(graph, cast("SequenceClassifier", estimator))
    return predictor_file(graph, exported, run.record, run.model)


def _ngrams(graph: Graph, estimator: NgramClassifier) -> Exported:
    ((name, vocabulary),) = estimator.vocabularies_.items()
    scores = text_scores(graph, graph.input(name, str), vocabulary, estimator.text_weights_[name])
    logits = as_logits(graph, graph("Add", scores, estimator.intercepts_), len(estimator.classes_))
    texts = np.array(sample_texts(vocabulary, _SAMPLES), object)
    return Exported(logits, {name: texts}, texts, metadata={"inputs": {name: TEXT_FORM}})


def _tokens(graph: Graph, vocabulary: Vocabulary, embedding: np.ndarray) -> _Input:
    rng = np.random.default_rng(0)
    numbers = {token: number for number, token in enumerate(vocabulary.tokens, start=1)}
    codes = graph.codes(graph.input("tokens", str, "steps"), numbers, UNKNOWN_TOKEN)
    separator = " " if vocabulary.unit == "word" else ""
    drawn = (rng.choice([*numbers, "x"], size) for size in rng.integers(1, _STEPS + 1, _SAMPLES))
    texts = [" ".join(separator.join(["x", *tokens]).split()) for tokens in drawn]
    split = [vocabulary.split(text) for text in texts]
    lengths = np.array([len(tokens) for tokens in split])
    padded = np.array([tokens + [""] * (lengths.max() - len(tokens)) for tokens in split], object)
    form = "NFKC form" if vocabulary.keeps_case else "NFKC form and lower case"
    units = "characters" if vocabulary.unit == "character" else "words, punctuation marks and Chinese characters"
    description = f"the text in {form}, with single spaces, split into {units}"
    return _Input(graph("Gather", embedding, codes), texts, lengths, "tokens", padded, description)


def _values(graph: Graph, channels: Channels) -> _Input:
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, _STEPS + 1, _SAMPLES)
    values = graph.input("values", float, "steps", len(channels.mean))
    standardised = graph("Div", graph("Sub", values, channels.mean), channels.scale)
    features = graph("Cast", graph("Clip", standardised, -MOST_DEVIATIONS, MOST_DEVIATIONS), to=FLOAT)
    padded = rng.normal(channels.mean, channels.scale, (_SAMPLES, _STEPS, len(channels.mean)))
    sequences = [sequence[:length] for sequence, length in zip(padded, lengths, strict=True)]
    description = "float64 without missing values, padded at the end with any finite number"
    return _Input(features, sequences, lengths, "values", padded, description)


def _rocket(graph: Graph, estimator: RocketClassifier) -> Exported:
    given, channels = _values(graph, estimator.channels_), len(estimator.channels_.mean)
    lengths = graph.input("lengths", np.int64)
    scores = convolution_scores(graph, given.features, lengths, channels, estimator.convolutions_, estimator.weights_)
    return given.exported(graph("Div", graph("Add", scores, estimator.intercept_), float(estimator.temperature_)))


def _recurrent(graph: Graph, estimator: "SequenceClassifier") -> Exported:
    network, encoder = estimator.network_, estimator.encoder_
    if isinstance(encoder, Vocabulary):
        given = _tokens(graph, encoder, as_array(network.embedding.weight))
    else:
        given = _values(graph, encoder)
    lengths = graph.input("lengths", np.int64)
    states, last = unrolled(graph, estimator, graph("Transpose", given.features, perm=[1, 0, 2]), lengths)
    steps = graph("Range", 0, graph("Gather", graph("Shape", states), 0), 1)
    real = graph("Unsqueeze", graph("Less", graph("Unsqueeze", steps, [1]), lengths), [2])
    summaries = [last] if "last" in network.poolings else []
    if "mean" in network.poolings:
        total = graph("ReduceSum", graph("Where", real, states, np.float32(0)), [0], keepdims=0)
        summaries.append(graph("Div", total, graph("Cast", graph("Unsqueeze", lengths, [1]), to=FLOAT)))
    if "max" in network.poolings:
        summaries.append(graph("ReduceMax", graph("Where", real, states, np.float32(-np.inf)), [0], keepdims=0))
    head = (as_array(part)[estimator.output_of_class_] for part in (network.head.weight, network.head.bias))
    logits = graph("Cast", graph.affine(graph("Concat", *summaries, axis=1), *head), to=DOUBLE)
    return given.exported(logits)
