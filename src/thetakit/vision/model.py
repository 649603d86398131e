"""Fitted backbones and heads: from pictures to scores, and to the evidence for them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import special

from thetakit.core.pixels import PixelRange
from thetakit.core.state import Tree
from thetakit.core.threads import parallel_map
from thetakit.io.images.lazy import lazy_pictures, pixels_of
from thetakit.io.images.picture import Decoding, Shape, UnreadablePicture
from thetakit.vision.attention_head import AttentionHead
from thetakit.vision.embedding import Embedding, Features, View
from thetakit.vision.encoder import Encoder, torch_side
from thetakit.vision.layout import POOLINGS
from thetakit.vision.problem import Task

if TYPE_CHECKING:
    from torch import nn

# 8-bit activations move a score by about 6% of its spread over the pictures. A safe lead is over three times that.
_SAFE_SHARE_OF_SPREAD = 0.2


@dataclass(frozen=True, eq=False)
class PretrainedModel:
    """`X` is whatever `ImageEmbedder` takes, or lazy pictures. A model that was saved or pickled runs on the CPU."""

    # The first one shows and compares pictures.
    embeddings: tuple[Embedding, ...]
    # Outputs × (1 + features), with the bias first, for the pooled features of all embeddings side by side.
    weights: np.ndarray
    decoding: Decoding
    task: Task
    attention: AttentionHead | None = None
    # The place of the embedding whose tokens `attention` reads.
    attended: int = 0
    # The mean pooled features of the training pictures. Evidence is what a picture adds to them.
    centre: np.ndarray | None = None
    # A class that leads by less, or a label that is nearer to its boundary, is a close call.
    safe_lead: float = 0.0
    # Whether all activations stay in float32.
    exact: bool = False

    @property
    def encoder(self) -> Encoder:
        return self.embeddings[0].encoder

    @property
    def shape(self) -> Shape:
        return self.embeddings[0].view.shape

    @cached_property
    def slopes(self) -> list[np.ndarray]:
        """The outputs × features part of `weights` for each embedding."""
        ends = np.cumsum([sum(embedding.widths) for embedding in self.embeddings[:-1]], dtype=int)
        return np.split(self.weights[:, 1:], ends, axis=1)

    def vectors(self, X: object) -> np.ndarray:
        """The first embedding's usual vectors, in which to look for neighbours."""
        return self.embeddings[0].vectors(self._pictures(X))

    def pooled(self, X: object) -> np.ndarray:
        """The first embedding's pooled features, in the groups of its layout."""
        return self.embeddings[0].embed(self._pictures(X)).pooled

    def is_embedded(self, pictures: np.ndarray) -> np.ndarray:
        """Which lazy pictures have their features in the cache."""
        return self.embeddings[0].is_cached(pictures)

    def unreadable(self, pictures: np.ndarray) -> dict[int, UnreadablePicture]:
        """Embed the lazy pictures that can be read. Returns the others by their rows."""
        return self.embeddings[0].embed(pictures, columns=np.s_[:0], skip_unreadable=True).failures

    def scores(self, X: object) -> np.ndarray:
        """N × outputs.

        Rounding activations to 8 bits turns the last bit of a sum, in which processors differ, into a small change of
        the scores. A picture whose class that could change is scored again in float32, so that all processors agree.
        """
        pictures = self._pictures(X)
        scores = np.tile(self.weights[:, 0], (len(pictures), 1))
        for place, embedding in enumerate(self._running):
            for rows, features in embedding.rounds(pictures, tokens=self._attends_to(place)):
                scores[rows] += self._part(place, features)
        rounds = any(embedding.engine.name == "integer" for embedding in self._running)
        if rounds and (close := self._close_calls(scores)).any():
            scores[close] = replace(self, exact=True).scores(pictures[close])
        return scores

    def scores_of_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """For uint8 N×H×W×C pictures that were made up or changed, and so are not worth caching."""
        pictures, scores = self._pictures(pixels), self.weights[:, 0]
        for place, embedding in enumerate(self._running):
            scores = scores + self._part(place, embedding.of_pixels(pixels_of(pictures, embedding.view.shape)))
        return scores

    def evidence_maps(self, X: object) -> np.ndarray | None:
        """N × outputs × rows × columns: what each patch adds to each score, on one scale for all pictures.

        They are the patches of the attended embedding. None for a backbone that does not run on ONNX Runtime.
        """
        embedding = replace(self._running[self.attended], device="cpu")
        if not embedding.encoder.is_quantised:
            return None
        start = sum(part.shape[1] for part in self.slopes[: self.attended])
        slopes = self.slopes[self.attended]

        def evidence(pixels: np.ndarray) -> np.ndarray:
            pooled, tokens, patches = embedding.output(pixels[None])
            centre = pooled[0] if self.centre is None else self.centre[start : start + slopes.shape[1]]
            by_patch = _pooled_evidence(np.concatenate(patches), pooled[0], centre, slopes)
            if self.attention is not None and tokens is not None:
                by_patch += self.attention.evidence(tokens)[0]
            grid = by_patch.reshape(-1, *embedding.grid)
            return grid[:, :, ::-1] if embedding.view.mirrored else grid

        return np.array(parallel_map(evidence, pixels_of(self._pictures(X), embedding.view.shape)))

    def network(self, place: int = 0) -> "nn.Module":
        """A torch module from one embedding's uint8 pixels to the bias plus what its pooled features add."""
        encoder, shape = self.embeddings[place].encoder, self.embeddings[place].view.shape
        backbone = torch_side().Backbone(encoder.layout, encoder.weights, shape.height, shape.width)
        return torch_side().PretrainedNet(backbone, np.c_[self.weights[:, 0], self.slopes[place]])

    def averaged_with(self, others: Sequence[Self]) -> Self | None:
        """The model whose scores are the mean of those of `others`. None unless all read the same features."""

        def reads(model: Self) -> object:
            return [(each.encoder.digest, each.view) for each in model.embeddings], model.weights.shape

        if any(reads(other) != reads(self) for other in others):
            return None
        mean = np.eye(len(self.weights)) / len(others)
        heads = [other.attention.mapped(mean) for other in others if other.attention is not None]
        weights = np.mean([other.weights for other in others], axis=0)
        return replace(self, weights=weights, attention=AttentionHead.sum_of(heads) if heads else None)

    def saved_state(self) -> Tree:
        pixel_range = self.decoding.pixel_range
        encoders = list(dict.fromkeys(embedding.encoder for embedding in self.embeddings))
        return {
            "encoders": [encoder.saved_state() for encoder in encoders],
            "views": [asdict(each.view) | {"encoder": encoders.index(each.encoder)} for each in self.embeddings],
            "weights": self.weights,
            "decoding": asdict(self.decoding) | {"pixel_range": pixel_range and list(pixel_range)},
            "task": self.task,
            "attention": self.attention and asdict(self.attention),
            "attended": self.attended,
            "centre": self.centre,
            "safe_lead": self.safe_lead,
        }

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        encoders = [Encoder.from_state(encoder) for encoder in state["encoders"]]
        embeddings = tuple(
            Embedding(encoders[view["encoder"]], View(Shape(**view["shape"]), view["mirrored"]))
            for view in state["views"]
        )
        pixel_range = state["decoding"]["pixel_range"]
        return cls(
            embeddings,
            state["weights"],
            Decoding(**state["decoding"] | {"pixel_range": pixel_range and PixelRange(*pixel_range)}),
            state["task"],
            state["attention"] and AttentionHead(**state["attention"]),
            state["attended"],
            state["centre"],
            state["safe_lead"],
        )

    def __reduce__(self) -> tuple[Callable[[Tree], Self], tuple[Tree]]:
        return self.from_state, (self.saved_state(),)

    @cached_property
    def _running(self) -> list[Embedding]:
        return [replace(embedding, exact=True) if self.exact else embedding for embedding in self.embeddings]

    def _pictures(self, X: object) -> np.ndarray:
        return lazy_pictures(X, self.decoding, self.shape)

    def _attends_to(self, place: int) -> bool:
        return self.attention is not None and place == self.attended

    def _part(self, place: int, features: Features) -> np.ndarray:
        """What one embedding adds to the scores."""
        part = features.pooled.astype(float) @ self.slopes[place].T
        if self.attention is not None and features.tokens is not None and place == self.attended:
            part += self.attention.scores(features.tokens)
        return part

    def _close_calls(self, scores: np.ndarray) -> np.ndarray:
        if self.task == "classes":
            return np.ptp(np.sort(scores, axis=1)[:, -2:], axis=1) < self.safe_lead
        return (np.abs(scores) < self.safe_lead).any(axis=1)


@dataclass(frozen=True, eq=False)
class ClassPredictor:
    """The predicting part of `ImageClassifier("pretrained")`, which spares a prediction the import of scikit-learn."""

    pretrained_: PretrainedModel
    classes_: np.ndarray
    multilabel_: bool
    temperature_: float

    def predict_proba(self, X: object) -> np.ndarray:
        return probabilities(self.pretrained_.scores(X) / self.temperature_, self.multilabel_)


@dataclass(frozen=True, eq=False)
class NumberPredictor:
    """The predicting part of `ImageRegressor`."""

    pretrained_: PretrainedModel
    range_: list[float]

    def predict(self, X: object) -> np.ndarray:
        return self.pretrained_.scores(X)[:, 0].clip(self.range_[0], self.range_[1])


def restored_predictor(state: Tree) -> ClassPredictor | NumberPredictor:
    model = PretrainedModel.from_state(state["pretrained_"])
    if model.task == "number":
        return NumberPredictor(model, state["range_"])
    return ClassPredictor(model, state["classes_"], state["multilabel_"], state["temperature_"])


def probabilities(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    return special.expit(logits) if multilabel else special.softmax(logits, axis=1)


def safe_lead(task: Task, scores: np.ndarray) -> float:
    """From the N × outputs `scores` of typical pictures."""
    if task == "number":
        return 0.0
    variance, outputs = scores.var(axis=0).mean(), scores.shape[1]
    if task == "classes":
        # That of the difference between two classes.
        variance = (scores - scores.mean(axis=1, keepdims=True)).var(axis=0).mean() * 2 * outputs / (outputs - 1)
    return _SAFE_SHARE_OF_SPREAD * float(np.sqrt(variance))


def _pooled_evidence(patches: np.ndarray, pooled: np.ndarray, centre: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Outputs × patches, from one picture's blocks × patches × width tokens.

    What a feature adds to a score, beyond its usual value, is shared among the patches that it comes from. The class
    token sums all patches up in a way that cannot be traced, so its weights are applied to them as the mean's are.
    """
    blocks, count, width = patches.shape
    excess = dict(zip(POOLINGS, (pooled - centre).reshape(blocks, -1, 1, width).swapaxes(0, 1), strict=True))
    slopes_of = dict(zip(POOLINGS, slopes.reshape(len(slopes), blocks, -1, width).transpose(2, 1, 3, 0), strict=True))
    centred = patches - patches.mean(axis=1, keepdims=True)
    sources = {
        "deviation": centred**2,
        "max": patches == patches.max(axis=1, keepdims=True),
        "min": patches == patches.min(axis=1, keepdims=True),
    }
    parts = {name: (centred + excess[name]) / count for name in ("class", "mean")}
    parts |= {name: excess[name] * it / (it.sum(axis=1, keepdims=True) + 1e-12) for name, it in sources.items()}
    return np.sum([(parts[name] @ slopes_of[name]).sum(axis=0).T for name in POOLINGS], axis=0)
