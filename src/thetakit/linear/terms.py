"""Terms written by hand, such as "spline(age)", "bands(age, 25, 40, 60)" or "pair(hour, weekday)"."""

import csv
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from thetakit.core.errors import InputError, unknown_name
from thetakit.linear.encoding import Encoder

_EXAMPLES = {
    "spline": "spline(age)",
    "linear": "linear(age)",
    "log": "log(income)",
    "bands": "bands(age, 25, 40, 60)",
    "increasing": "increasing(age)",
    "decreasing": "decreasing(age)",
    "cycle": "cycle(hour, 24)",
    "pair": "pair(hour, weekday)",
}
MONOTONE = ("increasing", "decreasing")


@dataclass(frozen=True)
class TermSpec:
    shape: str
    columns: tuple[str, ...]
    # The edges of bands, or the period of a cycle.
    numbers: tuple[float, ...] = ()

    def __str__(self) -> str:
        names = ['"' + name.replace('"', '""') + '"' if re.search('[,"]', name) else name for name in self.columns]
        numbers = [repr(number).removesuffix(".0") for number in self.numbers]
        return f"{self.shape}({', '.join([*names, *numbers])})"


def parse_terms(terms: Sequence[str] | str) -> list[TermSpec]:
    """Check how the terms are written, which needs no data."""
    if not isinstance(terms, Sequence):
        raise InputError(f"terms must be a list such as ['spline(age)'], not {terms!r}.")
    return [_parse(str(term)) for term in ([terms] if isinstance(terms, str) else terms)]


def check_columns(specs: list[TermSpec], encoder: Encoder) -> None:
    """Refuse terms that the columns cannot bear, or that contradict each other."""
    shapes: dict[str, str] = {}
    for spec in specs:
        for column in spec.columns:
            if column not in encoder.columns:
                raise unknown_name("input column", column, encoder.columns)
        if spec.shape == "pair":
            continue
        column = spec.columns[0]
        if column not in encoder.numeric:
            raise InputError(f"{spec.shape}({column}) needs numbers, but {column!r} holds categories.")
        if column in shapes:
            raise InputError(f"{column!r} is given two terms, {shapes[column]} and {spec.shape}. Keep one.")
        shapes[column] = spec.shape
    for column in (column for spec in specs if spec.shape == "pair" for column in spec.columns):
        if shapes.get(column) in MONOTONE:
            raise InputError(f"A pair with {column!r} could undo its {shapes[column]} effect. Keep one of the two.")


def _parse(text: str) -> TermSpec:
    call = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text)
    if not call:
        raise InputError(f"The term {text!r} is not understood. Write one like {', '.join(_EXAMPLES.values())}.")
    shape = call[1].lower()
    if shape not in _EXAMPLES:
        raise unknown_name("kind of term", shape, _EXAMPLES)
    # A name that holds a comma is put in double quotes, as in a CSV file.
    arguments = [argument.strip() for argument in next(csv.reader([call[2]], skipinitialspace=True), [])]
    count = 2 if shape == "pair" else 1
    wrong = InputError(f"The term {text!r} is not understood. Write it like {_EXAMPLES[shape]}.")
    try:
        columns, numbers = tuple(arguments[:count]), tuple(map(float, arguments[count:]))
    except ValueError:
        raise wrong from None
    if len(set(columns)) != count or not all(map(math.isfinite, numbers)):
        raise wrong
    if shape == "bands":
        if not numbers or any(low >= high for low, high in pairwise(numbers)):
            raise InputError(f"The term {text!r} needs edges that rise, as in {_EXAMPLES[shape]}.")
    elif shape == "cycle":
        if len(numbers) != 1 or numbers[0] <= 0:
            raise wrong
    elif numbers:
        raise wrong
    return TermSpec(shape, columns, numbers)
