"""Groups: the samples of one individual, such as a patient, which must never lie on both sides of a split.

A run saves how its groups were told, as a `Grouping`, and tells those of later data in the same way.
"""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warnings_to
from thetakit.data.columns import cell_error, fold, label_key, to_labels
from thetakit.data.row_identity import row_digests
from thetakit.data.schema_inference import read_column

# The value of --group that stops the search for groups.
NO_GROUPS = "none"
# What Roboflow puts between the name of a photo and the hash of each variant that it makes.
VARIANT_MARK = ".rf."
_COUNTER = re.compile(r"(?P<stem>.*[^\W_])[\W_]+[^\W\d_]*[\W_]?\d+\)?(\.[a-z]\w{1,4})?", re.IGNORECASE)


@dataclass(frozen=True)
class Grouping:
    # "column": by the value in one column. "content": by the values in all of `columns`, which are measurements.
    # "stem": by the value in one column without its last number, as P07 is the stem of P07_2.jpg.
    # "subfolders" and "variants": by a picture's folder within its class, or by the photo that it was made from.
    by: Literal["column", "content", "stem", "subfolders", "variants"]
    columns: tuple[str, ...] = ()
    # Whether the person named it, with --group.
    given: bool = False
    # Two groups that are taken for one cannot leak, so letter case is ignored unless the person said "keep".
    letter_case: str | None = None

    def __str__(self) -> str:
        """What the samples of a group share."""
        if self.by == "subfolders":
            return "their subfolder"
        if self.by == "variants":
            return "the photo that they were made from"
        return f"the start of their {listing(self.columns)}" if self.by == "stem" else f"their {listing(self.columns)}"

    def of_rows(self, cells: pd.DataFrame) -> np.ndarray | None:
        """Each row's group, with None for a row that names none. None if `cells` lacks a column."""
        spellings = {fold(name): name for name in cells.columns}
        names = [name if name in cells.columns else spellings.get(fold(name)) for name in self.columns]
        if None in names:
            return None
        if self.by == "content":
            values = pd.DataFrame({name: leniently_read(cells[name]) for name in names})
            return np.where(values.isna().all(axis=1), None, row_digests(values, ignore_case=True).astype(object))
        column = stems(cells[names[0]]) if self.by == "stem" else cells[names[0]]
        groups = self.spelt(column)
        if self.given and (missing := pd.isna(groups)).any():
            raise cell_error(column, int(missing.argmax()), "names no group. Fill the cell or remove the row.")
        return groups

    def spelt(self, names: pd.Series) -> np.ndarray:
        """`names` in the one spelling that they have in every file, with None for an empty one."""
        keeps_case = self.letter_case == "keep"
        labels = to_labels(names, letter_case="keep" if keeps_case else "ignore")
        spellings = [name if keeps_case else label_key(name) for name in labels.categories.tolist()]
        return np.array([*spellings, None], object)[labels.codes]


def completed(groups: np.ndarray | None, keys: np.ndarray) -> np.ndarray | None:
    """`groups` in which a sample that had none is a group of its own. `keys` are the samples' identities."""
    if groups is None or not (alone := pd.isna(groups)).any():
        return groups
    groups = groups.copy()
    groups[alone] = [f"sample {key}" for key in keys[alone].tolist()]
    return groups


def keys_of_groups(groups: np.ndarray) -> np.ndarray:
    """A uint64 for each sample that depends only on its group's name. A run keeps these, and not the names."""
    codes, names = pd.factorize(groups, use_na_sentinel=False)
    return pd.util.hash_array(np.array([str(name) for name in names], object))[codes]


def stems(names: pd.Series) -> pd.Series:
    """Each name without the number that ends it, or None if it ends in none."""
    matches = (_COUNTER.fullmatch(name) if isinstance(name, str) else None for name in names.tolist())
    return pd.Series([match and match["stem"] for match in matches], names.index, object, names.name)


def leniently_read(cells: pd.Series) -> np.ndarray | pd.Categorical:
    """Floats or labels, without a remark or a refusal: what cannot be read as its kind is read as text."""
    try:
        with warnings_to(lambda _: None):
            return read_column(cells)[1]
    except InputError:
        return pd.Categorical(cells.map(repr, na_action="ignore"))
