"""Pictures through an encoder, once: from the picture's own memory, else from the cache, else computed."""

import ctypes
import hashlib
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from thetakit._version import __version__
from thetakit.core import ranks
from thetakit.core.checks import check_choice
from thetakit.core.progress import progress
from thetakit.core.threads import parallel_map
from thetakit.io.images.cache_limit import size_limit, trim
from thetakit.io.images.lazy import LazyPicture
from thetakit.io.images.picture import Shape, UnreadablePicture
from thetakit.io.images.vector_cache import VectorCache
from thetakit.vision.encoder import Encoder, Engine, load_encoder, torch_side
from thetakit.vision.hub import DEFAULT_BACKBONE, locate

__all__ = [
    "DEFAULT_BACKBONE",
    "Embedding",
    "View",
    "check_backbone_at_hand",
    "embedding_device",
    "load_encoder",
    "mean_vectors",
]

# After so many pictures, the cache is brought back within its limit.
_PICTURES_A_ROUND = 2048

_Failures = dict[LazyPicture, UnreadablePicture]


@dataclass(frozen=True)
class View:
    """How a picture is shown to the backbone."""

    shape: Shape
    mirrored: bool = False

    def __str__(self) -> str:
        size = f"{self.shape.width}×{self.shape.height}"
        return f"mirrored at {size}" if self.mirrored else size


@dataclass(frozen=True, eq=False)
class Embedding:
    """One way to turn pictures into vectors."""

    encoder: Encoder
    view: View
    # The CPU, or a GPU as torch names it.
    device: str = "cpu"
    # Whether activations stay in float32, which takes twice as long.
    exact: bool = False
    # How much of each vector stays in memory, if not all. The cache gets the whole of it.
    held_width: int | None = None

    @property
    def engine(self) -> Engine:
        return self.encoder.engine(self.view.shape.height, self.view.shape.width, self.device, self.exact)

    def vectors(self, pictures: np.ndarray, width: int | None = None, dtype: type = np.float32) -> np.ndarray:
        """The first `width` numbers of the vector of each lazy picture."""
        name, needed = self._name(), width or self.encoder.nested_widths[-1] or 0
        for picture in pictures:
            if name in picture.vectors and len(picture.vectors[name]) < needed:
                del picture.vectors[name]
        replace(self, held_width=None).remember(pictures)
        return np.array([picture.vectors[name][:width] for picture in pictures], dtype)

    def holds(self, pictures: np.ndarray) -> np.ndarray:
        """Which lazy pictures have their vector in memory."""
        name = self._name()
        return np.array([name in picture.vectors for picture in pictures], bool)

    def of_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Vectors of uint8 pixels that already have the shape. They pass the cache by."""
        engine = self.engine
        batches = [pixels[start : start + engine.batch_size] for start in range(0, len(pixels), engine.batch_size)]
        return np.concatenate(parallel_map(partial(self._computed, engine), batches)).astype(np.float32)

    def remember(self, pictures: np.ndarray, quietly: bool = False) -> None:
        """See to it that each lazy picture holds its vector."""
        self._remember(pictures, quietly, None)

    def unreadable(self, pictures: np.ndarray) -> dict[int, UnreadablePicture]:
        """`remember` the pictures that can be read. Returns the others by their rows."""
        failures: dict[LazyPicture, UnreadablePicture] = {}
        self._remember(pictures, False, failures)
        return {row: failures[picture] for row, picture in enumerate(pictures) if picture in failures}

    def share(self, pictures: np.ndarray, quietly: bool = False) -> None:
        """`remember`, of which each rank does a part. Every rank must call it."""
        if ranks.size() == 1:
            self.remember(pictures, quietly)
            return
        name, own = self._name(), ranks.share(pictures)
        with ranks.failing_together():
            self.remember(own, quietly)
        parts = ranks.gather([picture.vectors[name] for picture in own])
        for picture, vector in zip(pictures, (vector for part in parts for vector in part), strict=True):
            picture.vectors[name] = vector

    def _remember(self, pictures: np.ndarray, quietly: bool, failures: _Failures | None) -> None:
        name, engine = self._name(), self.engine
        if not (wanted := [picture for picture in pictures if name not in picture.vectors]):
            return
        bar = nullcontext(lambda amount: None) if quietly else progress("Embedding", len(wanted))
        with bar as advance, VectorCache(enabled=size_limit() > 0) as cache:

            def fill(batch: list[LazyPicture]) -> None:
                self._fill(batch, name, engine, cache, failures)
                advance(len(batch))

            for first in range(0, len(wanted), _PICTURES_A_ROUND):
                some, size = wanted[first : first + _PICTURES_A_ROUND], engine.batch_size
                parallel_map(fill, [some[start : start + size] for start in range(0, len(some), size)])
                cache.note_uses()
                trim()

    def _name(self) -> bytes:
        """All that a vector depends on, but for the picture."""
        facts = (__version__, self.engine.name, self.view.shape, self.view.mirrored)
        return hashlib.sha256(self.encoder.digest + repr(facts).encode()).digest()

    def _fill(
        self, pictures: list[LazyPicture], name: bytes, engine: Engine, cache: VectorCache, failures: _Failures | None
    ) -> None:
        absent, pixels = [], []
        for picture in pictures:
            key = hashlib.sha256(name + picture.key + repr(picture.decoding).encode()).digest()[:16]
            if (content := cache.get(key)) is not None:
                picture.vectors[name] = np.frombuffer(content, engine.dtype)[: self.held_width].copy()
                continue
            try:
                pixels.append(picture.pixels(self.view.shape))
                absent.append((picture, key))
            except UnreadablePicture as failure:
                if failures is None:
                    raise
                failures[picture] = failure
        if not absent:
            return
        for (picture, key), vector in zip(absent, self._computed(engine, np.array(pixels)), strict=True):
            picture.vectors[name] = vector[: self.held_width].copy()
            # A file that was saved anew meanwhile must not leave its vector under the old content's key.
            if picture.is_unchanged():
                cache.put(key, vector.tobytes())

    def _computed(self, engine: Engine, pixels: np.ndarray) -> np.ndarray:
        return engine.run(pixels[:, :, ::-1].copy() if self.view.mirrored else pixels).astype(engine.dtype)


def mean_vectors(embeddings: Sequence[Embedding], pictures: np.ndarray, width: int | None) -> np.ndarray:
    total = embeddings[0].vectors(pictures, width)
    for embedding in embeddings[1:]:
        total += embedding.vectors(pictures, width)
    total /= len(embeddings)
    return total


def check_backbone_at_hand() -> None:
    """Download the default backbone if need be. An InputError says why that failed."""
    locate(DEFAULT_BACKBONE, "Give --set backbone=FOLDER with its files, or set HF_ENDPOINT to a mirror.")


def embedding_device(name: str) -> str:
    """The device called auto, cpu, cuda or mps. Without a GPU's driver, `auto` is settled without loading torch."""
    check_choice("device", name, ["auto", "cpu", "cuda", "mps"])
    if name == "cpu" or (name == "auto" and not _has_cuda_driver()):
        return "cpu"
    return str(torch_side().training_device(name))


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
