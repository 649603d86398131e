"""How a command ends: a signal cleans up as Ctrl-C does, and a failure that is no bug is one line."""

import atexit
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from traceback import walk_tb
from types import FrameType

from thetakit.core.errors import InputError
from thetakit.core.exhaustion import is_out_of_gpu_memory, is_out_of_memory
from thetakit.core.launch import launched, memory_limits
from thetakit.core.progress import printable

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
# A scheduler and torchrun, or a terminal and its shell, each send their own signal. The second must not cut into
# the cleaning up after the first.
_SECONDS_OF_ONE_REQUEST = 5
# What the job was doing in each part of thetakit, and how to make that smaller. The first on the stack counts.
_STEPS = {
    "style": ("painting", "Lower --size."),
    "io.images": ("reading the pictures", "Use fewer pictures, or a smaller --image-size."),
    "io": ("reading the data", "Use fewer rows or columns. `train table` can stream a folder of Parquet files."),
    "neural._training": ("training", "Lower the batch with --set batch_size=N, or use a smaller model."),
    "pipeline.fitting": ("training", "Use fewer or smaller samples, or a smaller model."),
    "report": ("drawing the report", "Use fewer or smaller samples."),
}


@dataclass
class _Stop:
    """The handler of the signals, which remembers the last."""

    number: int | None = None
    moment: float = -math.inf
    is_fatal: bool = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT or time.monotonic() - self.moment > _SECONDS_OF_ONE_REQUEST:
            self.number, self.moment = number, time.monotonic()
            raise KeyboardInterrupt

    def die(self) -> None:
        if self.is_fatal and self.number is not None:
            signal.signal(self.number, signal.SIG_DFL)
            signal.raise_signal(self.number)


@contextmanager
def stopping_on_signals(*, owns_process: bool) -> Iterator[None]:
    """A signal that is ignored, as under nohup, or that has another handler, is left alone.

    After cleaning up, a command that `owns_process` dies of the signal. A shell ends a loop only then, and systemd
    takes the exit code 143 for a failure.
    """
    stop = _Stop()
    if owns_process and os.name == "posix":
        # The first to be registered runs last, after those that remove temporary files.
        atexit.register(stop.die)
    usual = (signal.SIG_DFL, signal.default_int_handler)
    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else []
    earlier = {number: signal.signal(number, stop) for number in numbers if signal.getsignal(number) in usual}
    try:
        yield
    except BaseException as error:
        # Ctrl-C is the usual end of `serve`. DuckDB and Numba turn an interruption into errors of their own.
        if stop.number is None or (stop.number == signal.SIGINT and isinstance(error, SystemExit) and not error.code):
            raise
        stop.is_fatal = True
        sys.exit(128 + stop.number)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def reporting_failures() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except Exception as error:
        if (message := _message(error)) is None:
            raise
        rank, ranks = launched()
        where = f" on rank {rank}" if ranks > 1 else ""
        print(printable(" ".join([f"Error{where}: {message}", *getattr(error, "__notes__", ())])), file=sys.stderr)
        sys.exit(2)


def _message(error: Exception) -> str | None:
    """None for a bug, which keeps its traceback."""
    if isinstance(error, InputError):
        return error.message
    cause: BaseException | None = error
    while cause is not None:
        if is_out_of_memory(cause):
            return _too_little_memory(error, is_out_of_gpu_memory(cause))
        cause = cause.__cause__
    if isinstance(error, OSError):
        return f"{os.fsdecode(error.filename)}: {error.strerror}." if error.filename else str(error)
    if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
        return "The system has no memory or no process left for another thread. Lower --threads."
    return None


def _too_little_memory(error: Exception, on_gpu: bool) -> str:
    modules = [f"{frame.f_globals.get('__name__')}." for frame, _ in walk_tb(error.__traceback__)]
    steps = (step for part, step in _STEPS.items() if any(name.startswith(f"thetakit.{part}.") for name in modules))
    doing, fix = next(steps, ("", "Use fewer or smaller samples, or a smaller model."))
    when = f" while {doing}" if doing else ""
    if on_gpu:
        return f"This job does not fit in the GPU's memory{when}. {fix} Or add --device cpu."
    limit = f" Its limit is {min(limits) / 1e9:,.1f} GB." if (limits := memory_limits()) else ""
    return f"This job does not fit in memory{when}.{limit} {fix}"
