"""Where a training's steps run: on which device, and shared among which ranks."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from thetakit.core import ranks
from thetakit.neural._training.optimisers import Optimiser

Loss = Callable[[np.ndarray, int], Tensor]

# BatchNorm needs two samples.
_SMALLEST_SHARE = 2


@contextmanager
def on_device(
    network: nn.Module, device: torch.device, optimisers: Sequence[Optimiser] = (), mixed_precision: bool = False
) -> Iterator[None]:
    """Inside this block `network` computes on `device`. It takes tensors from anywhere, and predicts to the CPU."""
    if device.type == "cpu":
        yield
        return
    halved = mixed_precision and device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    plain = network.forward

    def forward(*inputs: Tensor) -> Tensor:
        inputs = tuple(tensor.to(device, non_blocking=True) for tensor in inputs)
        if halved:
            with torch.autocast("cuda", torch.bfloat16):
                outputs = plain(*inputs).float()
        else:
            outputs = plain(*inputs)
        return outputs if torch.is_grad_enabled() else outputs.cpu()

    network.to(device)
    for tensors in (tensors for optimiser in optimisers for tensors in optimiser.state_dict().values()):
        tensors[:] = [tensor.to(device) for tensor in tensors]
    vars(network)["forward"] = forward
    try:
        yield
    finally:
        del vars(network)["forward"]
        network.to("cpu")


def beside(scores: Tensor, tensor: Tensor) -> Tensor:
    """`tensor` on the device of `scores`, without waiting for that device."""
    return tensor.to(scores.device, non_blocking=True)


def shared_among_ranks(network: nn.Module, loss: Loss) -> Loss:
    """Each rank takes a part of every batch, and the gradient is that of the whole batch."""
    if ranks.size() == 1:
        return loss
    # Buffers are aligned before they are used to predict, which spares an exchange a step.
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    unsynced: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    parallel = DistributedDataParallel(_Objective(network, loss), gradient_as_bucket_view=True, **unsynced)

    def share_of_loss(rows: np.ndarray, epoch: int) -> Tensor:
        own = ranks.share(rows) if len(rows) >= _SMALLEST_SHARE * ranks.size() else rows
        return parallel(own, epoch) * (1 if own is rows else len(own) * ranks.size() / len(rows))

    return share_of_loss


def align_buffers(network: nn.Module) -> None:
    """Give every rank rank 0's running statistics."""
    buffers = list(network.buffers()) if ranks.size() > 1 else []
    for buffer, first in zip(buffers, ranks.broadcast([buffer.cpu() for buffer in buffers]), strict=True):
        buffer.copy_(first)


class _Objective(nn.Module):
    def __init__(self, network: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, rows: Any, epoch: int) -> Tensor:
        return self.loss(rows, epoch)
