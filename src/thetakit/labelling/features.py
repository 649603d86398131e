"""What is known of the pictures themselves, without their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from thetakit.vision.active_learning import Projection

# The principal components are found anew when so many pictures are embedded. The last sample settles them.
_SAMPLE_SIZES = (64, 256, 1536)


@dataclass(frozen=True, eq=False)
class Features:
    """The arrays have an entry for each picture of the pile. Until the pictures are grouped, each stands alone."""

    # Masks. A picture that is in neither has yet to be read.
    embedded: np.ndarray
    unreadable: np.ndarray
    # The principal components that the page's model learns from, and the backbone's plain vectors.
    points: np.ndarray
    vectors: np.ndarray
    # Equal for files with the same bytes.
    contents: np.ndarray
    # Equal for copies, and for views of one object.
    related: np.ndarray
    # The rows of the pictures that are unlike all others, the farthest first.
    outliers: np.ndarray
    # Whether every picture has been read, and the related ones found.
    is_complete: bool = False

    @classmethod
    def none(cls, count: int) -> "Features":
        no_picture, no_vectors, alone = np.zeros(count, bool), np.zeros((count, 0), np.float32), np.arange(count)
        return cls(no_picture, no_picture, no_vectors, no_vectors, alone, alone, np.zeros(0, int))


class FeatureTable:
    """Collects the batches. Pooled features are large, so only a first sample of them is ever held."""

    def __init__(self, count: int, groups: Sequence[tuple[int, str]]) -> None:
        self._features, self._groups = Features.none(count), groups
        self._projection: Projection | None = None
        self._sample_sizes = list(_SAMPLE_SIZES)
        self._sample: list[tuple[np.ndarray, np.ndarray]] = []
        self._row_of_key: dict[bytes, int] = {}

    def add(self, rows: np.ndarray, pooled: np.ndarray, vectors: np.ndarray, keys: list[bytes]) -> None:
        if not self._features.vectors.shape[1]:
            empty = np.zeros((len(self._features.vectors), vectors.shape[1]), np.float16)
            self._features = replace(self._features, vectors=empty, contents=self._features.contents.copy())
        features = self._features
        features.vectors[rows] = vectors
        features.contents[rows] = [self._row_of_key.setdefault(key, row) for key, row in zip(keys, rows, strict=True)]
        if self._sample_sizes:
            self._sample.append((rows, pooled))
        if self._projection is not None:
            self._project(rows, pooled, self._projection)

    def features(self, unreadable_rows: np.ndarray, is_last: bool) -> Features:
        """The large arrays are shared with earlier answers, whose masks hide the rows that were filled since."""
        sampled = sum(len(rows) for rows, _ in self._sample)
        if sampled and (is_last or sampled >= self._sample_sizes[0]):
            self._fit_projection()
        unreadable = self._features.unreadable.copy()
        unreadable[unreadable_rows] = True
        self._features = replace(self._features, unreadable=unreadable)
        return self._features

    def _fit_projection(self) -> None:
        rows, pooled = (np.concatenate(parts) for parts in zip(*self._sample, strict=True))
        self._projection = Projection.fit(pooled, self._groups)
        points = np.zeros((len(self._features.points), self._projection.axes.shape[1]), np.float32)
        self._features = replace(self._features, points=points)
        self._project(rows, pooled, self._projection)
        del self._sample_sizes[0]
        if not self._sample_sizes:
            self._sample.clear()

    def _project(self, rows: np.ndarray, pooled: np.ndarray, projection: Projection) -> None:
        self._features.points[rows] = projection(pooled)
        embedded = self._features.embedded.copy()
        embedded[rows] = True
        self._features = replace(self._features, embedded=embedded)
