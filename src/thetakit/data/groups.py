"""Groups: the samples of one individual, such as a patient, which must never lie on both sides of a split.

Every kind of data and every command tells them through this module. `group_search` finds them where nobody named them.
"""

import re
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warnings_to
from thetakit.data.columns import cell_error, fold, label_key, to_labels
from thetakit.data.dataset import Dataset, Grouping
from thetakit.data.row_identity import row_digests
from thetakit.data.schema_ids import has_id_in_name, name_words
from thetakit.data.schema_inference import read_column

# The value of --group that stops the search for groups.
NO_GROUPS = "none"
_COUNTER = re.compile(r"(?P<stem>.*[^\W_])[\W_]+[^\W\d_]*[\W_]?\d+\)?(\.[a-z]\w{1,4})?", re.IGNORECASE)
# Anything longer is a text, on which these patterns would be slow.
_LONGEST_NAME = 255
_PEOPLE = ("subject", "participant", "patient", "person", "user", "speaker", "volunteer", "writer")
_NUMBERING = {"id", "no", "nr", "num", "number", "code", "name", "key", "#"}
# Places, products and periods.
_ORDINARY = re.compile(
    r"(region|district|area|zone|state|province|county|country|city|town|neighbou?rhood|post|postcode|postal|zip"
    r"|zipcode|plz|postleitzahl|product|item|article|sku|brand|make|model|category|type|store|shop|branch"
    r"|hour|day|weekday|week|month|quarter|year|period|season)s?(id)?"
)
_CODE = re.compile(r"[^\W_][\w./#-]*\d[\w./#-]*")

# What a column looks like by its name and its values. "coded" values are such as P07.
Look = Literal["person", "id", "coded", "ordinary", "other"]


def groups_in(cells: pd.DataFrame, grouping: Grouping) -> np.ndarray | None:
    """Each row's group, with None for a row that names none. None if `cells` lacks a column."""
    spellings = {fold(name): name for name in cells.columns}
    names = [name if name in cells.columns else spellings.get(fold(name)) for name in grouping.columns]
    if None in names:
        return None
    if grouping.by == "content":
        values = pd.DataFrame({name: leniently_read(cells[name]) for name in names})
        digests = row_digests(values, ignore_case=True).astype(object)
        digests[values.isna().all(axis=1).to_numpy()] = None
        return digests
    column = stems(cells[names[0]]) if grouping.by == "stem" else cells[names[0]]
    groups = spelt(column, grouping)
    if grouping.given and (missing := pd.isna(groups)).any():
        raise cell_error(column, int(missing.argmax()), "names no group. Fill the cell or remove the row.")
    return groups


def spelt(names: pd.Series, grouping: Grouping) -> np.ndarray:
    """The names of groups in the one spelling that they have in every file, with None for an empty one."""
    keeps_case = grouping.letter_case == "keep"
    labels = to_labels(names, letter_case="keep" if keeps_case else "ignore")
    spellings = [name if keeps_case else label_key(name) for name in labels.categories.tolist()]
    return np.array([*spellings, None], object)[labels.codes]


def with_groups(dataset: Dataset, grouping: Grouping | None, groups: np.ndarray | None) -> Dataset:
    """`dataset`, which has keys, with these groups. A sample whose group is None is a group of its own."""
    if groups is not None and (alone := pd.isna(groups)).any():
        groups = groups.copy()
        groups[alone] = [f"sample {key}" for key in np.asarray(dataset.keys)[alone].tolist()]
    return replace(dataset, groups=groups, grouping=grouping)


def grouped(dataset: Dataset, cells: pd.DataFrame, grouping: Grouping | None) -> Dataset:
    """`dataset` with the groups that `cells`, which has a row for each sample, gives; or with none."""
    return with_groups(dataset, grouping, None if grouping is None else groups_in(cells, grouping))


def check_test_groups(test: Dataset, grouping: Grouping | None) -> None:
    """Refuse --test data in which the individuals of the training data could not be known again."""
    if grouping is not None and grouping.columns and test.groups is None:
        raise InputError(
            f"The --test data has no column {listing(grouping.columns)}, so its groups cannot be kept out of training. "
            f"Add the column, or give --group {NO_GROUPS}."
        )


def names_people(name: str) -> bool:
    """Whether a column is called patient, subject_id, SpeakerNo or the like."""
    return (
        re.sub("(id|no|number)$", "", "".join(word for word in name_words(name) if word not in _NUMBERING)) in _PEOPLE
    )


def look_of(name: str, levels: pd.Index | None) -> Look:
    """`levels` are the values of a column of labels. Any other holds whole numbers."""
    words = name_words(name)
    is_coded = levels is not None and all(_CODE.fullmatch(str(level)[:_LONGEST_NAME]) for level in levels[:20])
    # A subject in words is that of a lesson or of a letter.
    if names_people(name) and (words != ["subject"] or is_coded or levels is None):
        return "person"
    if any(map(_ORDINARY.fullmatch, words)) and (levels is not None or has_id_in_name(words) or len(words) < 3):
        return "ordinary"
    if has_id_in_name(words):
        return "id"
    return "coded" if is_coded else "other"


def stems(names: pd.Series) -> pd.Series:
    """Each name without the number that ends it, or None if it ends in none."""
    matches = (
        _COUNTER.fullmatch(name) if isinstance(name, str) and len(name) <= _LONGEST_NAME else None
        for name in names.tolist()
    )
    return pd.Series([match and match["stem"] for match in matches], names.index, object, names.name)


def leniently_read(cells: pd.Series) -> np.ndarray | pd.Categorical:
    """Floats or labels, without a remark or a refusal: what cannot be read as its kind is read as text."""
    try:
        with warnings_to(lambda _: None):
            return read_column(cells)[1]
    except InputError:
        return pd.Categorical(cells.map(repr, na_action="ignore"))
