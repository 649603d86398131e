"""The samples that a reader found. A Dataset is immutable and learns nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.core import memory
from thetakit.core.errors import InputError, listing

TRAIN, VALIDATION, TEST = range(3)
_COLUMNS = ("inputs", "ids", "targets", "parts", "groups", "times", "keys")
# The type that class labels came in. They are text while a model is trained, and get it back in predictions.
LabelType = Literal["text", "integer", "float", "boolean"]


class Rows(Protocol):
    """Anything that gives the inputs of some samples for their positions. It may compute them only then."""

    def __getitem__(self, rows: np.ndarray, /) -> object: ...


@dataclass(frozen=True)
class Grouping:
    """How the samples of one individual are told. A run saves it, and tells the groups of later data alike."""

    # "column": by the value in one column. "content": by the values in all of `columns`, which are measurements.
    # "stem": by the value in one column without its last number, as P07 is the stem of P07_2.jpg.
    # "subfolders" and "variants": by a picture's folder within its class, or by the photo that it was made from.
    by: Literal["column", "content", "stem", "subfolders", "variants"]
    columns: tuple[str, ...] = ()
    # Whether the person named it, with --group.
    given: bool = False
    # Two groups that are taken for one cannot leak, so letter case is ignored unless the person said "keep".
    letter_case: str | None = None
    # How many levels of subfolders name a group.
    depth: int | None = None

    def __str__(self) -> str:
        """What the samples of a group share."""
        if self.by == "subfolders":
            return "their subfolder"
        if self.by == "variants":
            return "the photo that they were made from"
        return f"the start of their {listing(self.columns)}" if self.by == "stem" else f"their {listing(self.columns)}"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Every field but `grouping`, `label_names` and `label_type` has one entry a sample."""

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
    # What the columns of a boolean target matrix stand for.
    label_names: np.ndarray | None = None
    # uint64: each sample's own identity, which decides its side of a split. It depends on neither the sample's label,
    # its place in the file, nor the options of the job. Without keys, a digest of the inputs serves.
    keys: np.ndarray | None = None
    label_type: LabelType = "text"
    # How `groups` were told.
    grouping: Grouping | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def y(self) -> np.ndarray:
        """The targets of a data set that is known to have them."""
        assert self.targets is not None
        return self.targets

    def without_inputs(self) -> "Dataset":
        """For taking many samples' ids and targets without copying their pixels."""
        return replace(self, inputs=None)

    def take(self, rows: np.ndarray) -> "Dataset":
        """The samples at the positions `rows`."""

        def pick(column: Any) -> Any:
            if getattr(column, "ndim", 0) == 4:
                return memory.take(column, rows)
            return None if column is None else getattr(column, "iloc", column)[rows]

        columns = {name: pick(getattr(self, name)) for name in _COLUMNS}
        return replace(self, **columns, extras={name: pick(column) for name, column in self.extras.items()})


def with_test_set(data: Dataset, test: Dataset) -> Dataset:
    """`data` followed by `test`, which is marked as the test part."""
    if data.parts is not None and (data.parts == TEST).any():
        raise InputError("The data has a test set of its own, and --test names another. Give only one.")
    parts = np.full(len(data), TRAIN) if data.parts is None else data.parts
    return concatenated([replace(data, parts=parts), replace(test, parts=np.full(len(test), TEST))])


def concatenated(datasets: Sequence[Dataset]) -> Dataset:
    """The first decides which fields there are."""
    columns = {name: _joined([getattr(dataset, name) for dataset in datasets]) for name in _COLUMNS}
    extras = {name: _joined([dataset.extras[name] for dataset in datasets]) for name in datasets[0].extras}
    return replace(datasets[0], **columns, extras=extras)


def _joined(parts: list[Any]) -> Any:
    if parts[0] is None:
        return None
    if isinstance(parts[0], pd.DataFrame):
        return pd.concat(parts, ignore_index=True)
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    return memory.joined(parts) if parts[0].ndim == 4 else np.concatenate(parts)
