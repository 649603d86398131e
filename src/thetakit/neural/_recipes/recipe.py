"""What ImageClassifier asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import nn

from thetakit.core.checkpoints import NO_CHECKPOINTS, Checkpoints
from thetakit.core.state import Tree
from thetakit.neural._device import CPU

if TYPE_CHECKING:
    from thetakit.augment.notation import Operations

_VALUES_A_BATCH = 400_000


@dataclass(frozen=True, eq=False)
class Images:
    # uint8, N×H×W×C.
    pixels: np.ndarray
    # Class numbers, with -1 for a class that training lacks; or N×C booleans.
    targets: np.ndarray

    def __len__(self) -> int:
        return len(self.pixels)


@dataclass(frozen=True, eq=False)
class NetworkSettings:
    """Those of `ImageClassifier` that say how to build and train a network. None means the recipe's default."""

    time_budget: float | None
    size: str | None
    hidden: int | Sequence[int] | None
    activation: str | Sequence[str] | None
    padding: str | nn.Module | None
    pooling: str | nn.Module | None
    batch_norm: bool | None
    dropout: float | None
    width: float | None
    flip_filters: bool | None
    steps: int | None
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    optimiser: str | None
    weight_decay: float | None
    patience: int | None
    loss: str | None
    augment: "Operations | None"

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> Self:
        """From the estimator's `get_params()`."""
        return cls(*(parameters[setting.name] for setting in fields(cls)))


@dataclass(frozen=True, eq=False)
class FitInputs:
    """Everything that one fit is given."""

    settings: NetworkSettings
    train: Images
    validation: Images | None
    # One a training image, with mean 1.
    weights: np.ndarray | None
    classes: int
    seed: int
    # On the clock of time.perf_counter.
    deadline: float | None
    device: torch.device = CPU
    checkpoints: Checkpoints = NO_CHECKPOINTS

    @property
    def multilabel(self) -> bool:
        return self.train.targets.ndim == 2


@dataclass(frozen=True, eq=False)
class Fitted:
    # Maps uint8 N×H×W×C to class scores.
    network: nn.Module
    # JSON from which `Recipe.build` makes that network again.
    layout: Tree
    # Fitted attributes for the estimator, such as history_, as arrays plus JSON.
    attributes: Tree = field(default_factory=dict)


class Recipe(ABC):
    # The settings of ImageClassifier that this model honours, beyond those that all do. It refuses the others.
    settings: tuple[str, ...]

    @abstractmethod
    def build(self, layout: Tree) -> nn.Module:
        """The network without its weights. What one release saved as a layout, every later one builds."""

    @abstractmethod
    def fit(self, inputs: FitInputs) -> Fitted: ...


@torch.no_grad()
def in_batches(network: nn.Module, pixels: np.ndarray) -> np.ndarray:
    """The network's output, computed in batches small enough to stay in the cache."""
    on_gpu = any(parameter.device.type != "cpu" for parameter in network.parameters())
    batch = int(np.clip(_VALUES_A_BATCH // pixels[0].size, 4, 256)) * (8 if on_gpu else 1)
    parts = [network(torch.tensor(pixels[start : start + batch])) for start in range(0, len(pixels), batch)]
    return torch.cat(parts).numpy()
