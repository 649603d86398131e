"""How texts become the numbers that a network reads. An export has to do the same."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, warn
from thetakit.core.state import Tree
from thetakit.data.sequences import Channels, is_text

MAX_VOCABULARY = 30_000
UNKNOWN_TOKEN = 0
# From this share of the texts, capitals are taken to carry meaning and not to be slips.
_CASED_SHARE = 0.1

# Punctuation, symbols, emoji, and the scripts that are written without spaces: Thai, Lao, Myanmar, Khmer, kana, Han.
_ALONE = (
    r"!-/:-@\[-`{-~\u00a1-\u00bf\u060c\u061f\u0964\u2010-\u2bff\U0001f000-\U0001faff"
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\U00020000-\U000323af"
)
_WORD = re.compile(rf"[^\s{_ALONE}]+|\S")


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Numbers the tokens from 1, commonest first."""

    # "character" or "word".
    unit: str
    tokens: np.ndarray
    # Whether "c" and "C" are two tokens.
    keeps_case: bool = False

    @classmethod
    def fit(cls, texts: np.ndarray, labels: np.ndarray, unit: str, letter_case: str) -> "Vocabulary":
        """`unit` and `letter_case` may be "auto"."""
        if unit == "auto":
            words = [tokenise(text, "word") for text in texts]
            counts = Counter(word for text in words for word in text)
            # Names and codes seldom recur, so as words they would be unknown in new data.
            once = sum(count == 1 for count in counts.values())
            unit = "character" if once > 0.3 * counts.total() or np.median(list(map(len, words))) < 2 else "word"
        keeps_case = _case_matters(texts, labels, unit) if letter_case == "auto" else letter_case == "keep"
        counts = Counter(token for text in texts for token in tokenise(text, unit, keeps_case))
        # Tokens seen once count as unknown, which teaches the model what to do with new ones.
        tokens = sorted((token for token in counts if counts[token] > 1), key=lambda token: (-counts[token], token))
        return cls(unit, np.array(tokens[:MAX_VOCABULARY], object), keeps_case)

    def state(self) -> Tree:
        return {"unit": self.unit, "tokens": self.tokens, "keeps_case": self.keeps_case}

    def split(self, text: str) -> list[str]:
        return tokenise(text, self.unit, self.keeps_case)

    def encode(self, texts: np.ndarray) -> list[np.ndarray]:
        if not is_text(texts):
            raise InputError("The model was trained on texts, and these sequences are numbers. Give texts.")
        number = {token: at for at, token in enumerate(self.tokens, start=1)}
        codes = [np.array([number.get(token, UNKNOWN_TOKEN) for token in self.split(text)]) for text in texts]
        if blind := sum(not text.any() for text in codes):
            warn("unknown-text", f"{blind:,} text(s) hold no {self.unit} that the model knows, so it can only guess.")
        return codes


def encoder_from_state(state: Tree) -> Channels | Vocabulary:
    return Vocabulary(**state) if "tokens" in state else Channels(**state)


def tokenise(text: str, unit: str, keep_case: bool = False) -> list[str]:
    """Characters or words. In a script without spaces, such as Chinese, each character is a word."""
    text = unicodedata.normalize("NFKC", text)
    if not keep_case:
        text = text.casefold()
    return list(text) if unit == "character" else _WORD.findall(text) or [text]


def _case_matters(texts: np.ndarray, labels: np.ndarray, unit: str) -> bool:
    """Whether the texts are codes in mixed case, as molecules and genotypes are, or case alone tells classes apart."""
    spelt = pd.Series(texts, dtype=object)
    if unit == "character" and spelt.map(_has_inner_capital).mean() >= _CASED_SHARE:
        return True
    classes = pd.Series(labels, dtype=object)
    folded, exact = (classes.groupby(keys).transform("nunique") for keys in (spelt.map(str.casefold), spelt))
    return bool((folded > exact).mean() >= _CASED_SHARE)


def _has_inner_capital(text: str) -> bool:
    """Whether a word is in neither lower case nor capitals, nor merely begins with a capital."""
    return any(word not in (word.lower(), word.upper(), word.capitalize(), word.title()) for word in text.split())
