"""The libsvm and libFM format: a target, then index:value pairs."""

import io
import re
from dataclasses import dataclass
from typing import IO, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.io.tabular._formats import check_text_file_size

MAX_FEATURES = 2**24
_NUMBER = rb"[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?"
_PAIRS = rb"(?:\s+qid:\d+)?(?:\s+\d+:%s)*+" % _NUMBER
_LINE = re.compile(_NUMBER + _PAIRS)
# Several labels are joined by commas.
_START = re.compile(rb"%s(?:,\d+)*%s" % (_NUMBER, _PAIRS))
_CLOCK = re.compile(rb"[012]?\d:[0-5]\d")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class SparseRows:
    """Index i of the file is column i. `targets` is indexed by line number."""

    matrix: sparse.csr_array
    targets: pd.Series
    # False for a matrix that was given in Python.
    from_file: bool = True


# A table as it was read.
Source: TypeAlias = pd.DataFrame | SparseRows


def is_libsvm(head: bytes) -> bool:
    """Whether a file's first bytes are targets with index:value pairs."""
    words = [text.split()[:2] for _, text in _data_lines(head)[:5]]
    paired = any(len(first) == 2 and b":" in first[1] for first in words[:3])
    if not paired or not all(_START.fullmatch(b" ".join(first)) for first in words[:-1] or words):
        return False
    # A number and a time of day, as in "7 12:30 north", start like libsvm too.
    lines = [text for _, text in _data_lines(head)[:20]]
    lines = lines[:-1] or lines
    timed = all(_CLOCK.fullmatch(text.split()[1]) for text in lines if len(text.split()) > 1)
    return not timed or all(_LINE.fullmatch(text) for text in lines)


def read_libsvm(stream: IO[bytes], name: str) -> SparseRows:
    from sklearn.datasets import load_svmlight_file

    check_text_file_size(stream, name)
    lines = _data_lines(stream.read())
    if not lines:
        raise InputError(f"{name} is empty. Check that it was saved in full.")
    try:
        matrix, targets = load_svmlight_file(io.BytesIO(b"\n".join(text for _, text in lines)), zero_based=True)
    except (ValueError, OverflowError):
        # libFM allows the pairs in any order, and scikit-learn does not.
        for number, text in lines:
            if not _LINE.fullmatch(text):
                if _START.fullmatch(text):
                    raise InputError(f"{name}, row {number} has several labels, and a table takes one.") from None
                raise InputError(f"{name}, row {number} is not a target followed by index:value pairs.") from None
        try:
            matrix, targets = load_svmlight_file(
                io.BytesIO(b"\n".join(_sorted(text) for _, text in lines)), zero_based=True
            )
        except (ValueError, OverflowError) as error:
            raise InputError(f"{name} is not valid libsvm: {error}") from None
    if matrix.shape[1] > MAX_FEATURES:
        raise InputError(f"{name} has the index {matrix.shape[1] - 1:,}, past the limit of {MAX_FEATURES:,}. Renumber.")
    column = pd.Series(targets, [number for number, _ in lines], name="target")
    column.attrs = {"source": name, "untyped": True}
    if b" qid:" in lines[0][1]:
        say(f"{name}: its query ids (qid) are not used.")
    if not (finite := np.isfinite(matrix.data)).all():
        row = column.index[np.searchsorted(matrix.indptr, finite.argmin(), side="right") - 1]
        raise InputError(f"{name}, row {row} has a value that is not a finite number. Correct or remove it.")
    return SparseRows(sparse.csr_array(matrix), column)


def _data_lines(content: bytes) -> list[tuple[int, bytes]]:
    lines = (line.partition(b"#")[0].strip() for line in content.removeprefix(_BYTE_ORDER_MARK).splitlines())
    return [(number, line) for number, line in enumerate(lines, start=1) if line]


def _sorted(line: bytes) -> bytes:
    target, *pairs = line.split()
    pairs = [pair for pair in pairs if not pair.startswith(b"qid")]
    return b" ".join([target, *sorted(pairs, key=lambda pair: int(pair.partition(b":")[0]))])
