"""The ids of users and items, as a log writes them."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from thetakit.core.errors import listing, warn
from thetakit.data.columns import NOT_A_VALUE, cell_error, label_text, unify_labels

_PLAIN_INTEGER = r"(?:0|-?[1-9][0-9]{0,17})(?:\.0+)?"

IdColumn: TypeAlias = np.ndarray | pd.Categorical


def missing_ids(column: pd.Series) -> np.ndarray:
    """Empty cells; and among ids that are otherwise all numbers, words such as NULL."""
    codes, distinct = pd.factorize(column)
    if distinct.dtype.kind in "iuf":
        return codes < 0
    texts = pd.Series(distinct).astype(str)
    marks = texts.str.lower().isin(NOT_A_VALUE).to_numpy()
    if not texts[~marks].str.fullmatch(_PLAIN_INTEGER).all():
        return codes < 0
    return np.append(marks, True)[codes]


def read_ids(column: pd.Series, role: str, *, ignore_case: bool = False, known: np.ndarray | None = None) -> IdColumn:
    """Integers if the file has nothing else, and otherwise text; "007" stays text.

    Letter case tells ids apart, as it does in most systems that issue them. With `ignore_case`, each id takes its
    spelling in `known`, or else its commonest one.
    """
    codes, distinct = pd.factorize(column)
    if codes.min() < 0:
        raise cell_error(column, int(codes.argmin()), "is not an id. Fill it in or remove the row.")
    if is_integer_dtype(distinct):
        return distinct.to_numpy()[codes]
    texts = pd.Series([label_text(cell) for cell in distinct.tolist()], dtype=str)
    # A DataFrame or Parquet says itself that its ids are text.
    typed_as_text = not column.attrs.get("untyped") and isinstance(distinct[0], str)
    if not typed_as_text and texts.str.fullmatch(_PLAIN_INTEGER).all():
        return texts.str.replace(r"\.0+$", "", regex=True).to_numpy(np.int64)[codes]
    rounded = texts.str.fullmatch(r"\d[.,]\d+E\+\d\d").to_numpy(bool)
    if rounded.any():
        problem = "looks like a long id that a spreadsheet has rounded. Export the column again, as text."
        raise cell_error(column, int(rounded[codes].argmax()), problem)
    if ignore_case:
        spelt = [] if known is None else map(str, known.tolist())
        texts = texts.map(unify_labels(texts.to_numpy()[codes], spelt, letter_case="ignore"))
    merged, names = pd.factorize(texts)
    if "letter_case" not in column.attrs and not ignore_case:
        _warn_of_similar_ids(column, role, names, merged[codes])
    return pd.Categorical.from_codes(merged[codes], names)


def id_hashes(ids: IdColumn | pd.Series) -> np.ndarray:
    """A uint64 for each row, the same for 196 and "196" in whatever file."""
    codes, distinct = pd.factorize(ids)
    return pd.util.hash_array(pd.Index(distinct).astype(str).to_numpy(object), categorize=False)[codes]


def _warn_of_similar_ids(column: pd.Series, role: str, names: pd.Index, codes: np.ndarray) -> None:
    alike = names.str.normalize("NFKC").str.lower().str.rstrip(".").duplicated(keep=False)
    if not alike.any():
        return
    # A warning ends up in the report, which names no user.
    examples = f"first in row {column.index[alike[codes].argmax()]}"
    if role == "item":
        examples = f"such as {listing(sorted(names[alike], key=str.lower), 4)}"
    message = f"{column.name!r} has {alike.sum():,} ids that are spelt almost alike, {examples}, and were kept apart."
    warn("similar-ids", f"{message} If they are the same, add --letter-case ignore.")
