"""Limits on the thread pools of BLAS, OpenMP, Arrow and torch, which are the caller's and go back as they were.

Many of these pools serve the whole process. If each thread put back the size that it had found, it could put back
another thread's limit, for good. So the first to come notes the size, and the last to leave restores it.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module

from threadpoolctl import LibController, ThreadpoolController

_OMP_PAUSE_SOFT = 1


@dataclass(frozen=True)
class _Pool:
    name: str
    size: Callable[[], int]
    resize: Callable[[int], object]
    # Whether a new size holds for every thread, or only for the one that sets it.
    shared: bool
    on_openmp: bool


@dataclass
class _Loan:
    pool: _Pool
    usual_size: int
    # Each thread's limits, the innermost last.
    limits: dict[int, list[int]] = field(default_factory=dict)

    def apply(self) -> None:
        threads = self.limits if self.pool.shared else self.limits.keys() & {threading.get_ident()}
        size = min((self.limits[thread][-1] for thread in threads), default=self.usual_size)
        if size != self.pool.size():
            self.pool.resize(size)


_loans: dict[str, _Loan] = {}
_lock = threading.RLock()
# Set in a forked child whose libgomp would wait for the parent's threads.
_openmp_is_stranded = threading.Event()


@contextmanager
def pools_limited(threads: int, *, grow: bool = False, only_blas: bool = False) -> Iterator[None]:
    """Hold the loaded libraries to `threads`. One that has fewer keeps them, unless it is to `grow`."""
    libraries = [each for each in _libraries().lib_controllers if each.user_api == "blas" or not only_blas]
    with ExitStack() as stack:
        # torch comes before OpenMP, from which it reads its size.
        for pool in [] if only_blas else _python_pools():
            stack.enter_context(_borrowed(pool, threads, grow))
        for library in libraries:
            shared = _is_shared(library)
            name = library.filepath if shared else f"{library.filepath} in {threading.get_ident()}"
            pool = _Pool(name, library.get_num_threads, partial(_resize, library), shared, library.user_api == "openmp")
            stack.enter_context(_borrowed(pool, threads, grow))
        yield


def gnu_openmp() -> list[LibController]:
    """The loaded copies of libgomp, on which torch and scikit-learn run under Linux."""
    return [library for library in _libraries().lib_controllers if library.prefix == "libgomp"]


@contextmanager
def _borrowed(pool: _Pool, threads: int, grow: bool) -> Iterator[None]:
    thread = threading.get_ident()
    if pool.on_openmp and _openmp_is_stranded.is_set():
        threads = 1
    with _lock:
        loan = _loans.setdefault(pool.name, _Loan(pool, pool.size() or 1))
        own = loan.limits.setdefault(thread, [])
        own.append(threads if grow else min(threads, own[-1] if own else loan.usual_size))
    try:
        with _lock:
            loan.apply()
        yield
    finally:
        with _lock:
            own.pop()
            if not own:
                del loan.limits[thread]
            if not loan.limits:
                del _loans[pool.name]
            loan.apply()


def _python_pools() -> Iterator[_Pool]:
    # import_module waits for an import that another thread has begun.
    if "torch" in sys.modules:
        torch = import_module("torch")
        # A thread has its own size, but new threads start from the last that was set.
        yield _Pool("torch", torch.get_num_threads, torch.set_num_threads, shared=False, on_openmp=True)
    if "pyarrow" in sys.modules:
        arrow = import_module("pyarrow")
        yield _Pool("pyarrow", arrow.cpu_count, arrow.set_cpu_count, shared=True, on_openmp=False)


def _is_shared(library: LibController) -> bool:
    if library.user_api == "openmp":
        return library.prefix == "vcomp"
    on_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return library.internal_api != "mkl" and not on_openmp


def _resize(library: LibController, threads: int) -> None:
    # threadpoolctl reserves OpenBLAS for the thread that resizes it, until that thread leaves a block like this one.
    with _libraries().select(prefix=[]).limit():
        library.set_num_threads(threads)


def _libraries() -> ThreadpoolController:
    return _scanned(len(sys.modules))


@cache
def _scanned(modules_loaded: int) -> ThreadpoolController:
    # Scanning for libraries takes milliseconds, and only an import can bring a new one.
    return ThreadpoolController()


def _can_pause(library: LibController) -> bool:
    """Not the libgomp of GCC 8 and earlier, which some wheels carry."""
    return hasattr(library.dynlib, "omp_pause_resource_all")


def _before_fork() -> None:
    _lock.acquire()
    # A child would wait for ever for libgomp's idle threads, which it does not inherit. Ended, they start again on use.
    for library in gnu_openmp():
        if _can_pause(library):
            library.dynlib.omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _in_child() -> None:
    """The other threads are gone, and will not lift their limits."""
    _lock.release()
    if not all(map(_can_pause, gnu_openmp())):
        _openmp_is_stranded.set()
    for name, loan in list(_loans.items()):
        loan.limits = {thread: own for thread, own in loan.limits.items() if thread == threading.get_ident()}
        if not loan.limits:
            del _loans[name]
        if loan.pool.shared:
            loan.apply()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_in_child)
