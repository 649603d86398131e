"""Pictures through a backbone, once: their features come from the cache, or else are computed and put there."""

import ctypes
import hashlib
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec

import numpy as np

from thetakit._version import __version__
from thetakit.core import ranks
from thetakit.core.checks import check_choice
from thetakit.core.progress import progress
from thetakit.core.threads import parallel_map
from thetakit.io.images.cache_limit import size_limit, trim
from thetakit.io.images.lazy import LazyPicture
from thetakit.io.images.picture import Shape, UnreadablePicture
from thetakit.io.images.vector_cache import MOST_TOKEN_BYTES, VectorCache, job_cache
from thetakit.vision.encoder import Encoder, Engine, Output, load_encoder, torch_side
from thetakit.vision.framing import standard_shape

# Pictures are embedded in rounds of about so many pixels, which bounds the memory for their tokens.
_PIXELS_A_ROUND = 20_000_000

# One picture's pooled features and tokens.
_Row = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class View:
    """How a picture is shown to the backbone."""

    shape: Shape
    mirrored: bool = False

    def __str__(self) -> str:
        size = f"{self.shape.width}×{self.shape.height}"
        return f"mirrored at {size}" if self.mirrored else size


@dataclass(frozen=True, eq=False)
class Features:
    """What a backbone found in N pictures."""

    # N × features, in the groups of the backbone's layout.
    pooled: np.ndarray
    # N × patches × width, if they were asked for.
    tokens: np.ndarray | None = None
    # The pictures that could not be read, by their rows. Their features are zeros.
    failures: dict[int, UnreadablePicture] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Embedding:
    """One way to turn lazy pictures into features. It holds none of them, and threads may share it."""

    encoder: Encoder
    view: View
    # The CPU, or a GPU as torch names it.
    device: str = "cpu"
    # Whether activations stay in float32, which takes twice as long.
    exact: bool = False

    @cached_property
    def engine(self) -> Engine:
        return self.encoder.engine(self.view.shape.height, self.view.shape.width, self.device, self.exact)

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of a transformer's patches."""
        patch = self.encoder.layout.sizes.patch
        return self.view.shape.height // patch, self.view.shape.width // patch

    @property
    def token_bytes(self) -> int:
        """Of one picture. 0 if the backbone gives no tokens."""
        if self.encoder.layout.token_block is None:
            return 0
        return self.grid[0] * self.grid[1] * self.encoder.layout.width * np.dtype(self.engine.token_dtype).itemsize

    @cached_property
    def widths(self) -> list[int]:
        """Of each group of the pooled features."""
        layout, shape = self.encoder.layout, self.view.shape
        if layout.blocks:
            return [layout.width] * len(layout.groups)
        return [self.engine.run(np.zeros((1, shape.height, shape.width, 3), np.uint8)).pooled.shape[1]]

    def embed(
        self,
        pictures: np.ndarray,
        *,
        tokens: bool = False,
        columns: slice | np.ndarray = np.s_[:],
        quietly: bool = False,
        skip_unreadable: bool = False,
    ) -> Features:
        """Only those `columns` of the pooled features are held."""
        pooled = np.zeros((len(pictures), len(np.arange(sum(self.widths))[columns])), self.engine.dtype)
        all_tokens = self._no_tokens(len(pictures)) if tokens else None
        failures: dict[int, UnreadablePicture] = {}
        for rows, part in self.rounds(pictures, tokens=tokens, quietly=quietly, skip_unreadable=skip_unreadable):
            pooled[rows] = part.pooled[:, columns]
            if all_tokens is not None:
                all_tokens[rows] = part.tokens
            failures |= {rows.start + row: failure for row, failure in part.failures.items()}
        return Features(pooled, all_tokens, failures)

    def shared(
        self,
        pictures: np.ndarray,
        *,
        tokens: bool = False,
        columns: slice | np.ndarray = np.s_[:],
        quietly: bool = False,
    ) -> Features:
        """`embed`, of which each rank does a part. Every rank must call it."""
        with ranks.failing_together():
            own = self.embed(ranks.share(pictures), tokens=tokens, columns=columns, quietly=quietly)
        if ranks.size() == 1:
            return own
        parts = ranks.gather(own)
        all_tokens = np.concatenate([part.tokens for part in parts if part.tokens is not None]) if tokens else None
        return Features(np.concatenate([part.pooled for part in parts]), all_tokens)

    @property
    def plain_columns(self) -> slice:
        return np.s_[: self.encoder.plain(np.empty((0, sum(self.widths)))).shape[1]]

    def vectors(self, pictures: np.ndarray) -> np.ndarray:
        """The backbone's usual vectors, in float32."""
        return self.embed(pictures, columns=self.plain_columns).pooled.astype(np.float32)

    def rounds(
        self, pictures: np.ndarray, *, tokens: bool = False, quietly: bool = False, skip_unreadable: bool = False
    ) -> Iterator[tuple[slice, Features]]:
        """The features of some rows after others, so that any number of pictures fit into memory."""
        size, shape = self.engine.batch_size, self.view.shape
        a_round = max(1, _PIXELS_A_ROUND // (shape.height * shape.width * size)) * size
        # The tokens of a larger set would only push one another out of the cache.
        keeps_tokens = len(pictures) * self.token_bytes <= MOST_TOKEN_BYTES
        with job_cache(shared=size_limit() > 0) as cache:
            is_new = not all(cache.holds(self._key(picture)) for picture in pictures[:: len(pictures) // 16 + 1])
            bar = progress("Embedding", len(pictures)) if is_new and not quietly else nullcontext(lambda amount: None)
            with bar as advance:

                def fetched(batch: np.ndarray) -> list[_Row | UnreadablePicture]:
                    rows = self._fetched(batch, cache, tokens, keeps_tokens, skip_unreadable)
                    advance(len(batch))
                    return rows

                for first in range(0, len(pictures), a_round):
                    some = pictures[first : first + a_round]
                    batches = parallel_map(fetched, [some[at : at + size] for at in range(0, len(some), size)])
                    if cache.settle():
                        trim()
                    rows = [row for batch in batches for row in batch]
                    yield slice(first, first + len(some)), self._stacked(rows, tokens)

    def is_cached(self, pictures: np.ndarray) -> np.ndarray:
        """Which pictures have been embedded already."""
        with job_cache(shared=size_limit() > 0) as cache:
            return np.array([cache.holds(self._key(picture)) for picture in pictures], bool)

    def of_pixels(self, pixels: np.ndarray) -> Features:
        """For uint8 pixels that already have the view's shape. They pass the cache by."""
        size = self.engine.batch_size
        batches = parallel_map(self._computed, [pixels[start : start + size] for start in range(0, len(pixels), size)])
        return self._stacked([row for batch in batches for row in batch], tokens=self.token_bytes > 0)

    def output(self, pixels: np.ndarray) -> Output:
        """All that the engine gives for one batch of pixels."""
        return self.engine.run(pixels[:, :, ::-1].copy() if self.view.mirrored else pixels)

    @cached_property
    def _name(self) -> bytes:
        """All that features depend on, but for the picture."""
        facts = (__version__, self.engine.name, self.view.shape, self.view.mirrored)
        return hashlib.sha256(self.encoder.digest + repr(facts).encode()).digest()

    def _key(self, picture: LazyPicture) -> bytes:
        return hashlib.sha256(self._name + picture.key + repr(picture.decoding).encode()).digest()[:16]

    def _fetched(
        self, pictures: np.ndarray, cache: VectorCache, tokens: bool, keeps_tokens: bool, skip_unreadable: bool
    ) -> list[_Row | UnreadablePicture]:
        rows: dict[int, _Row | UnreadablePicture] = {}
        pixels = {}
        for place, picture in enumerate(pictures):
            if (cached := self._cached(picture, cache, tokens)) is not None:
                rows[place] = cached
                continue
            try:
                pixels[place] = picture.pixels(self.view.shape)
            except UnreadablePicture as failure:
                if not skip_unreadable:
                    raise
                rows[place] = failure
        computed = self._computed(np.array(list(pixels.values()))) if pixels else []
        for place, (pooled, its_tokens) in zip(pixels, computed, strict=True):
            rows[place] = pooled, its_tokens if tokens else None
            # A file that was saved anew meanwhile must not leave its features under the old content's key.
            if pictures[place].is_unchanged():
                kept = its_tokens.tobytes() if its_tokens is not None and keeps_tokens else None
                cache.put(self._key(pictures[place]), pooled.tobytes(), kept)
        return [rows[place] for place in range(len(pictures))]

    def _cached(self, picture: LazyPicture, cache: VectorCache, tokens: bool) -> _Row | None:
        key = self._key(picture)
        if (pooled := cache.get(key)) is None:
            return None
        if not tokens:
            return np.frombuffer(pooled, self.engine.dtype), None
        if (content := cache.get_tokens(key)) is None:
            return None
        its_tokens = np.frombuffer(content, self.engine.token_dtype).reshape(-1, self.encoder.layout.width)
        return np.frombuffer(pooled, self.engine.dtype), its_tokens

    def _computed(self, pixels: np.ndarray) -> list[_Row]:
        pooled, tokens, _ = self.output(pixels)
        if tokens is None:
            return [(row, None) for row in pooled.astype(self.engine.dtype)]
        if self.engine.token_dtype is np.int8:
            tokens = np.rint(tokens).astype(np.int8)
        return list(zip(pooled.astype(self.engine.dtype), tokens, strict=True))

    def _stacked(self, rows: list[_Row | UnreadablePicture], tokens: bool) -> Features:
        pooled = np.zeros((len(rows), sum(self.widths)), self.engine.dtype)
        features = Features(pooled, self._no_tokens(len(rows)) if tokens else None)
        for number, row in enumerate(rows):
            if isinstance(row, UnreadablePicture):
                features.failures[number] = row
                continue
            pooled[number] = row[0]
            if features.tokens is not None:
                features.tokens[number] = row[1]
        return features

    def _no_tokens(self, count: int) -> np.ndarray:
        return np.zeros((count, self.grid[0] * self.grid[1], self.encoder.layout.width), self.engine.token_dtype)


def standard_embedding(pictures: np.ndarray, backbone: str | None = None, device: str = "auto") -> Embedding:
    """The one that a job with no settings starts from. It follows from the headers of the lazy `pictures` alone."""
    encoder = load_encoder(backbone)
    return Embedding(encoder, View(standard_shape(encoder.layout, pictures)), embedding_device(device))


def embedding_device(name: str) -> str:
    """The device called auto, cpu, cuda or mps. Without a GPU's driver, `auto` is settled without loading torch."""
    check_choice("device", name, ["auto", "cpu", "cuda", "mps"])
    if name == "cpu" or (name == "auto" and not (_has_cuda_driver() and find_spec("torch") and find_spec("timm"))):
        return "cpu"
    return str(torch_side().training_device(name))


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
