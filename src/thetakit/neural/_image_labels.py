"""The labels that `ImageClassifier.fit` is given, as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError, listing
from thetakit.core.targets import is_label_matrix, read_label_matrix
from thetakit.linear.inputs import ClassWeight, read_classes, read_targets, read_weights, weigh_classes
from thetakit.metrics.statistics import fit_temperature


@dataclass(frozen=True, eq=False)
class Labels:
    classes: np.ndarray
    # Class numbers, or a boolean matrix where an image can have several labels.
    targets: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def of(cls, images: np.ndarray, y: ArrayLike, sample_weight: ArrayLike | None, class_weight: ClassWeight) -> Self:
        weights = read_weights(sample_weight, len(images))
        if not is_label_matrix(y):
            classes, targets = read_classes(read_targets(images, y, None))
            return cls(classes, targets, weigh_classes(class_weight, classes, targets, weights))
        if class_weight is not None:
            raise InputError("class_weight needs one label an image. Leave it out.")
        targets = read_label_matrix(images, y)
        return cls(np.arange(targets.shape[1]), targets, weights)

    @property
    def are_several(self) -> bool:
        return self.targets.ndim == 2

    def validation_targets(self, images: np.ndarray, y: ArrayLike | None) -> np.ndarray:
        """With -1 for a class that training lacks."""
        if self.are_several:
            return read_label_matrix(images, y)
        targets = pd.Index(self.classes).get_indexer(read_targets(images, y, None))
        if (targets < 0).all():
            raise InputError("No validation image has a class that occurs in training. Use the same labels in both.")
        return targets

    def grades(self, class_order: Sequence[object] | None) -> np.ndarray | None:
        """The place of each class in `class_order`."""
        if class_order is None:
            return None
        if self.are_several:
            raise InputError("class_order needs one label an image. Leave it out.")
        grades = pd.Index(class_order).unique().get_indexer(self.classes)
        if (grades < 0).any():
            raise InputError(f"class_order lacks {listing(self.classes[grades < 0])}. Name every class in it.")
        return grades


def temperature(scores: np.ndarray, targets: np.ndarray) -> float:
    """For class numbers, of which -1 is left out, or for a matrix of labels."""
    if targets.ndim == 2:
        return fit_temperature(np.c_[np.zeros(scores.size), scores.ravel()], targets.ravel().astype(int))
    return fit_temperature(scores[targets >= 0], targets[targets >= 0])
