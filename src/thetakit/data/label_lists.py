"""Cells that hold several labels each, such as `cat;outdoor` or `['cat', 'outdoor']`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from thetakit.core.errors import listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import fold, label_text, to_labels, unify_labels

# Of the tags of an item, such as "Comedy|Drama".
TAG_SEPARATOR = "|"
# A comma is also written inside names, so it comes last and must prove more.
_SEPARATORS, _COMMAS = (";", "|", "；", "、"), (",", "，")
_SEPARATOR_OF_WORD = {"space": " ", "comma": ",", "tab": "\t"}
_BRACKETED = re.compile(r"\[.*\]|\{.*\}|\((?:\s*['\"\d].*)?\)", re.DOTALL)
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|("(?:[^"\\]|\\.)*")""")


def read_labels(
    column: pd.Series, *, multilabel: bool | None = None, separator: str | None = None, known: Iterable[str] = ()
) -> np.ndarray:
    """A class name for each cell, or None where it is empty; or, if the cells are lists, a tuple of names for each.

    `multilabel` is None where the cells decide. `separator` is --label-separator, and `known` the training classes.
    """
    known = list(known)
    hashable = [tuple(cell) if isinstance(cell, list | np.ndarray | set | frozenset) else cell for cell in column]
    codes, cells = pd.factorize(_objects(hashable))
    lists = _lists(list(cells), multilabel, separator, known)
    if lists is None:
        return _objects([None if pd.isna(label) else label for label in to_labels(column, known, report=not known)])
    # Each name counts as often as it is written, which decides between its spellings.
    names = [name for code in codes[codes >= 0] for name in lists[code]]
    what = None if known else f"The values of {column.name!r}"
    spelling = unify_labels(names, known, letter_case=column.attrs.get("letter_case"), what=what)
    labels = [tuple(dict.fromkeys(spelling[name] for name in names)) for names in lists]
    # An empty cell has the code -1, and so picks the last entry.
    if not multilabel and all(len(names) <= 1 for names in labels) and (multilabel is False or () not in labels):
        return _objects([*(names[0] if names else None for names in labels), None])[codes]
    return _objects([*labels, ()])[codes]


def has_tags(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and column.dropna().astype(str).str.contains(TAG_SEPARATOR, regex=False).any()


def _lists(
    cells: list[object], multilabel: bool | None, separator: str | None, known: list[str]
) -> list[list[str]] | None:
    """The names in each distinct cell, or None if the cells are no lists."""
    if any(isinstance(cell, tuple) for cell in cells):
        return _marked([_names(cell if isinstance(cell, tuple) else [cell]) for cell in cells])
    texts = [cell.strip() if isinstance(cell, str) else label_text(cell) for cell in cells]
    if separator in ("none", "rows"):
        return [_names([text]) for text in texts] if multilabel else None
    if separator is not None:
        return [_names(text.split(_SEPARATOR_OF_WORD.get(separator, separator))) for text in texts]
    if texts and all(_BRACKETED.fullmatch(text) for text in texts) and not set(texts) & set(known):
        return _marked([_printed_list(text[1:-1]) for text in texts])
    if multilabel is False:
        return None
    lists, is_known = [[text] for text in texts], set(map(fold, known))
    for mark in (*_SEPARATORS, *_COMMAS):
        split = {
            name: [name] if fold(name) in is_known else _names(name.split(mark)) for names in lists for name in names
        }
        if any(len(parts) > 1 for parts in split.values()) and (multilabel or _are_lists(list(split.values()), mark)):
            lists = [[part for name in names for part in split[name]] for names in lists]
    if multilabel or any(len(names) > 1 for names in lists):
        return [_names(names) for names in lists]
    _remark_on_doubt(texts)
    return None


def _are_lists(lists: list[list[str]], mark: str) -> bool:
    """A list shows itself by sharing a part with another cell, which "tench, Tinca tinca" does not."""
    folded = [[fold(part) for part in parts] for parts in lists]
    longer = [parts for parts in folded if len(parts) > 1]
    cells_with = Counter(part for parts in folded for part in set(parts))
    if mark not in _COMMAS:
        return any(cells_with[part] > 1 for parts in longer for part in parts)
    # "Bean, rust" and "Bean, healthy" share a part too. In lists a part also stands alone, or changes its place.
    places = defaultdict(set)
    for parts in folded:
        for place, part in enumerate(parts):
            places[part].add(place if len(parts) > 1 else -1)
    return any(len(found) > 1 for found in places.values())


def _remark_on_doubt(texts: list[str]) -> None:
    alone = {fold(text) for text in texts}
    spaced = [text for text in texts if len(words := fold(text).split()) > 1 and set(words) <= alone]
    if spaced:
        warn(
            "label-separator",
            f"The words of {listing(spaced, 3)} also occur alone, yet each cell counts as one class. If they are "
            "several labels, use --label-separator space. If they are not, use --label-separator none.",
        )
    parts = Counter(part for text in texts if "," in text for part in {fold(part) for part in text.split(",")})
    if shared := [text for text in texts if "," in text and any(parts[fold(part)] > 1 for part in text.split(","))]:
        say(f"Labels such as {shared[0]!r} count as one class each; --label-separator comma makes several of them.")


def _printed_list(inside: str) -> list[str]:
    """The items of a list as Python, JSON or NumPy print it."""
    if quoted := _QUOTED.findall(inside):
        return _names([_unescaped(double) if double else re.sub(r"\\(.)", r"\1", single) for single, double in quoted])
    only_numbers = re.fullmatch(r"[\d\s.]*", inside)
    return _names(inside.split() if only_numbers else inside.split(","))


def _unescaped(quoted: str) -> str:
    try:
        return str(json.loads(quoted))
    except ValueError:
        return quoted[1:-1]


def _marked(lists: list[list[str]]) -> list[list[str]]:
    """Rows such as [0, 1, 1] mark labels by their place."""
    marks = [[name.removesuffix(".") for name in names] for names in lists]
    if len({len(row) for row in marks}) == 1 and len(marks[0]) > 1 and all(set(row) <= {"0", "1"} for row in marks):
        return [[str(place) for place, mark in enumerate(row) if mark == "1"] for row in marks]
    return lists


def _names(parts: Iterable[object]) -> list[str]:
    return [name for part in parts if part is not None and (name := label_text(part))]


def _objects(items: Sequence[object]) -> np.ndarray:
    return np.fromiter(items, object, len(items))
