"""Texts as TF-IDF vectors of words, pairs of words and the character n-grams of words.

A *phrase* is a word or two neighbouring words. A text is the sum of its phrases' vectors, and a word's vector holds its
character n-grams beside the word itself. So each distinct word is cut up only once, the design is the product of two
small sparse matrices, and a score falls apart exactly into what each phrase adds.
"""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.data.words import words_of

CHARACTER_LENGTHS = (2, 3, 4)
# Anything that only one training text has says nothing about others.
_FEWEST_TEXTS = 2
# Beside a word's 1. A word has many pieces, which would otherwise outweigh it.
_PIECE_WEIGHT, _PAIR_WEIGHT = 0.4, 0.7


@dataclass(frozen=True, eq=False)
class Phrases:
    """The phrases of some texts."""

    # The words come first. A pair has a space between its two.
    names: np.ndarray
    # Texts × phrases.
    counts: sparse.csr_array
    # Every character n-gram of every word, and words × those.
    pieces: np.ndarray
    piece_counts: sparse.csr_array
    keeps_case: bool

    @classmethod
    def of(cls, texts: pd.Series, *, keep_case: bool) -> "Phrases":
        """A missing text has none."""
        split = [words_of(str(text), keep_case) for text in texts.astype(object).fillna("")]
        codes, words = pd.factorize(np.fromiter(chain.from_iterable(split), object))
        rows = np.repeat(np.arange(len(split)), [len(own) for own in split])
        neighbours = np.flatnonzero(rows[1:] == rows[:-1])
        pair_codes, pairs = pd.factorize(codes[neighbours] * len(words) + codes[neighbours + 1])
        firsts, seconds = np.divmod(pairs, max(len(words), 1))
        names = np.concatenate([words, words[firsts] + " " + words[seconds]])
        counts = _counted(
            np.r_[rows, rows[neighbours]], np.r_[codes, len(words) + pair_codes], (len(split), len(names))
        )

        cut = [character_ngrams(word) for word in words]
        piece_codes, pieces = pd.factorize(np.fromiter(chain.from_iterable(cut), object))
        owners = np.repeat(np.arange(len(words)), [len(own) for own in cut])
        return cls(names, counts, pieces, _counted(owners, piece_codes, (len(names), len(pieces))), keep_case)

    def text_counts(self) -> np.ndarray:
        """How many texts have each phrase."""
        return np.bincount(self.counts.indices, minlength=len(self.names))


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The features of one column of text: some phrases, and then some character n-grams."""

    phrases: np.ndarray
    pieces: np.ndarray
    # Of each feature: its inverse document frequency, times the weight of its sort.
    scales: np.ndarray
    keeps_case: bool

    @classmethod
    def fit(cls, found: Phrases, most: int) -> "Vocabulary":
        """The `most` commonest features."""
        texts, of_phrases = found.counts.shape[0], found.text_counts()
        # A text that has a piece in two of its words counts twice, which spares forming texts × pieces.
        of_pieces = np.minimum(of_phrases @ (found.piece_counts > 0), texts)
        counts = np.concatenate([of_phrases, of_pieces])
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts >= _FEWEST_TEXTS))])
        phrases, pieces = np.split(kept, [np.searchsorted(kept, len(of_phrases))])
        is_pair = np.array([" " in name for name in found.names[phrases]], bool)
        weights = np.r_[np.where(is_pair, _PAIR_WEIGHT, 1), np.full(len(pieces), _PIECE_WEIGHT)]
        scales = weights * (1 + np.log((1 + texts) / (1 + counts[kept])))
        return cls(found.names[phrases], found.pieces[pieces - len(of_phrases)], scales, found.keeps_case)

    def factors(self, found: Phrases) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Texts × phrases and phrases × features, whose product is the texts' vectors.

        A phrase counts 1 + log(its count) times. A text's length is 1, if all its parts are taken as orthogonal.
        """
        parts = _matches(found.names, self.phrases), found.piece_counts @ _matches(found.pieces, self.pieces)
        vectors = sparse.hstack(parts, format="csr")
        squares = vectors @ np.square(self.scales)
        vectors.data *= self.scales[vectors.indices]
        shares = found.counts.copy()
        shares.data = 1 + np.log(shares.data)
        lengths = np.sqrt(shares.power(2) @ squares)
        shares.data /= np.repeat(np.where(lengths > 0, lengths, 1), np.diff(shares.indptr))
        return shares, vectors


def character_ngrams(word: str) -> list[str]:
    """With a space for each end of the word. A single character has none, being a feature already."""
    if len(word) < 2:
        return []
    padded = f" {word} "
    return [padded[at : at + length] for length in CHARACTER_LENGTHS for at in range(len(padded) - length + 1)]


def _counted(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows.astype(np.int32), columns.astype(np.int32))), shape)


def _matches(names: np.ndarray, known: np.ndarray) -> sparse.csr_array:
    """Names × known, with a 1 where they are equal."""
    positions = pd.Index(known, dtype=object).get_indexer(pd.Index(names, dtype=object))
    found = np.flatnonzero(positions >= 0)
    return _counted(found, positions[found], (len(names), len(known)))
