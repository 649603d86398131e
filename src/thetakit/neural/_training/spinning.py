"""Keep torch's idle threads from spinning on cores that other work needs.

Under Linux, OpenMP lets a thread with nothing to do spin, which starts the next operation sooner. On a busy machine it
uses up its turn that way, and every small operation then waits for the scheduler. No one GOMP_SPINCOUNT suits both:
at 300 a small GRU takes twice as long on an idle machine, and at 3,000 four times as long on a busy one.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from thetakit.core.pools import gnu_openmp

_SECONDS_A_LOOK = 0.1
# The machine is busy once the working thread spends this share of its time queueing for a core.
_BUSY_SHARE = 0.15
# torch shares an operation among threads only in parts of this size.
_VALUES_A_THREAD = 32_768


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

    So run one operation on a larger team. Its size holds for this thread alone, and it ends when this thread does.
    """
    team = len(os.sched_getaffinity(0)) + 1
    # torch sets a thread's size when that thread first asks for it, which would undo ours.
    torch.get_num_threads()
    for library in gnu_openmp():
        library.set_num_threads(team)
    torch.ones(team * _VALUES_A_THREAD)
