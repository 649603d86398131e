"""What each column of a table is. A run saves this, so that new files are read as the training file was."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.data.columns import NOT_A_VALUE, NumberFormat, cell_error, fold, to_dates, to_labels, to_numbers
from thetakit.data.dataset import LabelType
from thetakit.data.labels import renumbered

Kind = Literal["number", "boolean", "category", "date", "text"]

TRUTH = dict.fromkeys(("true", "yes", "t", "y"), 1.0) | dict.fromkeys(("false", "no", "f", "n"), 0.0)
_UNKNOWN_LEVEL = "?"
LARGEST_NUMBER = 1e100


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    # A category's levels, the reference first.
    levels: list[str] = field(default_factory=list)
    date_format: str | None = None
    # The last year that a two-digit year can stand for, if the person named it.
    latest_year: int | None = None
    number_format: NumberFormat = field(default_factory=NumberFormat)
    # "keep" or "ignore", if the person said which. Otherwise the levels show whether letter case matters.
    letter_case: str | None = None
    # Of a target's classes.
    label_type: LabelType = "text"

    def read(self, cells: pd.Series) -> np.ndarray | pd.Categorical:
        """A categorical, also for text; or floats with NaN if missing: 0 and 1 for a boolean, days since 1970."""
        if self.kind == "category":
            return self.in_order(read_levels(cells, self.levels, self._letter_case(cells)))
        if self.kind == "text":
            return read_levels(cells, letter_case="keep")
        if self.kind == "date":
            dates = to_dates(cells, self.date_format, self.latest_year)
            return (dates - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        if self.kind == "number":
            values = to_numbers(cells, self.number_format)
            if (huge := np.abs(values) > LARGEST_NUMBER).any():
                problem = f"is past the limit of {LARGEST_NUMBER:g}. Correct or empty it."
                raise cell_error(cells, int(huge.argmax()), problem)
            return values
        labels, meanings = to_labels(cells), dict.fromkeys(NOT_A_VALUE, np.nan) | TRUTH | {"0": 0.0, "1": 1.0}
        values = np.array([*(meanings.get(fold(label), -1) for label in labels.categories), np.nan])[labels.codes]
        if (values == -1).any():
            raise cell_error(cells, int((values == -1).argmax()), "is neither yes nor no. Correct or empty the cell.")
        return values

    def read_target(self, cells: pd.Series) -> np.ndarray:
        """Class names or numbers, with NaN where the target is missing."""
        if self.kind == "category":
            return np.asarray(read_classes(cells, self.levels, self._letter_case(cells)), object)
        return np.asarray(self.read(cells))

    def in_order(self, labels: pd.Categorical | pd.Series) -> pd.Categorical:
        """`labels` with this column's levels first, in their order."""
        labels = labels if isinstance(labels, pd.Categorical) else pd.Categorical(labels)
        found = labels.categories.tolist()
        levels = list(dict.fromkeys([*self.levels, *found]))
        return labels if levels == found else labels.set_categories(levels)

    def _letter_case(self, cells: pd.Series) -> str | None:
        return cells.attrs.get("letter_case", self.letter_case)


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
    # The index that the first feature has in a libsvm file.
    first_index: int = 0
    # How the exposure, offset and weight were written, by role.
    role_formats: dict[str, NumberFormat] = field(default_factory=dict)
    # The columns that number or name the rows, whether or not they are inputs. Copies of a row may differ in them.
    id_columns: list[str] = field(default_factory=list)
    # The one among them by which a row is known again in a later version of the file.
    key_column: str | None = None
    # --header and --missing, which hold for later files too.
    header: bool | None = None
    missing: list[str] = field(default_factory=list)

    def names_of(self, kind: Kind) -> list[str]:
        """Of the inputs of one kind."""
        return [column.name for column in self.features if column.kind == kind]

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


def read_levels(cells: pd.Series, known: list[str] | None = None, letter_case: str | None = None) -> pd.Categorical:
    """Labels for which, beside an empty cell, only a question mark is missing."""
    labels = to_labels(cells, known or (), letter_case=letter_case)
    return labels.remove_categories(_UNKNOWN_LEVEL) if _UNKNOWN_LEVEL in labels.categories.tolist() else labels


def read_classes(cells: pd.Series, known: list[str] | None = None, letter_case: str | None = None) -> pd.Categorical:
    """Class labels. NA and the like are missing among numbers or yes and no, and classes among other words."""
    labels = read_levels(cells, known, letter_case)
    labels = labels.rename_categories(renumbered(labels.categories, known or ()))
    missing = [label for label in labels.categories if fold(label) in NOT_A_VALUE]
    others = [fold(label) for label in known or labels.categories if known or label not in missing]
    if len(others) > 1 and all(label in TRUTH or label.lstrip("-+").isdigit() for label in others):
        labels = labels.remove_categories(missing)
    return labels
