"""What a word is, in any script."""

import re
import unicodedata
from collections.abc import Sequence

# Kana and Han are written without spaces, and each character counts as a word.
_UNSPACED = "\u2e80-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# So does each punctuation mark, symbol and emoji.
_MARKS = "!-/:-@\\[-`{-~\u00a1-\u00bf\u060c\u061f\u0964\u2010-\u2bff\U0001f000-\U0001faff"
# A longer run, such as a hash or a line of Thai, counts as several words.
_LETTERS = f"[^ {_MARKS}{_UNSPACED}]{{1,40}}"
# For folded text. RE2, which an exported model uses, reads it as Python does.
WORD_PATTERN = f"{_LETTERS}(?:'{_LETTERS})?|[^ ]"

_WORD = re.compile(WORD_PATTERN)
_SPACE = re.compile(r"[\s\x00]")
_SPACED_WORD = re.compile(r"[^\W\d_]\S*")
# With Thai, Lao, Myanmar and Khmer, whose runs of letters are whole phrases.
_UNSPACED_LETTER = re.compile(f"[{_UNSPACED}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")
_FEWEST_WORDS, _FEWEST_UNSPACED = 3, 4
_LOOKED_AT = 500


def folded(text: str) -> str:
    """Without letter case, full-width forms and the like, and with one kind each of space and apostrophe."""
    return _SPACE.sub(" ", unicodedata.normalize("NFKC", text).casefold()).replace("’", "'")


def words_of(text: str) -> list[str]:
    return _WORD.findall(folded(text))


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
