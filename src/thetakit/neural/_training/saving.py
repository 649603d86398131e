"""Checkpoints of a training, from which it goes on exactly as it would have."""

import time
from collections.abc import Sequence

import torch
from torch import nn

from thetakit.core.checkpoints import Checkpoints
from thetakit.core.progress import say
from thetakit.neural._training.log import Log
from thetakit.neural._training.optimisers import Optimiser
from thetakit.neural._training.schedule import StepBudget
from thetakit.neural._training.session import weights_of, with_weights

_LEAST_SECONDS_APART = 3.0
_MOST_SHARE_OF_TIME = 0.01


class Checkpointer:
    """Batches and random draws follow from the step's number, so they need no saving."""

    def __init__(
        self,
        checkpoints: Checkpoints,
        network: nn.Module,
        optimisers: Sequence[Optimiser],
        log: Log,
        length: StepBudget,
    ) -> None:
        self.checkpoints = checkpoints
        self.network, self.optimisers, self.log, self.length = network, optimisers, log, length
        self._saved = checkpoints.restore("training")
        self._next = time.perf_counter() + _LEAST_SECONDS_APART

    def found(self) -> bool:
        return self._saved is not None

    def due(self) -> bool:
        return self.checkpoints.are_kept and time.perf_counter() >= self._next

    def save(self) -> None:
        log, started = self.log.state(), time.perf_counter()
        optimisers = [
            {name: [tensor.cpu().numpy() for tensor in tensors] for name, tensors in optimiser.state_dict().items()}
            for optimiser in self.optimisers
        ]
        state = {"weights": weights_of(self.network), "optimisers": optimisers, "log": log}
        self.checkpoints.keep("training", state | {"length": self.length.state()})
        now = time.perf_counter()
        self._next = now + max(_LEAST_SECONDS_APART, (now - started) / _MOST_SHARE_OF_TIME)

    def load(self) -> int:
        """Returns the number of steps that were taken."""
        saved, self._saved = self._saved, None
        assert saved is not None
        with_weights(self.network, saved["weights"]).train()
        for optimiser, state in zip(self.optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict({name: list(map(torch.from_numpy, arrays)) for name, arrays in state.items()})
        self.log.restore(saved["log"])
        self.length.restore(saved["length"])
        say(f"Going on from step {len(self.log.losses):,}.")
        return len(self.log.losses)
