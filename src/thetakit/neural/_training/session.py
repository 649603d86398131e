"""Torch under the project's thread budget and seed, and its weights as arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from thetakit.core.errors import InputError
from thetakit.core.memory import reuse_freed_blocks
from thetakit.core.threads import serial_blas, thread_count

Network = TypeVar("Network", bound=nn.Module)


@contextmanager
def torch_session(seed: int | None = None) -> Iterator[None]:
    """Seed torch without disturbing the caller's random state, and keep NumPy's BLAS from fighting it for cores."""
    threads = torch.get_num_threads()
    reuse_freed_blocks()
    with serial_blas(), torch.random.fork_rng(devices=[], enabled=seed is not None):
        torch.set_num_threads(min(threads, thread_count()))
        try:
            if seed is not None:
                # Unlike torch.manual_seed, this leaves the GPUs alone. The training loop seeds the one that it uses.
                torch.default_generator.manual_seed(seed)
            yield
        finally:
            torch.set_num_threads(threads)


def weights_of(network: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in network.state_dict().items()}


def with_weights(network: Network, weights: dict[str, np.ndarray]) -> Network:
    """`network`, filled and ready to predict."""
    try:
        network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    except RuntimeError as error:
        raise InputError(f"The weights do not fit the network: {' '.join(str(error).split())[:300]}") from None
    return network.eval()
