"""Pictures to vectors, as a scikit-learn transformer."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from thetakit.core.checks import check_choice, check_number
from thetakit.io.images.lazy import lazy_pictures
from thetakit.io.images.picture import DEFAULT_DECODING, RESIZE_RULES, Decoding
from thetakit.vision.embedding import Embedding, View, embedding_device
from thetakit.vision.encoder import load_encoder
from thetakit.vision.planning import MAX_IMAGE_SIZE, usual_shape


class ImageEmbedder(TransformerMixin, BaseEstimator):
    """A pretrained backbone's vector for each picture: paths, bytes, open files, PIL images or arrays of any size.

    A vector depends on nothing but its picture, and is kept in the cache, so a picture is embedded only once. The
    default backbone gives 768 numbers: DINOv2-small's class token, then the mean of its patch tokens.

    backbone: a Hugging Face repository, a timm name or a local folder.
    image_size: the side of the square that the backbone sees; by default 196 for DINOv2, and a timm model's own.
    resize: how a picture becomes square: "crop", "pad" or "stretch".
    device: "cpu", "cuda", "mps", or "auto" for CUDA if there is any. DINOv2 runs in 8 bits on the CPU, without torch,
        and in half precision on a GPU.
    """

    # What `fit` finds: the range of pictures that have more than 8 bits. Others need no `fit`.
    decoding_: Decoding

    def __init__(
        self, backbone: str | None = None, *, image_size: int | None = None, resize: str = "crop", device: str = "auto"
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
        embedding = self._embedding()
        blank = np.zeros((1, embedding.view.shape.height, embedding.view.shape.width, 3), np.uint8)
        width = embedding.encoder.plain_width or embedding.of_pixels(blank).shape[1]
        return np.array([f"imageembedder{number}" for number in range(width)], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.input_tags.string = False, True, True
        return tags

    def _embedding(self) -> Embedding:
        check_number("image_size", self.image_size, at_least=4, at_most=MAX_IMAGE_SIZE, whole=True, optional=True)
        check_choice("resize rule", self.resize, RESIZE_RULES)
        device, encoder = embedding_device(self.device), load_encoder(self.backbone)
        return Embedding(encoder, View(usual_shape(encoder.layout, self.image_size, self.resize)), device)

    def _vectors(self, pictures: np.ndarray) -> np.ndarray:
        embedding = self._embedding()
        embedding.share(pictures)
        return embedding.vectors(pictures, embedding.encoder.plain_width)
