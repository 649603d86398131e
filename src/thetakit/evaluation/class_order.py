"""The order of classes that are grades, such as those of a disease."""

import re
from collections.abc import Sequence

from thetakit.core.errors import InputError, listing
from thetakit.data.labels import known_class

# A dash is a minus only where nothing but a space stands before it: "grade-2" is not below "grade-1".
_NUMBER = re.compile(r"(?:(?<![^ ])-)?\d+(?:\.\d+)?")
_WORDS_OF_A_SCALE = frozenset(
    [
        "grade",
        "stage",
        "level",
        "severity",
        "score",
        "rating",
        "star",
        "stars",
        "no",
        "none",
        "healthy",
        "normal",
        "minimal",
        "trace",
        "slight",
        "low",
        "mild",
        "moderate",
        "medium",
        "mid",
        "marked",
        "high",
        "severe",
        "extreme",
        "critical",
        "poor",
        "fair",
        "good",
        "excellent",
        "early",
        "advanced",
    ]
)


def class_order(classes: Sequence[str], ordered: bool | Sequence[str] | None = None) -> list[str] | None:
    """The classes from lowest to highest, or None if they have no order.

    `ordered` is what the person said: the order itself, whether there is one, or nothing. Unasked, only numbered names
    that speak of a scale count as grades: 0_healthy and 1_low do, but neither digits nor 0_cat and 1_dog.
    """
    if ordered is False:
        return None
    if ordered is None:
        graded = sum(not _WORDS_OF_A_SCALE.isdisjoint(re.findall("[a-z]+", name.casefold())) for name in classes)
        return _by_number(classes) if len(classes) > 2 and 2 * graded > len(classes) else None
    if ordered is not True:
        return _as_stated(classes, ordered)
    if (order := _by_number(classes)) is None:
        raise InputError(
            f"--ordered needs the order of {listing(classes)}, and their names do not give it. List them from lowest "
            "to highest in --class-order, with commas between them, or number them, as in 0_low and 1_high."
        )
    return order


def _by_number(classes: Sequence[str]) -> list[str] | None:
    """By the first number in each name, if each has its own."""
    numbers = {name: float(found[0]) for name in classes if (found := _NUMBER.search(name))}
    return sorted(classes, key=numbers.__getitem__) if len(set(numbers.values())) == len(classes) else None


def _as_stated(classes: Sequence[str], stated: Sequence[str]) -> list[str]:
    names = stated.split(",") if isinstance(stated, str) else stated
    order = [known_class(str(name).strip(), list(classes)) for name in names]
    if sorted(order) != sorted(classes):
        raise InputError(f"--class-order must name each class once: {listing(classes, most=20)}.")
    return order
