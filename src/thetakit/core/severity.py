"""Warnings grouped by their cause, worst first, so that the one that matters is not lost among sixty."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from thetakit.core.errors import ThetakitWarning, listing, warn, warnings_to

# Those that put the score itself in doubt, then those about the model. Others follow in the order that they came.
_WORST_FIRST = (
    "unfinished",
    "target-giveaway",
    "no-better-than-baseline",
    "shortcut",
    "unfamiliar",
    "failing-class",
    "unseen-class",
    "not-converged",
    "leak",
    "group-leak",
    "validation-leak",
    "related",
    "worse-on-latest",
    "small-test-set",
)
_MOST_LISTED_APART = 2


def severity(code: str) -> int:
    """Lower is worse."""
    return _WORST_FIRST.index(code) if code in _WORST_FIRST else len(_WORST_FIRST)


@contextmanager
def grouped_warnings() -> Iterator[None]:
    """Hold warnings back until the block ends, and then pass them on by cause."""
    held: list[ThetakitWarning] = []
    try:
        with warnings_to(held.append):
            yield
    finally:
        for warning in _grouped(held):
            warn(warning.code, str(warning), **warning.details)


def _grouped(warnings: Iterable[ThetakitWarning]) -> Iterator[ThetakitWarning]:
    by_code: dict[str, dict[str, ThetakitWarning]] = {}
    for warning in warnings:
        by_code.setdefault(warning.code, {}).setdefault(str(warning), warning)
    for code in sorted(by_code, key=severity):
        about_columns = [warning for warning in by_code[code].values() if "column" in warning.details]
        if len(about_columns) <= _MOST_LISTED_APART:
            yield from by_code[code].values()
            continue
        yield from (warning for warning in by_code[code].values() if "column" not in warning.details)
        worst, *others = sorted(about_columns, key=lambda warning: -warning.details.get("count", 0))
        columns = [warning.details["column"] for warning in (worst, *others)]
        message = f"{worst} The same goes for {len(others):,} more columns: {listing(columns[1:], most=5)}."
        yield ThetakitWarning(message, code, {**worst.details, "columns": columns})
