"""One thread budget for BLAS, OpenMP, torch, Arrow, DuckDB, ONNX Runtime and our own pool.

Kernels are serial and release the GIL; `parallel_map` runs them side by side. Numba's own `parallel=True` would reset
torch's thread count and kill forked children.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from typing import TypeVar

from thetakit.core.errors import InputError
from thetakit.core.launch import on_this_host
from thetakit.core.machine import default_threads
from thetakit.core.pools import pools_limited

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 1024
_POOL_NAME = "thetakit"
_budget: ContextVar[int | None] = ContextVar("threads", default=None)
_grows: ContextVar[bool] = ContextVar("grows", default=False)


def thread_count() -> int:
    """The budget in force; by default, the cores that this process may use."""
    return _budget.get() or default_threads()


@contextmanager
def thread_budget(threads: int | None = None) -> Iterator[None]:
    """Give every loaded library `threads`. None holds them to the budget in force, or to a caller's lower limit."""
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise InputError(f"--threads must be between 1 and {MAX_THREADS}, not {threads}.")
    # torchrun starts its ranks' libraries on one thread.
    grow = threads is not None or _grows.get() or on_this_host()[1] > 1
    budget, grows = _budget.set(threads or thread_count()), _grows.set(grow)
    try:
        with pools_limited(thread_count(), grow=grow):
            yield
    finally:
        _budget.reset(budget)
        _grows.reset(grows)


def serial_blas() -> AbstractContextManager[object]:
    """Keep BLAS on one thread, so that it does not fight our pool or torch for the cores."""
    return pools_limited(1, only_blas=True)


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function` over `items` on the shared pool, results in order."""
    items = list(items)
    # A worker that waited on its own pool could deadlock it.
    nested = threading.current_thread().name.startswith(_POOL_NAME)
    if nested or len(items) < 2 or (threads := thread_count()) == 1:
        return [function(item) for item in items]
    context = copy_context()
    return list(_pool(threads, os.getpid()).map(lambda item: context.copy().run(function, item), items))


def spans(length: int, count: int) -> list[tuple[int, int]]:
    """At most `count` nearly equal (start, stop) pairs that cover range(length)."""
    count = max(1, min(count, length))
    return list(pairwise(length * part // count for part in range(count + 1)))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(threads, thread_name_prefix=_POOL_NAME)
