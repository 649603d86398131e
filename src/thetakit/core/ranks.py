"""The processes that torchrun started for one job. With one process, nothing here imports torch.

Every rank must make the same exchanges in the same order. Outside `joined` there is one rank, so an estimator that
someone fits inside a torchrun script of their own exchanges nothing.
"""

import atexit
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError
from thetakit.core.extras import require_torch
from thetakit.core.launch import hidden_from_other_hosts, launched

Value = TypeVar("Value")

_place: ContextVar[tuple[int, int]] = ContextVar("rank and size", default=(0, 1))
_NAME_THE_INTERFACE = "On every host, set GLOO_SOCKET_IFNAME to the network interface that joins them, such as eth0."
# One host may decode pictures for hours that another has in its cache, and torch would wait for 30 minutes. A process
# that ends is noticed at once whatever this is, since its connections close.
_HOURS_TO_WAIT = 6


class RankLost(ConnectionError):
    """Another process of the job has ended or cannot be reached."""


def rank() -> int:
    return _place.get()[0]


def size() -> int:
    return _place.get()[1]


@contextmanager
def joined() -> Iterator[None]:
    """Work together with the other ranks inside this block. The group lasts as long as the process."""
    if launched()[1] > 1:
        require_torch("A job of several processes")
        if not _engine().is_initialized():
            _form_group()
    token = _place.set(launched())
    try:
        yield
    finally:
        _place.reset(token)


def share(items: Any) -> Any:
    """This rank's part of a list or an array. The parts are consecutive, and differ in length by at most one."""
    return items[len(items) * rank() // size() : len(items) * (rank() + 1) // size()]


def map_shares(function: Callable[[np.ndarray], np.ndarray], samples: np.ndarray) -> np.ndarray:
    """`function(samples)`, of which each rank computes a part."""
    if not 1 < size() <= len(samples):
        return function(samples)
    return np.concatenate(gather(function(share(samples))))


def first_numbers(*numbers: int) -> tuple[int, ...]:
    """Rank 0's whole `numbers`. It is quicker than `broadcast`."""
    return numbers if size() == 1 else tuple(all_reduce(np.array(numbers, np.int64) * (rank() == 0)).tolist())


def all_reduce(array: ArrayLike, operation: str = "sum") -> np.ndarray:
    """The "sum", "min" or "max" over ranks, as a new array. Every rank gets the same bits."""
    result = np.array(array, order="C")
    if size() > 1:
        import torch

        with exchanging():
            _engine().all_reduce(torch.from_numpy(result), getattr(_engine().ReduceOp, operation.upper()))
    return result


def broadcast(value: Value) -> Value:
    """Rank 0's `value`."""
    holder = [value]
    if size() > 1:
        with exchanging():
            _engine().broadcast_object_list(holder)
    return holder[0]


def gather(value: Value) -> list[Value]:
    """Every rank's `value`, in the order of the ranks, on every rank."""
    values = [value] * size()
    if size() > 1:
        with exchanging():
            _engine().all_gather_object(values, value)
    return values


@contextmanager
def failing_together() -> Iterator[None]:
    """Bad input that any rank meets in this block is raised on all of them. The block must make no exchange."""
    failure: Exception | None = None
    try:
        yield
    except (InputError, OSError) as error:
        if size() == 1:
            raise
        failure = error
    for reported in gather(failure):
        if reported is not None:
            raise reported


@contextmanager
def exchanging(fix: str = "Start the job again with --resume.") -> Iterator[None]:
    """Name the cause where torch reports a broken connection."""
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, _engine().DistError) and "gloo" not in str(error).lower():
            raise
        if "timed out" in str(error).lower():
            raise RankLost(f"Another process of this job did not answer in time. {fix}") from error
        raise RankLost(f"Another process of this job has ended or cannot be reached. {fix}") from error


def _form_group() -> None:
    if hidden_from_other_hosts():
        raise InputError(f"This host's name does not lead to an address that others reach. {_NAME_THE_INTERFACE}")
    # Imported later, as DistributedDataParallel would, it keeps the group alive in its functions' default arguments.
    import torch.distributed.nn

    with_gpus = torch.cuda.is_available() and _engine().is_nccl_available()
    with exchanging(_NAME_THE_INTERFACE):
        _engine().init_process_group(
            "cpu:gloo,cuda:nccl" if with_gpus else "gloo", timeout=timedelta(hours=_HOURS_TO_WAIT)
        )
    atexit.register(_end_group)


def _end_group() -> None:
    """Gloo's threads stop only once nothing holds the group, and one that runs into Python's exit aborts it."""
    gc.collect()
    if _engine().is_initialized():
        _engine().destroy_process_group()


def _engine() -> Any:
    import torch.distributed

    return torch.distributed
