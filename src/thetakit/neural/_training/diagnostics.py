"""Checks that explain a training that cannot work, takes too long, or went wrong."""

import math
import time
from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from thetakit.core.errors import InputError, warn
from thetakit.core.memory import memory_bytes
from thetakit.core.state import Tree

# The weights, their gradient, two moments, and the copy from the best epoch.
_COPIES_OF_WEIGHTS = 5
_LONG_SECONDS = 1800
_STEPS_TO_JUDGE_PACE, _SLOW_STEP_SECONDS = 10, 1.0
_STEPS_A_GRADIENT = 16
_STEPS_TO_SHOW_PROGRESS = 100


def check_memory(parameters: int, values_a_sample: int = 0, batch_size: int = 0) -> None:
    """Refuse a network, or a batch with the output of every layer, that cannot fit."""
    memory, fixed, each = memory_bytes(), 4 * _COPIES_OF_WEIGHTS * parameters, 4 * values_a_sample
    if fixed + each * batch_size <= memory:
        return
    needs = f"needs about {(fixed + each * batch_size) / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB"
    if fixed + 2 * each > memory:
        raise InputError(f"Training {parameters:,} parameters {needs}. Use a narrower network or smaller inputs.")
    fitting = max(2, int((memory - fixed) / each / 2))
    raise InputError(f"A batch of {batch_size:,} {needs}. Use --set batch_size={fitting} or less, or smaller inputs.")


def check_first_loss(value: float, expected: float) -> dict[str, float]:
    """Equal scores give `expected`: log c, or c − 1 for the hinge. A lower loss only means a trained network."""
    if value > 1.5 * expected:
        warn(
            "first-loss",
            f"The first loss is {value:.3g}, where a network that knows nothing has {expected:.3g}. It starts out "
            "confidently wrong, which slows learning. Make the last layer's initial weights smaller.",
        )
    return {"value": value, "expected": expected}


def check_progress(losses: Sequence[float], untrained: float) -> None:
    """A loss can explode and stay finite, and leave a network that gives one answer to everything."""
    last = np.mean(losses[-1 - len(losses) // 10 :])
    if last > 0.9 * untrained and np.mean(losses) > 5 * untrained:
        raise InputError(
            f"Training diverged: the loss rose from {losses[0]:.3g} to {max(losses):.3g} and did not recover. "
            "Lower the learning rate (--set learning_rate=...), or look for extreme values in the data."
        )
    if last > 0.99 * untrained and len(losses) >= _STEPS_TO_SHOW_PROGRESS:
        warn(
            "no-progress",
            f"After {len(losses):,} steps the training loss is {last:.3g}, no better than an untrained network's "
            f"{untrained:.3g}. Check the targets, try another learning rate, or use ReLU in a deep network.",
        )


class Pace:
    """Says, within the first steps, that a training will be long."""

    def __init__(self, name: str, steps: int) -> None:
        self.name, self.steps = name, steps
        self._quickest, self._judged, self._clocks = math.inf, False, _clocks()

    def advance(self, taken: int) -> None:
        if self._judged:
            return
        # The quickest step is free of start-up costs, and the smaller clock of time in which the process was paused.
        before, self._clocks = self._clocks, _clocks()
        self._quickest = min(self._quickest, *(self._clocks - before))
        self._judged = taken >= (2 if self._quickest > _SLOW_STEP_SECONDS else _STEPS_TO_JUDGE_PACE)
        if self._judged and (seconds := self._quickest * self.steps) > _LONG_SECONDS:
            duration = f"{seconds / 3600:,.1f} hours" if seconds > 3600 else f"{seconds / 60:.0f} minutes"
            warn(
                "long-job",
                f"The {self.steps:,} steps of {self.name} will take about {duration} on this machine. For less, stop "
                "now and give a --time-budget, fewer epochs, or a smaller model or input.",
            )


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


class GradientSizes:
    """The norm of the gradient of each trained matrix or bank of filters, sampled as training goes."""

    def __init__(self, network: nn.Module) -> None:
        self._weights = [weight for weight in network.parameters() if weight.requires_grad and weight.ndim > 1]
        self.read: list[list[float]] = []
        self._unread: list[list[Tensor]] = []

    def sample(self, step: int) -> None:
        # Not step 0, at which a last layer of zeros passes nothing back.
        if step % _STEPS_A_GRADIENT == 1:
            self._unread.append([w.new_zeros(()) if w.grad is None else w.grad.norm() for w in self._weights])

    def norms(self) -> np.ndarray:
        """Samples × weights."""
        self.read += [[norm.item() for norm in norms] for norms in self._unread]
        self._unread.clear()
        return np.array(self.read)

    def summary(self) -> Tree:
        """The weights' shapes, and their median norms in each third of training, or in fewer parts of a short one."""
        samples = self.norms()
        parts = np.array_split(samples, min(3, len(samples))) if samples.size else []
        shapes = [list(weight.shape) for weight in self._weights]
        return {"shapes": shapes, "norms": [np.median(part, axis=0).tolist() for part in parts]}
