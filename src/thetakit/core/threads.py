"""One thread budget for BLAS, OpenMP, torch and our own pool.

Kernels are serial and release the GIL; `parallel_map` runs them side by side. Numba's own `parallel=True` would reset
torch's thread count and kill forked children.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from thetakit.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 1024
_POOL_NAME = "thetakit"
_budget: ContextVar[int | None] = ContextVar("threads", default=None)


def thread_count() -> int:
    """The budget in force; by default, the cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return _budget.get() or cores


@contextmanager
def thread_budget(threads: int | None) -> Iterator[None]:
    """Hold every loaded library to `threads`; None changes nothing."""
    if threads is None:
        yield
        return
    if not 1 <= threads <= MAX_THREADS:
        raise InputError(f"--threads must be between 1 and {MAX_THREADS}, not {threads}.")
    token = _budget.set(threads)
    try:
        with _controller(len(sys.modules)).limit(limits=threads):
            yield
    finally:
        _budget.reset(token)


def serial_blas() -> AbstractContextManager[object]:
    """Keep BLAS on one thread, so that it does not fight our pool or torch for the cores."""
    return _controller(len(sys.modules)).limit(limits=1, user_api="blas")


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function` over `items` on the shared pool, results in order."""
    items = list(items)
    # A worker that waited on its own pool could deadlock it.
    nested = threading.current_thread().name.startswith(_POOL_NAME)
    if nested or len(items) < 2 or thread_count() == 1:
        return [function(item) for item in items]
    context = copy_context()
    return list(_pool(thread_count(), os.getpid()).map(lambda item: context.copy().run(function, item), items))


def spans(length: int, count: int) -> list[tuple[int, int]]:
    """At most `count` nearly equal (start, stop) pairs that cover range(length)."""
    count = max(1, min(count, length))
    return list(pairwise(length * part // count for part in range(count + 1)))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(threads, thread_name_prefix=_POOL_NAME)


@cache
def _controller(modules_loaded: int) -> ThreadpoolController:
    # Scanning for libraries takes milliseconds, and only an import can bring a new one.
    return ThreadpoolController()
