"""The processes that torchrun started for one job. With one process, nothing here imports torch.

Every rank must make the same exchanges in the same order. Outside `joined` there is one rank, so an estimator that
someone fits inside a torchrun script of their own exchanges nothing.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from thetakit._runtime.errors import InputError

Value = TypeVar("Value")

_place: ContextVar[tuple[int, int]] = ContextVar("rank and size", default=(0, 1))


class RankLost(ConnectionError):
    """Another process of the job has ended or cannot be reached."""


def launched() -> tuple[int, int]:
    """This process's rank and the number of ranks, as torchrun set them."""
    if "RANK" not in os.environ or "MASTER_ADDR" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return _place.get()[0]


def size() -> int:
    return _place.get()[1]


def on_this_host() -> tuple[int, int]:
    """This process's number among the job's processes on its host, and their count."""
    if launched()[1] == 1:
        return 0, 1
    return int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))


@contextmanager
def joined() -> Iterator[None]:
    """Work together with the other ranks inside this block. The group lasts as long as the process."""
    if launched()[1] > 1 and not _engine().is_initialized():
        import atexit

        with exchanging():
            _engine().init_process_group("gloo")
        atexit.register(lambda: _engine().is_initialized() and _engine().destroy_process_group())
    with _placed(launched()):
        yield


@contextmanager
def alone() -> Iterator[None]:
    """Work as if there were no other rank inside this block."""
    with _placed((0, 1)):
        yield


def share(items: Any) -> Any:
    """This rank's part of a list or an array. The parts are consecutive, and differ in length by at most one."""
    return items[len(items) * rank() // size() : len(items) * (rank() + 1) // size()]


def all_reduce(array: Any, operation: str = "sum") -> np.ndarray:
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
def exchanging() -> Iterator[None]:
    """Name the cause where torch reports a broken connection."""
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, _engine().DistError) and "gloo" not in str(error).lower():
            raise
        raise RankLost(
            "Another process of this job has ended or cannot be reached. Start the job again with --resume."
        ) from error


@contextmanager
def _placed(place: tuple[int, int]) -> Iterator[None]:
    token = _place.set(place)
    try:
        yield
    finally:
        _place.reset(token)


def _engine() -> Any:
    import torch.distributed

    return torch.distributed
