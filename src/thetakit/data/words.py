"""What a word is, in any script."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

# Kana and Han are written without spaces, and each character counts as a word.
UNSPACED = "\u2e80-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# So does each punctuation mark, symbol and emoji.
MARKS = "!-/:-@\\[-`{-~\u00a1-\u00bf\u060c\u061f\u0964\u2010-\u2bff\U0001f000-\U0001faff"
# Thai, Lao, Myanmar and Khmer have letters, but no spaces between their words either.
RUN_ON = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
# A longer run, such as a hash or a line of Thai, counts as several words.
_LETTERS = f"[^ {MARKS}{UNSPACED}]{{1,40}}"
# For folded text. RE2, which an exported model uses, reads it as Python does.
WORD_PATTERN = f"{_LETTERS}(?:'{_LETTERS})?|[^ ]"

_WORD = re.compile(WORD_PATTERN)
_SPACE = re.compile(r"[\s\x00]")
_SPACED_WORD = re.compile(r"[^\W\d_]\S*")
_UNSPACED_LETTER = re.compile(f"[{UNSPACED}{RUN_ON}]")
_FEWEST_WORDS, _FEWEST_UNSPACED = 3, 4
_LOOKED_AT = 500
# From this share of the texts, capitals are taken to carry meaning and not to be slips.
_CASED_SHARE = 0.1


def folded(text: str, keep_case: bool) -> str:
    """Without full-width forms and the like, and with one kind each of space and apostrophe."""
    text = _SPACE.sub(" ", unicodedata.normalize("NFKC", text)).replace("’", "'")
    return text if keep_case else text.casefold()


def words_of(text: str, keep_case: bool) -> list[str]:
    return _WORD.findall(folded(text, keep_case))


def joined(first: str, second: str) -> str:
    """Two words as a reader would write them."""
    return first + second if _UNSPACED_LETTER.match(first) and _UNSPACED_LETTER.match(second) else f"{first} {second}"


def are_prose(values: Sequence[str]) -> bool:
    """Whether most are phrases or sentences, rather than names, codes or links."""
    sample = values[:: max(1, len(values) // _LOOKED_AT)]
    wordy = sum(
        len(_SPACED_WORD.findall(value)) >= _FEWEST_WORDS or len(_UNSPACED_LETTER.findall(value)) >= _FEWEST_UNSPACED
        for value in sample
    )
    return 2 * wordy >= max(len(sample), 1)


def case_matters(texts: np.ndarray, labels: np.ndarray, *, are_codes: bool) -> bool:
    """Whether the texts are codes in mixed case, as molecules and genotypes are, or case alone tells classes apart."""
    spelt = pd.Series(texts, dtype=object)
    if are_codes and spelt.map(_has_inner_capital).mean() >= _CASED_SHARE:
        return True
    classes = pd.Series(labels)
    caseless, exact = (classes.groupby(keys).transform("nunique") for keys in (spelt.map(str.casefold), spelt))
    return bool((caseless > exact).mean() >= _CASED_SHARE)


def _has_inner_capital(text: str) -> bool:
    """Whether a word is in neither lower case nor capitals, nor merely begins with a capital."""
    return any(word not in (word.lower(), word.upper(), word.capitalize(), word.title()) for word in text.split())
