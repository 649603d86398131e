"""One identity for a label, whether it comes from a cell, a folder, a list or a number."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import islice
from typing import TypeVar

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from thetakit.core.errors import listing, warn
from thetakit.data.columns._text import UNCALCULATED, cell_error
from thetakit.data.dataset import LabelType

_Label = TypeVar("_Label")

# Without a leading zero, which marks a code: 007 is not 7.
_DECIMAL = re.compile(r"([-+]?)(0|[1-9]\d*)(?:\.(\d+))?", re.ASCII)
_SCIENTIFIC = re.compile(r"[-+]?\d\.\d+[eE][-+]\d\d", re.ASCII)
_PRINTED_BYTES = re.compile(r"b'([^'\\]*)'")
# Alleles come in pairs of one letter, as in Bb or AaBB.
_GENOTYPE = re.compile(r"(?:([a-z])\1[ /]?)+")
_ANSWERS = ({"y", "n"}, {"t", "f"}, {"m", "f"})
# A spelling that is this much rarer than the usual one is a slip of the keys.
_SLIP = 0.05
_FEW_LEVELS = 20


def label_text(cell: object) -> str:
    """A cell as a label, so that 196, 196.0, "196" and "196.0" are one label."""
    if isinstance(cell, str) and cell.isascii() and cell.isalnum():
        return cell
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    text = " ".join(unicodedata.normalize("NFC", str(cell)).split())
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text


def label_key(cell: object) -> str:
    """What all spellings of a label have in common. Labels that `unify_labels` keeps apart may share it."""
    return _cased_key(label_text(cell)).casefold()


def unify_labels(
    labels: Iterable[_Label], known: Iterable[str] = (), *, letter_case: str | None = None, what: str | None = None
) -> dict[_Label, str]:
    """The one spelling of each of `labels`, which has an entry for each sample.

    Spacing, Unicode composition and the way that a number is written never make another label. Letter case does
    where it may carry meaning (A and a, Bb and BB), and not in words (North and north); `letter_case` overrules this.
    A label takes its spelling from `known` if it is there, and else from its commonest variant.
    Given `what`, such as "The class folders", warnings tell what was merged and what was kept apart.
    """
    counts = Counter(labels)
    texts = {label: label_text(label) for label in counts}
    totals: Counter[str] = Counter()
    for label, count in counts.items():
        totals[texts[label]] += count
    spelling = _spellings(totals, list(known), letter_case)
    if what is not None:
        _report(spelling, what, letter_case, {})
    return {label: spelling[text] for label, text in texts.items()}


def to_labels(
    column: pd.Series, known: Iterable[str] = (), *, letter_case: str | None = None, report: bool = False
) -> pd.Categorical:
    """The column as sorted labels, spelt as by `unify_labels`. Only an empty cell is missing."""
    try:
        codes, distinct = column.array.factorize()
    except (TypeError, NotImplementedError):
        nested = [isinstance(cell, list | dict | set | np.ndarray) for cell in column]
        raise cell_error(column, int(np.argmax(nested)), "is not a single value. Give one value a cell.") from None
    texts = [label_text(cell) for cell in distinct.tolist()]
    if UNCALCULATED in texts:
        raise cell_error(column, int((codes == texts.index(UNCALCULATED)).argmax()), "")
    totals = dict.fromkeys(texts, 0)
    for text, count in zip(texts, np.bincount(codes + 1, minlength=len(texts) + 1)[1:].tolist(), strict=True):
        totals[text] += count
    letter_case = letter_case or column.attrs.get("letter_case")
    spelling = _spellings(totals, list(known), letter_case)
    if report:
        _report(spelling, f"The values of {column.name!r}", letter_case, {"column": str(column.name)})
    names = sorted(sorted(set(spelling.values()) - {""}), key=str.casefold)
    code_of = {name: code for code, name in enumerate(names)}
    recoded = np.array([*(code_of.get(spelling[text], -1) for text in texts), -1])[codes]
    try:
        dtype = _shared_dtype(tuple(names)) if len(names) <= _FEW_LEVELS else pd.CategoricalDtype(names)
    except UnicodeEncodeError as error:
        problem = "is not valid text. Read the table again in its own encoding."
        raise cell_error(column, int((recoded == code_of[error.object]).argmax()), problem) from None
    return pd.Categorical.from_codes(recoded, dtype=dtype, validate=False)


def label_type(column: pd.Series, classes: Iterable[str]) -> LabelType:
    """The type that the column's `classes` came in. In a file without types, it is the type that they all spell."""
    classes = list(classes)
    if column.attrs.get("untyped"):
        if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name, re.ASCII) for name in classes):
            return "integer"
        if all(_DECIMAL.fullmatch(name) and label_text(float(name)) == name for name in classes):
            return "float"
        return "boolean" if sorted(name.lower() for name in classes) == ["false", "true"] else "text"
    types: dict[str, LabelType] = {
        "integer": "integer",
        "floating": "float",
        "mixed-integer-float": "float",
        "boolean": "boolean",
    }
    return types.get(infer_dtype(column.dropna().drop_duplicates().tolist()), "text")


@lru_cache(maxsize=256)
def _shared_dtype(levels: tuple[str, ...]) -> pd.CategoricalDtype:
    """Making one takes longer than reading a short column, and a wide table has thousands with the same levels."""
    return pd.CategoricalDtype(list(levels))


def _cased_key(text: str) -> str:
    if text.isascii() and text.isalnum():
        return text
    if not text.isascii():
        text = " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").split())
    if _SCIENTIFIC.fullmatch(text):
        text = label_text(float(text))
    if number := _DECIMAL.fullmatch(text):
        sign, whole, fraction = number.groups("")
        digits = f"{whole}.{fraction.rstrip('0')}".removesuffix(".")
        return f"-{digits}" if sign == "-" and digits != "0" else digits
    return printed[1] if (printed := _PRINTED_BYTES.fullmatch(text)) else text


def _spellings(counts: Mapping[str, int], known: list[str], letter_case: str | None) -> dict[str, str]:
    spelling = _among_known(counts, known, letter_case) if known else {}
    variants: dict[str, list[str]] = defaultdict(list)
    for text in counts:
        if text not in spelling:
            variants[_cased_key(text).casefold()].append(text)
    # Some published test sets, and some typists, end a label with a full stop.
    for key in [key for key in variants if len(key) > 1 and key.endswith(".") and key[:-1] in variants]:
        variants[key[:-1]] += variants.pop(key)
    some_keys = set(islice(variants, 1000)) - {"", "?"}
    holds_words = some_keys in _ANSWERS or 2 * sum(_letters(key) > 2 for key in some_keys) >= len(some_keys)
    signed = any(key.startswith("-") for key in variants)
    for key, texts in variants.items():
        if texts == [key]:
            spelling[key] = key
            continue
        for same in _same_labels(key, {text: counts[text] for text in texts}, letter_case, holds_words):
            # The commonest wins, and in a tie the one in lower case.
            name = max(same, key=lambda text: (not text.endswith("."), counts[text], text)) if same[1:] else same[0]
            if _DECIMAL.fullmatch(key) and "." not in key and (signed or not name.startswith("+")):
                name = key
            spelling.update(dict.fromkeys(same, name))
    return spelling


def _among_known(texts: Iterable[str], known: list[str], letter_case: str | None) -> dict[str, str]:
    """Each text is matched by itself, so that the answer does not depend on the other rows."""
    exact = set(known)
    spelling = {text: text for text in texts if text in exact}
    others = [text for text in texts if text not in exact]
    if not others:
        return spelling
    by_key = defaultdict(list)
    for name in known:
        by_key[label_key(name)].append(name)
    case_matters = any(len(set(map(_cased_key, names))) > 1 for names in by_key.values())
    for text in others:
        cased = _cased_key(text)
        if cased.casefold() not in by_key:
            cased = cased.removesuffix(".")
        key = cased.casefold()
        names = by_key.get(key, [])
        if same_case := [name for name in names if _cased_key(name) == cased]:
            spelling[text] = same_case[0]
        elif len(names) == 1 and letter_case != "keep":
            is_word = _letters(key) > 2 and not _GENOTYPE.fullmatch(key)
            if letter_case == "ignore" or is_word or not (case_matters or _GENOTYPE.fullmatch(key)):
                spelling[text] = names[0]
    return spelling


def _same_labels(key: str, counts: Mapping[str, int], letter_case: str | None, holds_words: bool) -> list[list[str]]:
    """The spellings that share `key`, sorted into labels."""
    if len(counts) == 1:
        return [list(counts)]
    forms = defaultdict(list)
    if "." in key and _DECIMAL.fullmatch(key):
        # Side by side, 1.1 and 1.10 are versions or sections.
        for text in counts:
            forms[len(text.partition(".")[2])].append(text)
        return list(forms.values())
    cases = defaultdict(list)
    for text in counts:
        cases[_cased_key(text).removesuffix(".")].append(text)
    totals = {form: sum(counts[text] for text in texts) for form, texts in cases.items()}
    if letter_case == "ignore" or (letter_case is None and _case_is_accidental(key, totals, holds_words)):
        return [list(counts)]
    return list(cases.values())


def _case_is_accidental(key: str, counts: Mapping[str, int], holds_words: bool) -> bool:
    if _GENOTYPE.fullmatch(key):
        return False
    if sum(counts.values()) <= (1 + _SLIP) * max(counts.values()):
        return True
    # People type a word in lower case, in capitals or with a capital first. Symbols and codes mix them: mW, aX3b.
    mixed = sum(not all(map(_is_usual_case, re.findall(r"[^\W\d_]+", text))) for text in counts)
    if mixed:
        return mixed == 1 and _letters(key) > 4
    return _letters(key) > 2 or (holds_words and (_letters(key) == 2 or any(key in pair for pair in _ANSWERS)))


def _is_usual_case(word: str) -> bool:
    return word in (word.lower(), word.upper(), word.capitalize())


def _letters(text: str) -> int:
    return sum(map(str.isalpha, text))


def _report(spelling: Mapping[str, str], what: str, letter_case: str | None, details: Mapping[str, str]) -> None:
    merged = [(text, name) for text, name in spelling.items() if text != name and _cased_key(text) != _cased_key(name)]
    if merged and letter_case is None:
        pairs = ", ".join(f"{text!r} as {name!r}" for text, name in sorted(merged)[:4])
        more = f", and {len(merged) - 4:,} more" if len(merged) > 4 else ""
        message = f"{what} are spelt in several ways, and were read as one: {pairs}{more}."
        if any(label_key(text) == label_key(name) for text, name in merged):
            message += " If letter case tells them apart, add --letter-case keep."
        warn("merged-labels", message, **details)
    by_lower_case = defaultdict(list)
    for name in sorted(set(spelling.values())):
        by_lower_case[name.casefold()].append(name)
    apart = [name for names in by_lower_case.values() if len(names) > 1 for name in names]
    if apart and letter_case is None:
        message = f"{what} include {listing(apart, 6)}, which differ only in letter case, and were kept apart."
        warn("letter-case", f"{message} If they mean the same, add --letter-case ignore.", **details)
