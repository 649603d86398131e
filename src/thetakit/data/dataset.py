"""The samples that a reader found. A Dataset is immutable and learns nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

TRAIN, VALIDATION, TEST = range(3)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Every field has one entry a sample."""

    # What an estimator takes as X: a uint8 N×H×W×C array, a DataFrame or a sparse matrix.
    inputs: Any
    # The path under the data's folder, or the row.
    ids: np.ndarray
    # Class names as text, numbers, or an N×C boolean matrix for several labels a sample. None if unlabelled.
    targets: np.ndarray | None = None
    # TRAIN, VALIDATION or TEST, where the files come with a split of their own.
    parts: np.ndarray | None = None
    # Samples of one group stay on one side of every split.
    groups: np.ndarray | None = None
    # Where given, splits train on the past and score on the future.
    times: np.ndarray | None = None
    # Passed by name to the estimator's methods that take them, such as "sample_weight" and "offset".
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def y(self) -> np.ndarray:
        """The targets of a data set that is known to have them."""
        assert self.targets is not None
        return self.targets

    def take(self, rows: np.ndarray) -> "Dataset":
        """The samples at the positions `rows`."""

        def pick(column: Any) -> Any:
            return None if column is None else getattr(column, "iloc", column)[rows]

        columns = {name: pick(column) for name, column in vars(self).items() if name != "extras"}
        return replace(self, **columns, extras={name: pick(column) for name, column in self.extras.items()})
