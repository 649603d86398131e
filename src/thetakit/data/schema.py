"""What each column of a table is. A run saves this, so that new files are read as the training file was."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.data.columns import NOT_A_VALUE, cell_error, fold, parse_dates, to_dates, to_labels, to_numbers

Kind = Literal["number", "boolean", "category", "date"]

TRUTH = dict.fromkeys(("true", "yes", "t", "y"), 1.0) | dict.fromkeys(("false", "no", "f", "n"), 0.0)
_UNKNOWN_LEVEL = "?"
_LARGEST = 1e100


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    # A category's levels, the reference first.
    levels: list[str] = field(default_factory=list)
    date_format: str | None = None

    def read(self, cells: pd.Series) -> Any:
        """A pandas categorical, or floats with NaN for gaps: 0 and 1 for a boolean, days since 1970 for a date."""
        if self.kind == "category":
            return self.in_order(read_levels(cells, self.levels))
        if self.kind == "date":
            return (self._dates(cells) - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        if self.kind == "number":
            values = to_numbers(cells)
            if (huge := np.abs(values) > _LARGEST).any():
                raise cell_error(cells, int(huge.argmax()), f"is past the limit of {_LARGEST:g}. Correct or empty it.")
            return values
        labels, meanings = to_labels(cells), dict.fromkeys(NOT_A_VALUE, np.nan) | TRUTH | {"0": 0.0, "1": 1.0}
        values = np.array([*(meanings.get(fold(label), -1) for label in labels.categories), np.nan])[labels.codes]
        if (values == -1).any():
            raise cell_error(cells, int((values == -1).argmax()), "is neither yes nor no. Correct or empty the cell.")
        return values

    def in_order(self, labels: Any) -> pd.Categorical:
        """`labels` with this column's levels first, in their order."""
        labels = pd.Categorical(labels)
        return labels.set_categories(list(dict.fromkeys([*self.levels, *labels.categories])))

    def _dates(self, cells: pd.Series) -> np.ndarray:
        # The training file's spelling settles 01/02/2024 in a new file that does not.
        dates, unreadable = parse_dates(cells, self.date_format)
        return to_dates(cells) if unreadable.any() else dates


@dataclass(frozen=True)
class Schema:
    # Empty for a libsvm file, which has `sparse_width` instead.
    features: list[Column]
    # A "category" to classify, or a "number".
    target: Column
    # Every column of the training file, which names those of a file without a header.
    columns: list[str] = field(default_factory=list)
    # The columns given to --exposure, --offset, --weight, --group and --time.
    roles: dict[str, str] = field(default_factory=dict)
    # Columns that were left out, with the reason.
    ignored: dict[str, str] = field(default_factory=dict)
    sparse_width: int | None = None

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Schema":
        features = [Column(**column) for column in saved["features"]]
        return replace(cls(**saved), features=features, target=Column(**saved["target"]))

    def names_for(self, count: int, source: str) -> list[str]:
        """The names of `count` columns that came without any."""
        without_target = [name for name in self.columns if name != self.target.name]
        for names in (self.columns, without_target, [column.name for column in self.features]):
            if len(names) == count:
                return names
        raise InputError(
            f"{source} has no header and {count} columns, but the training data had {len(self.columns)}. "
            "Add a header, or give the same columns in the same order."
        )


def read_levels(cells: pd.Series, known: list[str] | None = None) -> pd.Categorical:
    """Labels for which, beside an empty cell, only a question mark is missing."""
    labels = to_labels(cells, known or ())
    return labels.remove_categories(_UNKNOWN_LEVEL) if _UNKNOWN_LEVEL in labels.categories else labels


def read_classes(cells: pd.Series, known: list[str] | None = None) -> pd.Categorical:
    """Class labels. NA and the like are gaps among numbers or yes and no, and classes among other words."""
    labels = read_levels(cells, known)
    gaps = [label for label in labels.categories if fold(label) in NOT_A_VALUE]
    others = [fold(label) for label in (known or labels.categories) if known or label not in gaps]
    if len(others) > 1 and all(label in TRUTH or label.lstrip("-").isdigit() for label in others):
        labels = labels.remove_categories(gaps)
    return labels
