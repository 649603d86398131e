"""Progress bars and remarks: on stderr for a command, below the cell in a notebook, and otherwise silent."""

import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from html import escape
from typing import TYPE_CHECKING, Protocol

from thetakit.core.arguments import with_arguments

if TYPE_CHECKING:
    from IPython.display import DisplayHandle
    from rich.console import Console

_console: ContextVar["Console | None"] = ContextVar("console", default=None)
_CONTROL_CHARACTERS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160)) if chr(code) != "\n"}
_REFRESH_SECONDS = 0.25
_LINES_IN_A_CELL = 12


class Advance(Protocol):
    def __call__(self, amount: float = 1, note: str = "") -> None: ...


def printable(text: object) -> str:
    """Users' text with control characters spelt out, so that it cannot steer a terminal."""
    return str(text).translate(_CONTROL_CHARACTERS).encode(errors="backslashreplace").decode()


def notebook_cell() -> int | None:
    """The number of the cell that is running, if this is a notebook's kernel."""
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    return shell.execution_count if shell is not None and hasattr(shell, "kernel") else None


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
    elif (cell := notebook_cell()) is not None:
        _output_of(cell).say(with_arguments(message))


def progress(description: str, total: float) -> AbstractContextManager[Advance]:
    """A bar with the time left. Yields `advance(amount=1, note="")`."""
    # Bars of workers that run side by side would draw over one another.
    if threading.current_thread() is threading.main_thread():
        if (console := _console.get()) and console.is_terminal:
            return _terminal_bar(console, description, total)
        if (cell := notebook_cell()) is not None:
            return _output_of(cell).bar(description, total)
    return nullcontext(lambda amount=1, note="": None)


@contextmanager
def _terminal_bar(console: "Console", description: str, total: float) -> Iterator[Advance]:
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    label, remark = (TextColumn(template, markup=False) for template in ("{task.description}", "{task.fields[note]}"))
    columns = (label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("left"), remark)
    with Progress(*columns, console=console, transient=True, refresh_per_second=1 / _REFRESH_SECONDS) as bar:
        task = bar.add_task(printable(description), total=total, note="")

        def advance(amount: float = 1, note: str = "") -> None:
            bar.advance(task, amount)
            if note:
                bar.update(task, note=printable(note))

        yield advance


@dataclass(eq=False)
class _Bar:
    description: str
    total: float
    done: float = 0
    note: str = ""
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def share(self) -> float:
        return min(self.done / self.total, 1) if self.total else 0

    def __str__(self) -> str:
        left = f", {self.seconds * (1 / self.share - 1):,.0f} s left" if self.share else ""
        return f"{self.description}: {self.share:.0%}{left}  {self.note}".strip()


class _CellOutput:
    """One output, redrawn in place, with a cell's last remarks and its bars. Rich's bars would need ipywidgets."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=_LINES_IN_A_CELL)
        self._bars: list[_Bar] = []
        self._handle: DisplayHandle | None = None
        self._drawn_at = 0.0
        self._lock = threading.RLock()

    def say(self, line: str) -> None:
        with self._lock:
            self._lines.append(line)
            self._draw()

    @contextmanager
    def bar(self, description: str, total: float) -> Iterator[Advance]:
        """Work that is over in an instant leaves no trace."""
        bar = _Bar(description, total)

        def advance(amount: float = 1, note: str = "") -> None:
            with self._lock:
                bar.done += amount
                bar.note = note or bar.note
                if time.monotonic() - max(self._drawn_at, bar.started) > _REFRESH_SECONDS:
                    self._draw()

        self._bars.append(bar)
        ending = "stopped after"
        try:
            yield advance
            ending = "done in"
        finally:
            self._bars.remove(bar)
            if bar.seconds > _REFRESH_SECONDS or self._drawn_at > bar.started:
                self.say(f"{description}: {ending} {bar.seconds:,.1f} s.")

    def _draw(self) -> None:
        from IPython.display import display

        lines = [printable(line) for line in (*self._lines, *self._bars)]
        bars = [""] * len(self._lines) + [f'<progress value="{bar.share:.3f}"></progress> ' for bar in self._bars]
        html = "\n".join(bar + escape(line) for bar, line in zip(bars, lines, strict=False))
        content = {"text/plain": "\n".join(lines), "text/html": f'<pre style="white-space: pre-wrap">{html}</pre>'}
        if self._handle is None:
            self._handle = display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)
        self._drawn_at = time.monotonic()


@lru_cache(maxsize=1)
def _output_of(cell: int) -> _CellOutput:
    return _CellOutput()
