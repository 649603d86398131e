"""Everything that can be learnt about labelled pictures without training a run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from thetakit.core.progress import progress
from thetakit.core.threads import parallel_map
from thetakit.data.duplicates import image_copies
from thetakit.data.split import split_groups
from thetakit.evaluation.predictions import label_text
from thetakit.io.images.decoder import read_header
from thetakit.io.images.lazy import lazy_pictures
from thetakit.io.images.picture import Shape
from thetakit.io.images.source import ImageSource
from thetakit.kinds.images.embedding import grouping_pass
from thetakit.kinds.images.related import find_related, thumbnail_shape
from thetakit.kinds.images.review.examples import find_suspects
from thetakit.kinds.images.review.inspected import label_features
from thetakit.kinds.images.review.record import Suspects
from thetakit.vision.embedding import standard_embedding
from thetakit.vision.out_of_distribution import outliers
from thetakit.vision.quality import Quality, measure_quality
from thetakit.vision.shortcuts import Shortcut, find_shortcuts, warn_of_shortcuts

# Pictures are judged for blur at about the size that a model sees.
_JUDGED_SIDE = 224
_SUSPECTS_SHOWN = 24


@dataclass(frozen=True, eq=False)
class Findings:
    """Arrays of rows point into `source`, which holds the readable pictures."""

    source: ImageSource
    # The cause, by id.
    unreadable: Mapping[str, str]
    suspects: Suspects
    # The rows of each set.
    copies: Sequence[np.ndarray]
    related: Sequence[np.ndarray]
    outliers: np.ndarray
    blank: np.ndarray
    blurred: np.ndarray
    shortcuts: Sequence[Shortcut]

    @property
    def labels(self) -> np.ndarray:
        return label_text(self.source.found.y, self.source.found.label_names)

    def conflicting(self, sets: Sequence[np.ndarray]) -> int:
        """How many of `sets` have labels that disagree. Those come first."""
        labels = self.labels
        return sum(len(set(labels[rows])) > 1 for rows in sets)

    def class_counts(self) -> dict[str, int]:
        """Empty where the labels are numbers."""
        targets, names = self.source.found.y, self.source.found.label_names
        if names is not None:
            return dict(zip(map(str, names), targets.sum(axis=0).tolist(), strict=True))
        return {} if targets.dtype.kind == "f" else dict(sorted(Counter(map(str, targets)).items()))

    def table(self) -> pd.DataFrame:
        """A row for each finding about a picture, apart from its label."""
        ids, labels = self.source.found.ids, self.labels
        rows = [(name, None, "unreadable", cause) for name, cause in self.unreadable.items()]
        for finding, found in (("blank", self.blank), ("blurred", self.blurred), ("outlier", self.outliers)):
            rows += [(ids[row], labels[row], finding, "") for row in found]
        for finding, sets in (("copy", self.copies), ("related", self.related)):
            for number, members in enumerate(sets, start=1):
                rows += [(ids[row], labels[row], finding, f"set {number}") for row in members]
        return pd.DataFrame(rows, columns=["id", "label", "finding", "detail"])


def examine(found: ImageSource, backbone: str | None = None) -> Findings:
    natural = found.natural_shape()
    decoded = found.read_readable(thumbnail_shape(found), cache=True)
    source, thumbnails = decoded.source, decoded.dataset.inputs
    pictures = lazy_pictures(source.found.inputs, source.decoding)
    # As in training, so that the sets are the ones that it keeps together.
    grouped = grouping_pass(pictures, source.found.parts, backbone)
    embedding = grouped.embedding if backbone is None else standard_embedding(pictures, backbone)
    features = label_features(embedding, pictures)
    copies = image_copies(thumbnails)
    related = find_related(source, copies, grouped.vectors, thumbnails)
    units = split_groups(len(source), source.found.groups, related)
    quality = _quality(source, _at_most(natural, _JUDGED_SIDE))
    shortcuts = _shortcuts(source, quality)
    warn_of_shortcuts(shortcuts)
    strays, blurred = outliers(features[:, embedding.plain_columns], related), np.flatnonzero(quality.blurred)
    return Findings(
        source,
        {found.found.ids[row]: failure.cause for row, failure in decoded.failures.items()},
        find_suspects(source, features, units, most_shown=_SUSPECTS_SHOWN),
        copies=_sets(copies, source),
        related=[rows for rows in _sets(related, source) if len(set(copies[rows])) > 1],
        outliers=strays[~quality.blank[strays]],
        blank=np.flatnonzero(quality.blank),
        blurred=blurred[np.argsort(quality.sharpness[blurred], kind="stable")],
        shortcuts=shortcuts,
    )


def _at_most(natural: Shape, side: int) -> Shape:
    """The whole picture, never enlarged."""
    return Shape(min(natural.height, side), min(natural.width, side), natural.channels, "stretch")


def _quality(source: ImageSource, shape: Shape) -> Quality:
    parts = []
    with progress("Checking pictures", len(source)) as advance:
        for batch in source.batches(shape):
            parts.append(measure_quality(batch.read(shape).dataset.inputs))
            advance(len(batch))
    return Quality(*np.hstack([(part.brightness, part.contrast, part.sharpness) for part in parts]))


def _shortcuts(source: ImageSource, quality: Quality) -> list[Shortcut]:
    targets, names = source.found.y, source.found.label_names
    if targets.dtype.kind == "f":
        return []
    headers = [header for header in parallel_map(read_header, source.found.inputs) if header is not None]
    sizes = np.array([(header.width, header.height) for header in headers])
    formats = np.array([header.format or "array" for header in headers])
    if names is None:
        return find_shortcuts(targets, quality.brightness, sizes, formats)
    found = []
    for name, marks in zip(names, targets.T, strict=True):
        # Of two classes the first is reported, and so the label must sort before its absence.
        labels = np.where(marks, str(name), f"{name} absent")
        found += find_shortcuts(labels, quality.brightness, sizes, formats)
    return found


def _sets(groups: np.ndarray, source: ImageSource) -> list[np.ndarray]:
    """The groups of several pictures. Those whose labels disagree come first, and then the largest."""
    labels, order = label_text(source.found.y, source.found.label_names), np.argsort(groups, kind="stable")
    sets = [rows for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1) if len(rows) > 1]
    return sorted(sets, key=lambda rows: (len(set(labels[rows])) == 1, -len(rows)))
