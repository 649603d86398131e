"""Pictures to vectors, as a scikit-learn transformer."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from thetakit.core.checks import check_choice
from thetakit.io.images.lazy import lazy_pictures
from thetakit.io.images.picture import DEFAULT_DECODING, RESIZE_RULES, Decoding
from thetakit.vision.embedding import Embedding, View, embedding_device
from thetakit.vision.encoder import load_encoder
from thetakit.vision.framing import asked_shape
from thetakit.vision.settings import ImageSize, read_size


class ImageEmbedder(TransformerMixin, BaseEstimator):
    """A pretrained backbone's vector for each picture: paths, bytes, open files, PIL images or arrays of any size.

    A vector depends on nothing but its picture, and is kept in the cache, so a picture is embedded only once. The
    default backbone gives 768 numbers: DINOv2-small's class token, then the mean of its patch tokens.

    backbone: a Hugging Face repository, a timm name or a local folder.
    image_size: the side of the square that the backbone sees, or a width and a height. The default is 196 for DINOv2,
        and a timm model's own.
    resize: how a picture is brought to that size: "crop", "pad" or "stretch".
    device: "cpu", "cuda", "mps", or "auto" for CUDA if there is any. DINOv2 runs in 8 bits on the CPU, without torch,
        and in half precision on a GPU.
    """

    # What `fit` finds: the range of pictures that have more than 8 bits. Others need no `fit`.
    decoding_: Decoding

    def __init__(
        self,
        backbone: str | None = None,
        *,
        image_size: ImageSize | None = None,
        resize: str = "crop",
        device: str = "auto",
    ) -> None:
        self.backbone = backbone
        self.image_size = image_size
        self.resize = resize
        self.device = device

    def fit(self, X: object, y: object = None) -> Self:
        self._embedding()
        self.decoding_ = lazy_pictures(X)[0].decoding
        return self

    def transform(self, X: object) -> np.ndarray:
        """An N×D float32 array, with a row for each picture."""
        return self._vectors(lazy_pictures(X, getattr(self, "decoding_", DEFAULT_DECODING)))

    def fit_transform(self, X: object, y: object = None) -> np.ndarray:
        # `X` may be an iterator, which can be read only once.
        pictures = lazy_pictures(X)
        return self.fit(pictures)._vectors(pictures)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        width = self._embedding().plain_columns.stop
        return np.array([f"imageembedder{number}" for number in range(width)], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.input_tags.string = False, True, True
        return tags

    def _embedding(self) -> Embedding:
        size = read_size(self.image_size, "image_size")
        check_choice("resize rule", self.resize, RESIZE_RULES)
        device, encoder = embedding_device(self.device), load_encoder(self.backbone)
        return Embedding(encoder, View(asked_shape(encoder.layout, size, self.resize)), device)

    def _vectors(self, pictures: np.ndarray) -> np.ndarray:
        embedding = self._embedding()
        return embedding.shared(pictures, columns=embedding.plain_columns).pooled.astype(np.float32)
