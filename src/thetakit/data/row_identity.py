"""What makes a row of a table the row that it is, and which rows are copies of one another."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from thetakit.data.columns import fold, label_key

_SAMPLE, _MOST_COLUMNS = 50_000, 100
_CELLS_AT_ONCE = 100_000
# Repeats must be this many times as common as chance would make them.
_BEYOND_CHANCE = 4
_REPEATS_OF_A_LONE_NUMBER, _REPEATS_OF_A_LONE_TEXT = 0.01, 0.25
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.ASCII)


def row_digests(rows: pd.DataFrame, *, ignore_case: bool = False) -> np.ndarray:
    """One uint64 a row of floats and categoricals, equal for equal rows, also across files.

    It depends on neither the order of the columns, that of their levels, nor on columns that are empty.
    """
    digests = np.zeros(len(rows), np.uint64)
    is_number = np.array([dtype == np.float64 for dtype in rows.dtypes], bool)
    for hashes in _column_hashes(rows.iloc[:, ~is_number], ignore_case):
        digests += hashes
    # A wide table's numbers are taken many columns at a time.
    numbers, step = rows.iloc[:, is_number], 1 + _CELLS_AT_ONCE // max(1, len(rows))
    for start in range(0, numbers.shape[1], step):
        block = numbers.iloc[:, start : start + step]
        digests += _number_hashes(block.to_numpy(), _salts(block)).sum(axis=1, dtype=np.uint64)
    return digests


def id_digests(cells: pd.Series) -> np.ndarray:
    """One uint64 a cell of a column of ids, whether they came as numbers or as text. Letter case is ignored."""
    if cells.dtype.kind in "iuf" and cells.min() >= 0 and cells.max() < 1e15 and not cells.hasnans:
        return pd.util.hash_array(cells.to_numpy(float))
    try:
        texts = pa.array(cells.convert_dtypes().array, from_pandas=True).cast(pa.large_string())
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        texts = pa.array([str(cell).encode(errors="replace").decode() for cell in cells])
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts.fill_null("")))
    # A spreadsheet drops leading zeros, and pandas may add decimals.
    is_whole = pc.match_substring_regex(texts, r"^\d{1,15}(\.0+)?$").to_numpy(zero_copy_only=False)
    digests = np.empty(len(cells), np.uint64)
    digests[is_whole] = pd.util.hash_array(texts.filter(is_whole).cast(pa.float64()).to_numpy(zero_copy_only=False))
    digests[~is_whole] = pd.util.hash_array(texts.filter(~is_whole).to_numpy(zero_copy_only=False), categorize=False)
    return digests


def copies_are_telling(rows: pd.DataFrame, count: int, digests: np.ndarray | None = None) -> bool:
    """Whether two equal rows among `count` like these are copies. With a few categories or bands, most are not.

    `digests` are the `row_digests` of the rows, if they are at hand.
    """
    digests = row_digests(rows) if digests is None else digests
    # Rows are sampled by their digest, so that copies are taken or left together.
    share = min(1.0, _SAMPLE / max(1, len(rows)))
    sampled = pd.util.hash_array(digests) / 2.0**64 <= share
    distinct = np.flatnonzero(sampled)[np.unique(digests[sampled], return_index=True)[1]]
    repeats = int(sampled.sum()) - len(distinct)

    differing = (column for _, column in rows.items() if column.iloc[distinct].nunique(dropna=False) > 1)
    if len(columns := list(islice(differing, 2))) == 1:
        # No other column can confirm that equal rows are one case. Only a value that seldom repeats tells it.
        is_number = columns[0].dtype.kind == "f"
        return repeats <= (_REPEATS_OF_A_LONE_NUMBER if is_number else _REPEATS_OF_A_LONE_TEXT) * len(distinct)

    # If the columns were independent, two rows would agree in all with the product of their chances to agree in each.
    chance, pairs = 1.0, max(1, len(distinct) * (len(distinct) - 1) / 2)
    varying: list[np.ndarray] = []
    for hashes in (hashes[distinct] for hashes in _column_hashes(rows, ignore_case=False)):
        agreement = (_equal_pairs(hashes) + 0.5) / pairs
        chance *= agreement
        if chance * count < 1e-20:
            return True
        if agreement < 1 and len(varying) < _MOST_COLUMNS:
            varying.append(hashes)
    if chance * count >= 0.25:
        return False
    # Pairs thin out with the square of the share, and rows with the share.
    expected = _equal_by_chance(digests[distinct], varying) / share
    return expected < 1 or repeats > _BEYOND_CHANCE * expected


def twin_share(digests: np.ndarray) -> float:
    """The share of rows that equal another. New rows of the same kind equal one of these about as often."""
    return float(pd.Series(digests).duplicated(keep=False).mean())


def are_beyond_chance(matched: np.ndarray, chance: float) -> bool:
    """Whether so many new rows equal a training row that they are copies. `chance` is the training `twin_share`.

    This finds a test set that was taken from the training rows even where a few equal rows would mean nothing.
    """
    expected = chance * len(matched)
    # Twice the odds leaves room for a new file that differs somewhat from the training file.
    return bool(matched.sum() > 2 * expected / (1 + chance) + 3 * np.sqrt(expected * (1 - chance)))


def _equal_by_chance(digests: np.ndarray, columns: list[np.ndarray]) -> float:
    """How many pairs of rows would be equal, judging by those that nearly are. Columns may depend on one another.

    Among pairs that agree in all other columns, (differ in neither j nor k) × (in both) ≈ (in j only) × (in k only).
    """
    in_one = [_equal_pairs(digests - hashes) for hashes in columns]
    products, in_both = 0.0, 1.0
    for k in range(1, len(columns)):
        products += in_one[k - 1] * in_one[k]
        in_both += _equal_pairs(digests - columns[k - 1] - columns[k]) - in_one[k - 1] - in_one[k]
    return products / in_both


def _equal_pairs(values: np.ndarray) -> float:
    counts = np.bincount(pd.factorize(values)[0]).astype(float)
    return float(counts @ (counts - 1) / 2)


def _salts(rows: pd.DataFrame) -> np.ndarray:
    return pd.util.hash_array(np.array([fold(name) for name in rows.columns], object), categorize=False)


def _column_hashes(rows: pd.DataFrame, ignore_case: bool) -> Iterator[np.ndarray]:
    for salt, (_, column) in zip(_salts(rows), rows.items(), strict=True):
        values = column.array
        if isinstance(values, pd.Categorical):
            levels = [label_key(level) if ignore_case else str(level) for level in values.categories.tolist()]
            yield np.append(_level_hashes(levels, salt), np.uint64(0))[values.codes]
        else:
            yield _number_hashes(column.to_numpy(float), salt)


def _level_hashes(levels: list[str], salt: np.uint64) -> np.ndarray:
    # A number is the same number when --categorical makes a level of it.
    numbers = np.array([float(level) if _NUMBER.fullmatch(level) else np.nan for level in levels])
    texts = np.array([level.encode(errors="backslashreplace") for level in levels], object)
    hashes = pd.util.hash_array(pd.util.hash_array(texts, categorize=False) + salt)
    return hashes if np.isnan(numbers).all() else np.where(np.isnan(numbers), hashes, _number_hashes(numbers, salt))


def _number_hashes(values: np.ndarray, salt: np.uint64 | np.ndarray) -> np.ndarray:
    # Programs differ in the last digits that they write of a fraction. Adding zero turns -0 into 0.
    fraction, exponent = np.frexp(values)
    rounded = np.where(values == np.floor(values), values, np.ldexp(np.round(fraction * 2**36), exponent - 36)) + 0.0
    return np.where(np.isnan(values), np.uint64(0), pd.util.hash_array(rounded.view(np.uint64) + salt))
