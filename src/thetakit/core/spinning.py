"""Keep idle threads from spinning on cores that other work needs.

OpenMP and OpenBLAS let a thread with nothing to do spin for up to a fifth of a second, which starts the next operation
sooner. On a busy machine it uses up its turn that way, and every small operation then waits for the scheduler.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from thetakit.core.pools import gnu_openmp

_SECONDS_A_LOOK = 0.1
# The machine is busy once the working thread spends this share of its time queueing for a core.
_BUSY_SHARE = 0.15


def shorten_spinning() -> None:
    """For a process that is thetakit's own, before it loads the libraries, which read these settings only then."""
    # 2^16 processor cycles, where the default is 2^28.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if "OMP_WAIT_POLICY" not in os.environ:
        # Milliseconds instead of 200, on macOS and Windows. `yielding_when_busy` sees to Linux.
        os.environ.setdefault("KMP_BLOCKTIME", "1")


@contextmanager
def yielding_when_busy() -> Iterator[None]:
    """If this thread has to queue for a core, libgomp all but stops spinning until the block ends."""
    statistics = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
    if "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ or not statistics.exists():
        yield
        return
    ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=(statistics, ended), name="spinning", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _watch(statistics: Path, ended: threading.Event) -> None:
    def seconds() -> tuple[float, float]:
        return time.monotonic(), int(statistics.read_text().split()[1]) / 1e9

    try:
        then, queued_then = seconds()
        while not ended.wait(_SECONDS_A_LOOK):
            now, queued = seconds()
            if queued - queued_then > _BUSY_SHARE * (now - then):
                _outnumber_cores()
                ended.wait()
            then, queued_then = now, queued
    except (FileNotFoundError, ProcessLookupError):  # The working thread has ended.
        pass


def _outnumber_cores() -> None:
    """libgomp has no call to stop its spinning, but cuts it to 100 turns while it has more threads than cores.

    So start a team with nothing to do. Its threads sleep, and end when this thread does.
    """
    nothing = ctypes.CDLL(None).getpid
    for library in gnu_openmp():
        library.dynlib.GOMP_parallel(nothing, None, len(os.sched_getaffinity(0)) + 1, 0)
