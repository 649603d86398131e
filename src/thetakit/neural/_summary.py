"""A network's layers with their output shapes, parameters and cost."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from thetakit.neural._layers import StochasticPool


@dataclass(frozen=True)
class Layer:
    name: str
    module: nn.Module
    # Of the output, for one sample.
    shape: tuple[int, ...]
    parameters: int
    multiplications: int

    @property
    def description(self) -> str:
        module, kind = self.module, type(self.module).__name__
        if isinstance(module, nn.Dropout):
            return f"{kind} {module.p:g}"
        if not isinstance(module, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d | nn.LPPool2d | StochasticPool):
            return kind
        size, stride = (
            side if isinstance(side, tuple) else (side, side) for side in (module.kernel_size, module.stride)
        )
        return f"{kind} {size[0]}×{size[-1]}" + (f", stride {stride[0]}" if stride[0] != 1 else "")


def trace_layers(network: nn.Module, sample: Tensor) -> list[Layer]:
    """The innermost modules in the order in which `sample`, a batch, passes through them in evaluation mode."""
    names = {module: name for name, module in network.named_modules() if not any(module.children())}
    layers = []

    def record(module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            per_output = module.weight[0].numel() if isinstance(module, nn.Conv2d | nn.Linear) else 0
            parameters = sum(parameter.numel() for parameter in module.parameters())
            layers.append(Layer(names[module], module, output.shape[1:], parameters, per_output * output[0].numel()))

    hooks, was_training = [module.register_forward_hook(record) for module in names], network.training
    try:
        with torch.no_grad():
            network.eval()(sample)
    finally:
        network.train(was_training)
        for hook in hooks:
            hook.remove()
    return layers
