"""Columns that number or name the rows, and so say nothing about new ones."""

import re
from typing import Literal

import numpy as np
import pandas as pd

from thetakit.data.columns import fold
from thetakit.data.schema import Column

# "key": an id by its name, which stays with its row. "serial": any other column that differs in nearly every row.
# "code": numbers that name things which come in several rows, such as shops.
IdKind = Literal["key", "serial", "code"]

_ID_WORDS = {"id", "uuid", "guid"}
_ROW_WORDS = {"index", "idx", "row", "rowname", "rownames", "unnamed"}
# As the last word of a name.
_NUMBER_WORDS = {"no", "nr", "code", "key", "ref", "#"}
_NUMBERED_THINGS = re.compile(
    r"policy|account|customer|client|member|patient|subject|participant|respondent|student|employee|user|order|invoice"
    r"|ticket|transaction|booking|contract|claim|case|record|sample|serial|reference|phone|sku|isbn|ssn|ean"
)
_CODE_NAME = re.compile(rf"(zip|post|postal) ?code|zip|plz|({_NUMBERED_THINGS.pattern}|store|shop|item|product|site)id")
# Words that begin or end as "id" does.
_NO_ID = re.compile(
    r"id(le|ea|io|ol|y).*|.*(pa|la|o|u|ac|val|sol|gr|hybr|lip|rap|hum|cov|rig)id|(max|min|top|high|low)?(b|m|k|a)id"
)
# These count up in a series or an experiment, and are inputs all the same.
_QUANTITY = re.compile(
    r"[a-z]\d*|(year|yr|month|week|day|hour|minute|second|period|quarter|step|epoch|time|timestamp|date|trend|age|dose"
    r"|temp|temperature|size|length|width|height|depth|weight|mass|area|volume|distance|speed|price|cost|amount|count"
    r"|quantity|income|salary|score|level|load|pressure|input)s?"
)
_FEWEST_ROWS = 20


def id_kind(column: Column, values: np.ndarray | pd.Categorical, *, has_header: bool = True) -> IdKind | None:
    """What sort of id the column is, if any. `values` are its cells as `column` reads them."""
    if isinstance(values, pd.Categorical):
        rows = int(np.count_nonzero(values.codes >= 0))
        if len(column.levels) <= 0.9 * rows:
            return None
        if _is_named_id(column.name) and rows >= 5:
            return "key"
        return "serial" if rows >= _FEWEST_ROWS else None
    if column.kind != "number" or column.number_format.unit:
        return None
    known = values[~np.isnan(values)]
    if len(known) < 3 or (known != np.floor(known)).any():
        return None
    words, distinct = name_words(column.name), len(pd.unique(known))
    if distinct <= 0.95 * len(known):
        is_code = _ID_WORDS.intersection(words) or _CODE_NAME.fullmatch(" ".join(words))
        return "code" if is_code and distinct > 2 else None
    if _is_named_id(column.name) and (_ID_WORDS.intersection(words) or _are_like_ids(known, distinct)):
        return "key"
    if _ROW_WORDS.issuperset(words) or words[0] in ("row", "unnamed"):
        return "serial"
    if not _is_serial(known, distinct):
        return None
    # pandas and R write their row numbers under an empty name.
    if column.name == "column0" and has_header:
        return "serial"
    return "serial" if len(known) >= _FEWEST_ROWS and not any(map(_QUANTITY.fullmatch, words)) else None


def name_words(name: str) -> list[str]:
    # Letter case parts the words of orderId and IDpol.
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=^ID)(?=[a-z])", " ", name)
    return re.findall(r"[^\W_]+|#", fold(spaced)) or [""]


def _is_named_id(name: str) -> bool:
    words = name_words(name)
    if _ROW_WORDS.intersection(words):
        return False
    thing = re.sub("(no|nr|num|number)$", "", "".join(words))
    if has_id_in_name(words) or _NUMBERED_THINGS.fullmatch(thing):
        return True
    return words[-1] in _NUMBER_WORDS and not any(map(_QUANTITY.fullmatch, words))


def has_id_in_name(words: list[str]) -> bool:
    if _ID_WORDS.intersection(words):
        return True
    name = words[0]
    return len(words) == 1 and (name.startswith("id") or name.endswith("id")) and not _NO_ID.fullmatch(name)


def _are_like_ids(numbers: np.ndarray, distinct: int) -> bool:
    """For a name that may also be that of an amount, such as "claim". Amounts crowd together, and ids do not."""
    ordered = np.sort(numbers)
    if _is_serial(numbers, distinct) or (
        ordered[0] >= 10_000 and len(f"{ordered[0]:.0f}") == len(f"{ordered[-1]:.0f}")
    ):
        return True
    # The Kolmogorov distance from numbers that are evenly spread.
    distance = np.abs((ordered - ordered[0]) / np.ptp(ordered) - np.linspace(0, 1, len(ordered))).max()
    return bool(distance < 2 / np.sqrt(len(ordered)))


def _is_serial(numbers: np.ndarray, distinct: int) -> bool:
    """Measurements repeat about n² / (2·span) times or more. Serial numbers do not, even shuffled or with gaps."""
    count, span = len(numbers), float(numbers.max()) - float(numbers.min()) + 1
    return span < 2 * count or 4 * (count - distinct) + 20 < count**2 / (2 * span)
