"""Progress bars and remarks on stderr. Silent unless a caller asks for them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

_console: ContextVar["Console | None"] = ContextVar("console", default=None)
_CONTROL_CHARACTERS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160)) if chr(code) != "\n"}


def printable(text: object) -> str:
    """Users' text with control characters spelt out, so that it cannot steer a terminal."""
    return str(text).translate(_CONTROL_CHARACTERS).encode(errors="backslashreplace").decode()


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show progress bars and remarks on stderr inside this block."""
    from rich.console import Console

    token = _console.set(Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True))
    try:
        yield
    finally:
        _console.reset(token)


def say(message: str, style: str | None = None) -> None:
    """Tell the person what is happening."""
    if console := _console.get():
        console.print(printable(message), style=style)


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[..., None]]:
    """A bar with the time left. Yields `advance(amount=1, note="")`."""
    console = _console.get()
    # Bars of workers that run side by side would draw over one another.
    if console is None or not console.is_terminal or threading.current_thread() is not threading.main_thread():
        yield lambda amount=1, note="": None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    label, remark = (TextColumn(template, markup=False) for template in ("{task.description}", "{task.fields[note]}"))
    columns = (label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("left"), remark)
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(printable(description), total=total, note="")

        def advance(amount: float = 1, note: str = "") -> None:
            bar.advance(task, amount)
            if note:
                bar.update(task, note=printable(note))

        yield advance
