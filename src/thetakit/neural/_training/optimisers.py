"""SGD, Muon and AdamW. The first two do without torch.optim, whose first use imports a compiler for a second or more."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn

from thetakit._runtime.checks import check_choice

OPTIMISERS = ("sgd", "adamw", "muon")
# Jordan's quintic, which drives singular values towards 1 quickly and does not try to land on it.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Optimiser(Protocol):
    param_groups: list[dict[str, Any]]

    def step(self) -> Any: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


class Nesterov:
    """SGD with Nesterov momentum and decoupled weight decay."""

    def __init__(self, parameters: list[Tensor], lr: float, momentum: float = 0.9, weight_decay: float = 0.0) -> None:
        self.param_groups: list[dict[str, Any]] = [{"params": parameters, "lr": lr}]
        self.momentum, self.weight_decay = momentum, weight_decay
        self.velocities = [torch.zeros_like(parameter) for parameter in parameters]

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for parameter, velocity in zip(group["params"], self.velocities, strict=True):
            if parameter.grad is None:
                continue
            torch.add(parameter.grad, velocity, alpha=self.momentum, out=velocity)
            if self.weight_decay:
                parameter.mul_(1 - group["lr"] * self.weight_decay)
            self._move(parameter, parameter.grad.add(velocity, alpha=self.momentum), group["lr"])

    def state_dict(self) -> dict[str, Any]:
        return {"velocities": self.velocities}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for velocity, saved in zip(self.velocities, state_dict["velocities"], strict=True):
            velocity.copy_(saved)

    def _move(self, parameter: Tensor, direction: Tensor, lr: float) -> None:
        parameter.sub_(direction, alpha=lr)


class Muon(Nesterov):
    """Steps along the nearest orthogonal matrix to the momentum.

    `renormalise` holds each filter bank at unit norm a filter, which suits filters that BatchNorm follows.
    """

    def __init__(
        self, parameters: list[Tensor], lr: float, momentum: float, weight_decay: float = 0.0, renormalise: bool = False
    ) -> None:
        super().__init__(parameters, lr, momentum, weight_decay)
        self.renormalise = renormalise

    def _move(self, parameter: Tensor, direction: Tensor, lr: float) -> None:
        if self.renormalise:
            parameter.mul_(len(parameter) ** 0.5 / parameter.norm())
        if parameter.ndim == 4:
            # The order of columns does not matter, and this one is how channels-last filters lie in memory.
            parameter, direction = parameter.permute(0, 2, 3, 1), direction.permute(0, 2, 3, 1)
        parameter.sub_(orthogonalised(direction.flatten(1)).reshape(parameter.shape), alpha=lr)


def orthogonalised(matrix: Tensor, steps: int = 3) -> Tensor:
    """The same singular vectors, with singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T, steps).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(steps):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def build_optimisers(name: str, network: nn.Module, lr: float, weight_decay: float = 0.0) -> list[Optimiser]:
    """Only matrices and filters decay. Muon takes those but the last, and leaves the rest to AdamW at a tenth of `lr`."""
    check_choice("optimiser", name, OPTIMISERS)
    trained: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
    matrices, vectors = ([part for part in trained if (part.ndim > 1) == wanted] for wanted in (True, False))
    if name == "sgd":
        return [Nesterov(matrices, lr, weight_decay=weight_decay), Nesterov(vectors, lr)]
    inner = matrices[:-1] if name == "muon" else []
    groups = [{"params": matrices[len(inner) :], "weight_decay": weight_decay}, {"params": vectors, "weight_decay": 0}]
    adam = torch.optim.AdamW(groups, lr / 10 if name == "muon" else lr, fused=True)
    return [Muon(inner, lr, 0.9, weight_decay), adam] if inner else [adam]
