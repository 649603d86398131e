"""A fitted backbone and head: from pictures to scores."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from thetakit.core.pixels import PixelRange
from thetakit.core.state import Tree
from thetakit.io.images.lazy import lazy_pictures, pixels_of
from thetakit.io.images.picture import Decoding, Shape, UnreadablePicture
from thetakit.vision.embedding import Embedding, View, mean_vectors
from thetakit.vision.encoder import Encoder, torch_side

if TYPE_CHECKING:
    from torch import nn

    from thetakit.vision.head import Task

# 8-bit activations move a score by about a tenth of its spread over the pictures. A safe lead is three times that.
_SAFE_SHARE_OF_SPREAD = 0.3
_PICTURES_A_BLOCK = 8192


@dataclass(frozen=True, eq=False)
class PretrainedModel:
    """`X` is whatever `ImageEmbedder` takes, or lazy pictures."""

    encoder: Encoder
    # The head reads the mean of these views' vectors.
    views: tuple[View, ...]
    decoding: Decoding
    task: "Task"
    # Outputs × (1 + features), with the bias first. They may cover only the first part of a vector.
    weights: np.ndarray
    # A class that leads by less, or a label that is nearer to its boundary, is a close call.
    safe_lead: float = 0.0
    # Not saved: a model that was loaded or unpickled predicts on the CPU.
    device: str = "cpu"
    # Whether all activations stay in float32.
    exact: bool = False

    @property
    def shape(self) -> Shape:
        return self.views[0].shape

    def vectors(self, X: object) -> np.ndarray:
        """The backbone's usual vectors of the first view, in which to look for neighbours."""
        return self._embeddings()[0].vectors(self._pictures(X), self.encoder.plain_width)

    def is_embedded(self, pictures: np.ndarray) -> np.ndarray:
        """Which lazy pictures hold their vector already."""
        return self._embeddings()[0].holds(pictures)

    def unreadable(self, pictures: np.ndarray) -> dict[int, UnreadablePicture]:
        """Embed the lazy pictures that can be read. Returns the others by their rows."""
        return self._embeddings()[0].unreadable(pictures)

    def features(self, X: object) -> np.ndarray:
        """What the head reads."""
        return mean_vectors(self._embeddings(), self._pictures(X), self.weights.shape[1] - 1)

    def scores(self, X: object) -> np.ndarray:
        """N × outputs.

        Rounding activations to 8 bits turns the last bit of a sum, in which processors differ, into a small change of
        the scores. A picture whose class that could change is scored again in float32, so that all processors agree.
        """
        pictures = self._pictures(X)
        for embedding in self._embeddings():
            embedding.remember(pictures)
        blocks = [pictures[start : start + _PICTURES_A_BLOCK] for start in range(0, len(pictures), _PICTURES_A_BLOCK)]
        scores = np.concatenate([self._head(self.features(block)) for block in blocks])
        rounded = self.device == "cpu" and self.encoder.rounds_activations and not self.exact
        if rounded and (close := self._close_calls(scores)).any():
            scores[close] = replace(self, exact=True).scores(pictures[close])
        return scores

    def scores_of_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """For uint8 N×H×W×C pictures that were made up or changed, and so are not worth caching."""
        pictures = lazy_pictures(pixels, self.decoding, self.shape)
        vectors = [each.of_pixels(pixels_of(pictures, each.view.shape)) for each in self._embeddings()]
        return self._head(np.mean(vectors, axis=0))

    def evidence_maps(self, pixels: np.ndarray) -> np.ndarray | None:
        """N × outputs × rows × columns: what each patch adds to each score. None for a backbone without tokens.

        `pixels` have the model's shape. The class token sums the patches up, so its weights apply to them too.
        """
        if not self.encoder.is_quantised:
            return None
        width = self.encoder.layout.arguments["width"]
        # Outputs × taps × (class token, mean, deviation) × width.
        weights = self.weights[:, 1:].reshape(len(self.weights), -1, 3, width)
        tokens = self.encoder.patch_tokens(pixels)[:, :, :, : weights.shape[1]]
        centred = tokens - tokens.mean(axis=(1, 2), keepdims=True)
        spread = centred**2 / (centred.std(axis=(1, 2), keepdims=True) + 1e-12)
        terms = ((tokens, weights[:, :, 0] + weights[:, :, 1]), (spread, weights[:, :, 2]))
        return np.sum([np.einsum("nrctw,otw->norc", *term, optimize=True) for term in terms], axis=0)

    def network(self) -> "nn.Module":
        """A torch module from the first view's uint8 pixels to scores."""
        backbone = torch_side().Backbone(self.encoder.layout, self.encoder.weights, self.shape.height, self.shape.width)
        return torch_side().PretrainedNet(backbone, self.weights)

    def averaged_with(self, others: list[Self]) -> Self | None:
        """The model whose head is the mean of the heads of `others`. None unless all read the same features."""
        for other in others:
            if (other.encoder.digest, other.views, len(other.weights)) != (
                self.encoder.digest,
                self.views,
                len(self.weights),
            ):
                return None
        widest = max(other.weights.shape[1] for other in others)
        heads = [np.pad(other.weights, ((0, 0), (0, widest - other.weights.shape[1]))) for other in others]
        return replace(self, weights=np.mean(heads, axis=0))

    def saved_state(self) -> Tree:
        pixel_range = self.decoding.pixel_range
        return {
            "encoder": self.encoder.saved_state(),
            "views": [asdict(view) for view in self.views],
            "decoding": asdict(self.decoding) | {"pixel_range": pixel_range and list(pixel_range)},
            "task": self.task,
            "weights": self.weights,
            "safe_lead": self.safe_lead,
        }

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        views = tuple(View(Shape(**view["shape"]), view["mirrored"]) for view in state["views"])
        pixel_range = state["decoding"]["pixel_range"]
        decoding = Decoding(**state["decoding"] | {"pixel_range": pixel_range and PixelRange(*pixel_range)})
        encoder = Encoder.from_state(state["encoder"])
        return cls(encoder, views, decoding, state["task"], state["weights"], state["safe_lead"])

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object, ...]]:
        return type(self), (self.encoder, self.views, self.decoding, self.task, self.weights, self.safe_lead)

    def _pictures(self, X: object) -> np.ndarray:
        return lazy_pictures(X, self.decoding, self.shape)

    def _embeddings(self) -> list[Embedding]:
        return [Embedding(self.encoder, view, self.device, self.exact) for view in self.views]

    def _head(self, features: np.ndarray) -> np.ndarray:
        return features[:, : self.weights.shape[1] - 1] @ self.weights[:, 1:].T + self.weights[:, 0]

    def _close_calls(self, scores: np.ndarray) -> np.ndarray:
        if self.task == "classes":
            return np.ptp(np.sort(scores, axis=1)[:, -2:], axis=1) < self.safe_lead
        return (np.abs(scores) < self.safe_lead).any(axis=1)


def safe_lead(task: "Task", scores: np.ndarray) -> float:
    """From the N × outputs `scores` of typical pictures."""
    if task == "number":
        return 0.0
    variance, outputs = scores.var(axis=0).mean(), scores.shape[1]
    if task == "classes":
        # That of the difference between two classes, whose scores sum to zero.
        variance *= 2 * outputs / (outputs - 1)
    return _SAFE_SHARE_OF_SPREAD * float(np.sqrt(variance))
