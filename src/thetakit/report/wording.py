"""Names and numbers as a chart or a table has room for them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile

_SUFFIXES = {12: "T", 9: "B", 6: "M"}


def shortened(text: object, length: int = 32) -> str:
    """Cut in the middle, since long names tend to differ at their ends. For several names, use `distinct`."""
    # A folder's name need not be valid Unicode, which Matplotlib insists on.
    name = " ".join(str(text).split()).encode(errors="backslashreplace").decode()
    if len(name) <= length:
        return name
    tail = (length - 1) // 2
    return f"{name[: length - 1 - tail]}…{name[len(name) - tail :]}"


def distinct(names: Iterable[object], length: int = 32) -> list[str]:
    """The names shortened to about `length`, such that those that differed still do."""
    full = [str(name) for name in names]
    alike: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(full):
        alike[shortened(name, length)].append(name)
    short: dict[str, str] = {}
    taken: set[str] = set()
    for cut, group in alike.items():
        for name, text in zip(group, _where_they_differ(group, length) if len(group) > 1 else [cut], strict=True):
            short[name], copy = text, 1
            while short[name] in taken:
                copy += 1
                short[name] = f"{text} ({copy})"
            taken.add(short[name])
    return [short[name] for name in full]


def _where_they_differ(names: Sequence[str], length: int) -> list[str]:
    """Each name without the start and the end that all share, except for the words in which they part."""
    start = _shared_start(names)
    end = _shared_start([name[start:][::-1] for name in names])
    before, after = "…" if start else "", "…" if end else ""
    room = length - len(before + after)
    return [before + shortened(name[start : len(name) - end], room) + after for name in names]


def _shared_start(names: Sequence[str]) -> int:
    """How many characters all begin with, less the last few if they are part of a word."""
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return len(re.sub(r"[^\W_]{1,5}$", "", "".join(letters[0] for letters in shared)))


def numbers(values: Sequence[float]) -> list[str]:
    """Ticks of one axis, all in one notation, with the fewest digits that tell them apart."""
    largest = max(map(abs, values), default=0)
    if not 0 < largest < math.inf:
        return [f"{value:g}" for value in values]
    power = math.floor(math.log10(largest))
    if power < -4 or power > 14:
        suffix = f"e{power}"
    else:
        power = next((unit for unit in _SUFFIXES if unit <= power), 0)
        suffix = _SUFFIXES.get(power, "")
    scaled = [value / 10.0**power for value in values]
    decimals = _decimals(scaled)
    # Years read better without a comma.
    comma = "," if max(map(abs, scaled)) >= 10_000 else ""
    texts = [f"{value:z{comma}.{decimals}f}" for value in scaled]
    return [
        (text + suffix if value or not suffix else "0").replace("-", "−")
        for value, text in zip(scaled, texts, strict=True)
    ]


def powers(values: Sequence[float]) -> list[str]:
    """Ticks of a logarithmic axis, all in one notation."""
    if all(1e-4 <= value < 1e7 for value in values):
        return [f"{value:,.0f}" if value >= 1000 else f"{value:.4g}" for value in values]
    parts = (f"{value:.2e}".split("e") for value in values)
    return [f"{float(digits):g}e{int(power)}".replace("-", "−") for digits, power in parts]


def _decimals(values: Sequence[float]) -> int:
    ordered = sorted(set(values))
    step = min((high - low for low, high in pairwise(ordered)), default=abs(ordered[0]) / 10)
    return next((count for count in range(12) if all(abs(round(v, count) - v) <= step / 20 for v in ordered)), 12)
