"""The column `unfamiliar`, and the warning that many pictures are."""

import numpy as np
from scipy import special

from thetakit.core.errors import warn
from thetakit.kinds.images.review.inspected import Inspected
from thetakit.vision.out_of_distribution import USUAL_SHARE, OutOfDistribution

# Of training pictures, evenly spread. Pixels describe a picture coarsely, so more of them would add only time.
_MOST_REFERENCES, _MOST_REFERENCES_OF_PIXELS = 2000, 1000
# Pictures of a new day or camera differ a little, so a warning takes several times the usual share, and not by chance.
_WARNING_SHARE, _CHANCE = 0.1, 0.01
# 8-bit activations move a distance by up to this share, and otherwise on each processor.
_ROUNDING = 0.05
_PICTURES_A_BATCH = 1024
_TRIED_INVERTED = 8
_BRIGHT, _DARK = 170, 85


def fit_detector(
    inspected: Inspected, inputs: np.ndarray, rows: np.ndarray, groups: np.ndarray
) -> OutOfDistribution | None:
    """From the training `rows` of `inputs` and `groups`."""
    most = _MOST_REFERENCES_OF_PIXELS if inspected.backbone is None else _MOST_REFERENCES
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, most).astype(int))]
    return OutOfDistribution.fit(inspected.parts(inputs[rows]), groups[rows])


class UnfamiliarPictures:
    """Flags pictures a batch at a time, and keeps count for one warning at the end."""

    def __init__(self, inspected: Inspected, detector: OutOfDistribution) -> None:
        self._inspected, self._detector = inspected, detector
        self._count = self._total = 0
        self._first: list[np.ndarray] = []

    def flags(self, inputs: np.ndarray) -> np.ndarray:
        """`inputs` are as the estimator takes them."""
        flags = np.zeros(len(inputs), bool)
        for start in range(0, len(inputs), _PICTURES_A_BATCH):
            rows = slice(start, start + _PICTURES_A_BATCH)
            flags[rows] = self._flags_of(inputs[rows])
        if flags.any() and self._count < _TRIED_INVERTED:
            self._first.append(inputs[np.flatnonzero(flags)[: _TRIED_INVERTED - self._count]])
        self._count += int(flags.sum())
        self._total += len(flags)
        return flags

    def warn_if_many(self) -> None:
        count, total = self._count, self._total
        if not count or count < _WARNING_SHARE * total:
            return
        if count < total / 2 and special.bdtrc(count - 1, total, USUAL_SHARE) > _CHANCE:
            return
        remedy = self._if_inverted() or "If such pictures will come again, label some and train with them."
        warn(
            "unfamiliar",
            f"{count:,} of {total:,} pictures are unlike the training pictures. Do not trust their predictions, "
            f"however confident. {remedy}",
            count=count,
            total=total,
        )

    def _flags_of(self, inputs: np.ndarray) -> np.ndarray:
        """Close calls are repeated in float32, so that all processors and an exported file agree."""
        inspected, detector = self._inspected, self._detector
        distances = detector.distances(inspected.parts(inputs))
        close = np.abs(distances - detector.threshold) < _ROUNDING * detector.threshold
        if close.any() and inspected.backbone is not None and inspected.backbone.encoder.rounds_activations:
            distances[close] = detector.distances(inspected.parts(inputs[close], exact=True))
        return distances > detector.threshold

    def _if_inverted(self) -> str | None:
        """Dark ink on paper, for a model of light strokes on black, or the other way round."""
        pixels = self._inspected.pixels(np.concatenate(self._first))
        if _DARK < pixels.mean() < _BRIGHT or self._detector.unfamiliar(self._inspected.parts(~pixels)).mean() > 0.25:
            return None
        return (
            f"They are far {'brighter' if pixels.mean() >= _BRIGHT else 'darker'} than the training pictures, and look "
            "like them once inverted, so invert them first."
        )
