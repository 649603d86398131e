"""Checks of settings, with messages that name the setting."""

import math
from collections.abc import Iterable
from numbers import Integral, Real

from thetakit.core.errors import InputError, unknown_name


def check_number(
    name: str,
    value: object,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    whole: bool = False,
    optional: bool = False,
) -> None:
    """Refuse anything but a finite number within the bounds; None passes if `optional`."""
    if value is None and optional:
        return
    if (
        isinstance(value, Integral if whole else Real)
        and not isinstance(value, bool)
        and math.isfinite(number := float(value))
        and (at_least is None or number >= at_least)
        and (above is None or number > above)
        and (at_most is None or number <= at_most)
        and (below is None or number < below)
    ):
        return
    bounds = {"at least": at_least, "above": above, "at most": at_most, "below": below}
    wanted = " and ".join(f"{words} {bound:,}" for words, bound in bounds.items() if bound is not None)
    kind = "a whole number" if whole else "a number"
    raise InputError(f"{name} must be {kind}{', ' + wanted if wanted else ''}, not {value!r}.")


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    if value not in choices:
        raise unknown_name(name, value, choices)
