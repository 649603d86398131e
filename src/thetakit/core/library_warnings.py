"""Silence another library's warnings in one thread.

`warnings.catch_warnings` swaps the filters of the whole process: it silences the caller's other threads meanwhile, and
two threads that overlap in it leave its filters behind.
"""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

_NOTHING = re.compile("(?!)")


class _ThreadPattern(threading.local):
    """Stands for a filter's regular expression. It matches nothing, except in a thread that gives it a `match`."""

    match, pattern = _NOTHING.match, _NOTHING.pattern

    def __reduce__(self) -> tuple[Any, ...]:
        # scikit-learn sends the filters to its worker processes.
        return re.compile, (self.pattern,)


@contextmanager
def silenced(message: str = "") -> Iterator[None]:
    """Ignore the warnings whose text starts with the regular expression `message`."""
    pattern: Any = _ThreadPattern()
    pattern.match = re.compile(message).match
    filters: Any = warnings.filters
    filters.insert(0, entry := ("ignore", pattern, Warning, None, 0))
    try:
        yield
    finally:
        # Another thread may have copied the filters, or cleared them.
        del pattern.match
        for copy in (filters, cast(Any, warnings.filters)):
            with suppress(ValueError):
                copy.remove(entry)
