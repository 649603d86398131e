"""Torch under the project's thread budget and seed, and its weights as arrays."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from thetakit.core.errors import InputError
from thetakit.core.memory import reuse_freed_blocks
from thetakit.core.threads import serial_blas, thread_budget
from thetakit.neural._training.spinning import yielding_when_busy

Network = TypeVar("Network", bound=nn.Module)

# By process, because a forked child could inherit a lock without the thread that holds it.
_TURNS: dict[int, threading.RLock] = defaultdict(threading.RLock)
# What torch's and timm's layers draw their first weights with.
_DRAWS = {"uniform_", "normal_", "kaiming_uniform_", "trunc_normal_", "rand", "randn"}


@contextmanager
def torch_session(seed: int | None = None) -> Iterator[None]:
    """Hold torch to the thread budget and seed it, and keep NumPy's BLAS from fighting it for cores."""
    reuse_freed_blocks()
    with nullcontext() if seed is None else _seeded(seed), thread_budget(), serial_blas(), yielding_when_busy():
        yield


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The caller's random state is put back. A process has only one, so fits in several threads take turns."""
    with _TURNS[os.getpid()], torch.random.fork_rng(devices=[]):
        # Unlike torch.manual_seed, this leaves the GPUs alone. The training loop seeds the one that it uses.
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def loading_session() -> Iterator[None]:
    """For building a network whose weights will be loaded, without using the process's random state or waiting for it.

    A thread takes its size from torch's last limit when it first computes. Outside a budget, it would keep another
    thread's limit as its own, and later put that back for the whole process.
    """
    with thread_budget(), _PrivateDraws():
        yield


class _PrivateDraws(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _DRAWS and kwargs.get("generator") is None:
            kwargs = kwargs | {"generator": torch.Generator()}
        return func(*args, **kwargs)


def weights_of(network: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in network.state_dict().items()}


def with_weights(network: Network, weights: dict[str, np.ndarray]) -> Network:
    """`network`, filled and ready to predict."""
    try:
        network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    except RuntimeError as error:
        raise InputError(f"The weights do not fit the network: {' '.join(str(error).split())[:300]}") from None
    return network.eval()
