"""What is fitted to each series on its own."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from thetakit.core.state import Tree


@dataclass(frozen=True, eq=False)
class PerSeries:
    """Every field is an array with one row a series. Runs save the fields by name, so the names are their format."""

    def as_tree(self) -> Tree:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: array[rows] for name, array in self.as_tree().items()})

    def followed_by(self, other: Self) -> Self:
        more = other.as_tree()
        return type(self)(**{name: np.concatenate([array, more[name]]) for name, array in self.as_tree().items()})
