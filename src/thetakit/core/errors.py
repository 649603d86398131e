"""The one error for bad input, and warnings that carry a code."""

import difflib
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from types import FrameType
from typing import Any

from thetakit.core.arguments import with_arguments
from thetakit.core.progress import notebook_cell


class InputError(ValueError):
    """Bad input or usage. The message gives the place, the cause and the fix."""

    @property
    def message(self) -> str:
        """As written, with flags: for the command line, and for building another message from this one."""
        return super().__str__()

    def __str__(self) -> str:
        return with_arguments(self.message)

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the caller's own lines and the message. Where thetakit noticed it is of no help."""
        places = takewhile(lambda place: not _is_internal(place[0]), traceback.walk_tb(self.__traceback__))
        own = traceback.StackSummary.extract(place for place in places if _package(place[0]) != "IPython")
        return [*(line.rstrip() for line in own.format()), f"InputError: {self}", *getattr(self, "__notes__", ())]


class ThetakitWarning(UserWarning):
    """A reason to doubt a result. `code` is stable; the wording is not."""

    def __init__(self, message: str, code: str = "", details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.details = details or {}

    def as_json(self) -> dict[str, Any]:
        return {"code": self.code, "message": str(self), **self.details}


def _package(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _is_internal(frame: FrameType) -> bool:
    return _package(frame) in ("thetakit", "contextlib")


def _to_python(warning: ThetakitWarning) -> None:
    if notebook_cell() is not None:
        # The caller's line stands right above. Given a place that is no file, Python does not repeat it.
        warnings.warn_explicit(warning, ThetakitWarning, "thetakit", lineno=0)
        return
    # Python shows a line beside the warning, and the helpful one is the caller's, however deep the cause lay.
    frame, level = sys._getframe(), 1
    while frame.f_back and _is_internal(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


_listener: ContextVar[Callable[[ThetakitWarning], None]] = ContextVar("listener", default=_to_python)


def warn(code: str, message: str, **details: Any) -> None:
    """Issue a warning; `details` are JSON values that a run stores beside it."""
    _listener.get()(ThetakitWarning(message, code, details))


@contextmanager
def warnings_to(listener: Callable[[ThetakitWarning], None]) -> Iterator[None]:
    """Send warnings to `listener` instead of wherever they were going."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """Drop the warnings that have one of `codes`, and pass the others on."""
    outer = _listener.get()

    def pass_on(warning: ThetakitWarning) -> None:
        if warning.code not in codes:
            outer(warning)

    with warnings_to(pass_on):
        yield


@contextmanager
def recorded_warnings() -> Iterator[list[dict[str, Any]]]:
    """Keep each distinct warning as JSON, and pass it on once."""
    recorded: list[dict[str, Any]] = []
    outer = _listener.get()

    def record(warning: ThetakitWarning) -> None:
        if warning.as_json() not in recorded:
            recorded.append(warning.as_json())
            outer(warning)

    with warnings_to(record):
        yield recorded


class Repeats:
    """For work in batches: passes each kind of warning on once, and at the end says how often it came again."""

    def __init__(self) -> None:
        self._later: dict[tuple[str, Any], list[int]] = {}

    @contextmanager
    def held_back(self) -> Iterator[None]:
        outer = _listener.get()

        def sort(warning: ThetakitWarning) -> None:
            kind = warning.code, warning.details.get("column")
            # A list of skipped files is news each time.
            if kind in self._later and "ids" not in warning.details:
                self._later[kind].append(warning.details.get("count", 0))
            else:
                self._later[kind] = []
                outer(warning)

        with warnings_to(sort):
            yield

    def sum_up(self) -> None:
        for (code, column), counts in self._later.items():
            if count := sum(counts):
                warn(code, f"The same holds for {column!r} in {count:,} later rows.", column=column, count=count)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quoted names for a message, cut short after `most`."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def unknown_name(what: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a misspelt name, with the nearest known ones."""
    choices = [str(choice) for choice in known]
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = [by_folded[match] for match in difflib.get_close_matches(str(name).casefold(), by_folded)]
    hint = f" Did you mean {listing(nearest)}?" if nearest else ""
    return InputError(f"There is no {what} {str(name)!r}.{hint} Choose from {listing(choices, most=24)}.")
