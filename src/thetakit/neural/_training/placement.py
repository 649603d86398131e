"""Where a training's steps run: on which device, and shared among which ranks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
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
_BUFFER_SYNC = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"


@contextmanager
def on_device(
    network: nn.Module, device: torch.device, optimisers: Sequence[Optimiser] = (), mixed_precision: bool = False
) -> Iterator[None]:
    """Inside this block `network` computes on `device`. It takes tensors from anywhere, and predicts to the CPU."""
    if device.type == "cpu":
        yield
        return
    halved = mixed_precision and device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    precision = ExitStack()

    def before(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if halved:
            precision.enter_context(torch.autocast("cuda", torch.bfloat16))
        return tuple(_moved(tensor, device) for tensor in inputs)

    def after(module: nn.Module, inputs: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
        precision.close()
        outputs = outputs.float() if halved else outputs
        return outputs if torch.is_grad_enabled() else outputs.cpu()

    network.to(device)
    for optimiser in optimisers:
        for tensors in optimiser.state_dict().values():
            tensors[:] = [tensor.to(device) for tensor in tensors]
    # The loop seeds the GPU at every step, so the caller's random state there is put back afterwards.
    random_state = torch.random.fork_rng([device], device_type=device.type)
    try:
        with random_state, precision, network.register_forward_pre_hook(before), network.register_forward_hook(after):
            yield
    finally:
        network.to("cpu")


def to_device_of(reference: Tensor, tensor: Tensor) -> Tensor:
    return _moved(tensor, reference.device)


def _moved(tensor: Tensor, device: torch.device) -> Tensor:
    # Only CUDA keeps the source alive during a copy that is not waited for. MPS may read it after it was freed.
    return tensor.to(device, non_blocking=device.type == "cuda")


def shared_among_ranks(network: nn.Module, loss: Loss) -> Loss:
    """Each rank takes a part of every batch, and the gradient is that of the whole batch."""
    if ranks.size() == 1:
        return loss
    # Buffers are aligned before they are used to predict, which spares an exchange a step.
    unsynced: dict[str, Any] = {_BUFFER_SYNC: False}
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

    def forward(self, rows: np.ndarray, epoch: int) -> Tensor:
        return self.loss(rows, epoch)
