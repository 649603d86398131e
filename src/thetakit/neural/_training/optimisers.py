"""SGD, Muon and AdamW, without the classes of torch.optim, whose first use imports a compiler for a second or more."""

from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from thetakit.core.checks import check_choice
from thetakit.core.errors import InputError

OPTIMISERS = ("sgd", "adamw", "muon")
# Jordan's quintic, which drives singular values towards 1 quickly and does not try to land on it.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_SGD_CLIP = 2.0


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


class AdamW:
    """torch's fused update, with its usual constants."""

    def __init__(self, parameters: list[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        self.param_groups: list[dict[str, Any]] = [{"params": parameters, "lr": lr}]
        self.weight_decay = weight_decay
        self.means, self.squares = ([torch.zeros_like(parameter) for parameter in parameters] for _ in range(2))
        self.counts = [torch.zeros((), device=parameter.device) for parameter in parameters]

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        rows = zip(group["params"], self.means, self.squares, self.counts, strict=True)
        if used := [row for row in rows if row[0].grad is not None]:
            parameters, means, squares, counts = map(list, zip(*used, strict=True))
            adamw(
                parameters,
                [parameter.grad for parameter in parameters],
                means,
                squares,
                [],
                counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=group["lr"],
                weight_decay=self.weight_decay,
                eps=1e-8,
                maximize=False,
            )

    def state_dict(self) -> dict[str, Any]:
        return {"means": self.means, "squares": self.squares, "counts": self.counts}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, tensors in self.state_dict().items():
            for tensor, saved in zip(tensors, state_dict[name], strict=True):
                tensor.copy_(saved)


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
    """Only matrices and filters decay. Muon takes those but the last, and AdamW the rest at a tenth of `lr`."""
    check_choice("optimiser", name, OPTIMISERS)
    trained: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
    matrices, vectors = ([part for part in trained if (part.ndim > 1) == wanted] for wanted in (True, False))
    if name == "sgd":
        return [Nesterov(matrices, lr, weight_decay=weight_decay), Nesterov(vectors, lr)]
    inner = matrices[:-1] if name == "muon" else []
    rate = lr / 10 if name == "muon" else lr
    adams: list[Optimiser] = [AdamW(matrices[len(inner) :], rate, weight_decay), AdamW(vectors, rate)]
    return [Muon(inner, lr, 0.9, weight_decay), *adams] if inner else adams


def chosen_optimisers(
    network: nn.Module, settings: Mapping[str, Any], usual: str, adamw_rate: float, adamw_decay: float
) -> tuple[list[Optimiser], float | None]:
    """The optimisers that an estimator's settings ask for, and the largest gradient norm to go with them."""
    name = settings["optimiser"] or usual
    check_choice("optimiser", name, OPTIMISERS)
    rate = settings["learning_rate"] or {"adamw": adamw_rate, "sgd": 0.05, "muon": 0.02}[name]
    decay = adamw_decay if name == "adamw" else 0.01
    decay = decay if settings["weight_decay"] is None else settings["weight_decay"]
    if rate * decay >= 1 and settings["weight_decay"] is not None:
        raise InputError(f"weight_decay {decay:g} at the rate {rate:g} would wipe out the weights each step. Lower it.")
    # SGD alone feels the gradient's size, which the hinge multiplies by the number of classes.
    return build_optimisers(name, network, rate, decay), _SGD_CLIP if name == "sgd" else None
