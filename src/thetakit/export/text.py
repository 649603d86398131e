"""Text inside a graph: levels in any letter case, and the scores of `linear.ngrams` from raw text."""

import re
import unicodedata
from collections.abc import Callable, Mapping

import numpy as np

from thetakit.core.errors import InputError
from thetakit.data.words import WORD_PATTERN, folded
from thetakit.export.graph import ML, RUNTIME, Graph, Operand
from thetakit.linear.ngrams import CHARACTER_LENGTHS, Vocabulary

TEXT_FORM = "the text as it is, with accents composed (NFC); empty if missing"
_END = np.iinfo(np.int64).max
# Each round joins neighbouring strings, so texts of up to 2²⁴ characters come together again.
_JOINING_ROUNDS = 24
# No character beyond this changes when it is folded.
_LAST_FOLDED = 0x30000
# Folded text holds no line break, so this is never part of a known phrase or piece.
_PADDING = "\n"
# RE2 refuses much longer patterns.
_LONGEST_PATTERNS = 30_000


def codes_in_any_case(graph: Graph, texts: str, code_of: Mapping[str, int], otherwise: int) -> str | None:
    """The code of each text, whatever its letter case and its spaces. None if the levels are too many for that.

    ONNX folds case only through a locale that a machine may lack, but its regular expressions can ignore case. One of
    them for each binary digit of the code matches the levels that have that digit.
    """
    patterns = {code: _level_pattern(level) for level, code in code_of.items()}
    if graph.portable or not patterns or sum(map(len, patterns.values())) > _LONGEST_PATTERNS:
        return None
    numbers: str | int = 0
    for digit in (2**power for power in range((max(patterns) + 1).bit_length())):
        if own := [pattern for code, pattern in patterns.items() if (code + 1) & digit]:
            matches = graph("RegexFullMatch", texts, pattern=rf"(?i)[\s\pZ]*(?:{'|'.join(own)})[\s\pZ]*")
            numbers = graph("Add", numbers, graph("Where", matches, digit, 0))
    return graph("Where", graph("Equal", numbers, 0), otherwise, graph("Sub", numbers, 1))


def text_scores(graph: Graph, texts: str, vocabulary: Vocabulary, weights: np.ndarray) -> str:
    """N × outputs, as `Vocabulary.factors` gives them for outputs × features `weights`."""
    if graph.portable:
        raise InputError(
            "A model of text needs ONNX Runtime's own tokeniser, so it cannot be portable. Leave that out."
        )
    # For each feature: what it adds to each score, and last to the squared length of its text.
    adds = np.column_stack([weights.T * vocabulary.scales[:, None], np.square(vocabulary.scales)])
    of_phrases, of_pieces = np.split(adds, [len(vocabulary.phrases)])

    def of_word(words: str) -> str:
        characters = _characters(graph, _joined(graph, _text(" "), words, _text(" ")))
        pieces = graph("Concat", *(_runs(graph, characters, length) for length in CHARACTER_LENGTHS), axis=1)
        from_pieces = graph("ReduceSum", _look_up(graph, pieces, vocabulary.pieces, of_pieces), [1], keepdims=0)
        # A single character has no pieces. With its two spaces, it ends before the fourth column.
        is_long = graph("Not", graph("Equal", _columns(graph, characters, 3, 4), _text(_PADDING)))
        return graph("Add", of_phrase(words), graph("Mul", from_pieces, graph.cast(is_long, float)))

    def of_phrase(phrases: str) -> str:
        return _look_up(graph, phrases, vocabulary.phrases, of_phrases)

    words = _widened(graph, _tokens(graph, _folded(graph, texts, vocabulary.keeps_case), tokenexp=WORD_PATTERN), 2)
    pairs = _joined(graph, _columns(graph, words, 0, -1), _text(" "), _columns(graph, words, 1, _END))
    sums = graph("Add", _summed(graph, words, of_word, len(weights)), _summed(graph, pairs, of_phrase, len(weights)))
    length = graph("Sqrt", graph("Max", _columns(graph, sums, -1, _END), np.finfo(float).tiny))
    return graph("Div", _columns(graph, sums, 0, -1), length)


def sample_texts(vocabulary: Vocabulary, count: int) -> list[str]:
    """To check a graph on: known and unknown words, some repeated, in several forms."""
    rng, strangers = np.random.default_rng(0), ["Unheard-of", "don’t", "ＷＩＤＥ\tÉté", "没见过", "🙂!"]
    choices = [*rng.permutation(vocabulary.phrases)[:300], *strangers]
    texts = [" ".join(rng.choice(choices, size)) for size in rng.integers(0, 30, count)]
    return [unicodedata.normalize("NFC", text.upper() if at % 3 else text) for at, text in enumerate(texts)]


def _level_pattern(level: str) -> str:
    forms = dict.fromkeys(unicodedata.normalize(form, level) for form in ("NFC", "NFD"))
    # Python's own escapes are not all RE2's.
    return "|".join(r"[\s\pZ]+".join(re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", form).split()) for form in forms)


def _summed(graph: Graph, phrases: str, adds_of: Callable[[str], str], outputs: int) -> str:
    """What N × T `phrases` add up to in each row. `adds_of` gives a row of sums for each distinct phrase."""
    shape = graph("Shape", phrases)
    distinct, _, positions = graph.several(3, "Unique", phrases, sorted=0)
    positions = graph("Reshape", positions, shape)
    rows = graph("Unsqueeze", graph("Range", 0, graph("Gather", shape, 0), 1), [1])
    keys = graph("Add", graph("Mul", rows, graph("Size", distinct)), positions)
    _, _, key_positions, counts = graph.several(4, "Unique", keys, sorted=0)
    counts = graph.cast(graph("Gather", counts, graph("Reshape", key_positions, shape)), float)
    # A phrase that comes c times counts 1 + log c times, or the square of that toward the length. Each takes its part.
    counts = graph("Unsqueeze", counts, [2])
    shares = graph("Pow", graph("Add", graph("Log", counts), 1.0), np.r_[np.ones(outputs), 2])
    parts = graph("Mul", graph("Gather", adds_of(distinct), positions), graph("Div", shares, counts))
    return graph("ReduceSum", parts, [1], keepdims=0)


def _folded(graph: Graph, texts: str, keep_case: bool) -> str:
    """`data.words.folded`, a character at a time."""
    originals = [chr(point) for point in range(1, _LAST_FOLDED) if not 0xD800 <= point < 0xE000]
    changes = {character: new for character in originals if (new := folded(character, keep_case)) != character}
    characters = _characters(graph, _joined(graph, texts, _text(" ")))
    table = {"keys_strings": list(changes), "values_strings": list(changes.values()), "default_string": _PADDING}
    changed = graph(f"{ML}.LabelEncoder", characters, **table)
    parts = graph("Where", graph("Equal", changed, _text(_PADDING)), characters, changed)
    for _ in range(_JOINING_ROUNDS):
        parts = _widened(graph, parts, 1, "")
        parts = _joined(graph, _columns(graph, parts, 0, -1, 2), _columns(graph, parts, 1, _END, 2))
    return graph("Reshape", parts, [-1])


def _characters(graph: Graph, texts: str) -> str:
    return _widened(graph, _tokens(graph, texts, separators=[""]), max(CHARACTER_LENGTHS))


def _tokens(graph: Graph, texts: str, **rule: str | list[str]) -> str:
    return graph(f"{RUNTIME}.Tokenizer", texts, mark=0, mincharnum=1, pad_value=_PADDING, **rule)


def _runs(graph: Graph, characters: str, length: int) -> str:
    """Every `length` neighbouring characters as one string."""
    return _joined(graph, *(_columns(graph, characters, at, at + 1 - length or _END) for at in range(length)))


def _look_up(graph: Graph, texts: str, known: np.ndarray, rows: np.ndarray) -> str:
    """Zeros for an unknown text."""
    codes = graph.codes(texts, {text: code for code, text in enumerate(known)}, len(known))
    return graph("Gather", np.vstack([rows, np.zeros(rows.shape[1])]), codes)


def _widened(graph: Graph, matrix: str, count: int, filler: str = _PADDING) -> str:
    shape = graph("Concat", graph("Shape", matrix, end=1), [count], axis=0)
    return graph("Concat", matrix, graph("Expand", _text(filler), shape), axis=1)


def _columns(graph: Graph, matrix: str, start: int, end: int, step: int = 1) -> str:
    return graph("Slice", matrix, [start], [end], [1], [step])


def _joined(graph: Graph, first: Operand, second: Operand, *others: Operand) -> str:
    both = graph("StringConcat", first, second)
    return _joined(graph, both, *others) if others else both


def _text(text: str) -> np.ndarray:
    return np.array([text], object)
