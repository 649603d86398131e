"""Checks of constructor arguments."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from thetakit._runtime.errors import InputError

MAX_RANK = 1024
MAX_PASSES = 100_000


def check_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")


def check_amount(name: str, value: Any, *, zero: bool = False, optional: bool = False) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < 1e30 or not (value or zero):
        raise InputError(f"{name} must be a number {'of at least' if zero else 'above'} 0, not {value!r}.")


def check_switch(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, not {value!r}.")
