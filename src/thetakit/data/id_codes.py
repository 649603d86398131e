"""User and item ids of any type as codes. 196, 196.0 and "196" are one id; "007" and "7" are two."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.core.jit import kernel

Id = int | float | str
Column: TypeAlias = np.ndarray | pd.Series | pd.Index
# Two columns: user ids, then item ids.
Pairs: TypeAlias = pd.DataFrame | np.ndarray | Sequence[Sequence[Id]]
Ids = Id | Iterable[Id]

_ROWS_WORTH_A_KERNEL = 500_000


def id_columns(X: Pairs) -> tuple[Column, Column]:
    """The user and item columns of an (n, 2) array or frame."""
    if not isinstance(X, pd.DataFrame | np.ndarray):
        X = np.array(X, dtype=object)
    if X.ndim != 2 or X.shape[1] != 2:
        raise InputError(f"X must have two columns, user ids then item ids, but its shape is {X.shape}.")
    return (X.iloc[:, 0], X.iloc[:, 1]) if isinstance(X, pd.DataFrame) else (X[:, 0], X[:, 1])


def take_rows(column: Column, rows: np.ndarray) -> Column:
    return column.iloc[rows] if isinstance(column, pd.Series) else column[rows]


def encode(column: Column, what: str) -> tuple[np.ndarray, np.ndarray]:
    """Codes by first appearance, so that renaming changes nothing, and the ids: all integers, or else all text."""
    if len(column) >= _ROWS_WORTH_A_KERNEL and column.dtype in (np.int32, np.int64):
        codes, ids = _encode_small_integers(np.asarray(column))
        if len(ids):
            return codes, ids
    codes, distinct = pd.factorize(column, size_hint=1 << 14)
    codes = codes.astype(np.int32)
    if codes.min(initial=0) < 0:
        raise InputError(f"The {what} id at position {codes.argmin()} is missing. Fill it in or remove that row.")
    ids = np.asarray(distinct)
    if ids.dtype.kind == "i":
        return codes, ids.astype(np.int64)
    plain = [
        int(one) if isinstance(one, float | np.floating | np.integer) and one % 1 == 0 else one for one in ids.tolist()
    ]
    if all(type(one) is int and abs(one) < 2**63 for one in plain):
        return codes, np.array(plain, np.int64)
    merged, ids = pd.factorize(_as_text(plain))
    return (codes if len(ids) == len(plain) else merged.astype(np.int32)[codes]), ids


@kernel()
def _encode_small_integers(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A plain table in place of a hash, four times as fast. Gives no ids if one lies outside range(len(column))."""
    codes, ids = np.empty(len(column), np.int32), np.empty(len(column), np.int32)
    ranks, count = np.zeros(len(column), np.int32), 0
    for row, one in enumerate(column):
        if not 0 <= one < len(column):
            return codes, ids[:0].astype(np.int64)
        if not ranks[one]:
            ids[count] = one
            count += 1
            ranks[one] = count
        codes[row] = ranks[one] - 1
    return codes, ids[:count].astype(np.int64)


def positions(ids: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Where each of the distinct `ids` stands in `known`, or -1."""
    ids, known = comparable(ids, known)
    return pd.Index(known, dtype=known.dtype).get_indexer(pd.Index(ids, dtype=ids.dtype)).astype(np.int32)


def look_up(column: Column, known: np.ndarray, what: str) -> np.ndarray:
    """Each row's position in `known`, or -1."""
    codes, ids = encode(column, what)
    return positions(ids, known)[codes]


def extended(known: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """`known`, then those of the distinct `ids` that it lacks."""
    new = ids[positions(ids, known) < 0]
    return np.concatenate(comparable(known, new)) if len(new) else known


def comparable(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (first, second) if first.dtype == second.dtype else (_as_text(first.tolist()), _as_text(second.tolist()))


def _as_text(ids: list[Id]) -> np.ndarray:
    return np.array([str(one) for one in ids], dtype=object)


def encode_asked(ids: Ids, what: str) -> tuple[np.ndarray, np.ndarray]:
    """`encode` for one id or any sequence of them."""
    column: Column
    if isinstance(ids, np.ndarray | pd.Series | pd.Index):
        column = ids
    elif isinstance(ids, str) or not isinstance(ids, Iterable):
        column = np.array([ids], dtype=object)
    else:
        column = np.array(list(ids), dtype=object)
    if column.ndim != 1:
        raise InputError(f"Give one {what} id or a flat list of them.")
    return encode(column, what)


def take(ids: np.ndarray, codes: np.ndarray) -> pd.api.extensions.ExtensionArray:
    # Through an Index, text is converted once an id and not once a row.
    return pd.Index(ids).take(codes).array
