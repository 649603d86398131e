"""How texts become the numbers that a network reads. An export has to do the same."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np

from thetakit.core.errors import InputError, warn
from thetakit.core.state import Tree
from thetakit.data.sequences import Channels, is_text
from thetakit.data.words import MARKS, RUN_ON, UNSPACED, case_matters

MAX_VOCABULARY = 30_000
UNKNOWN_TOKEN = 0
_WORD = re.compile(rf"[^\s{MARKS}{UNSPACED}{RUN_ON}]+|\S")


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
        keeps_case = letter_case == "keep"
        if letter_case == "auto":
            keeps_case = case_matters(texts, labels, are_codes=unit == "character")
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
