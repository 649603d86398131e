"""How long training runs, and the learning rate at each step."""

import time
from dataclasses import dataclass

import numpy as np

from thetakit.core.seeds import generator
from thetakit.core.state import Tree

# The rate is constant over this share of the steps, so their number need not be known until then.
_HOLD = 0.3
_MEASURED_SHARE_OF_TIME = 0.25
_SAFETY, _OVERRUN = 0.97, 1.3


def rate(step: int, steps: int, warmup: int) -> float:
    """The share of the full learning rate: up over `warmup` steps, level, then linearly down to zero."""
    return min((step + 1) / (warmup + 1), (1 - step / steps) / (1 - _HOLD), 1.0)


def equivalent_steps(taken: int, steps: int, warmup: int) -> int:
    """The length of a whole schedule whose rates add up to those of the first `taken` of a schedule of `steps`.

    A refit to the best epoch would otherwise learn less than the fit that found it, whose rate was still high.
    """
    rates = [rate(step, steps, warmup) for step in range(steps)]
    return max(1, round(steps * (sum(rates[:taken]) / sum(rates))))


def shuffled_batches(samples: int, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    """Every sample once, in batches of nearly equal size, so that none is left alone in the last."""
    order = generator(seed, "shuffle", epoch).permutation(samples)
    return np.array_split(order, batches_an_epoch(samples, batch_size))


def batches_an_epoch(samples: int, batch_size: int) -> int:
    return max(1, min(-(-samples // batch_size), samples // min(batch_size, 2)))


@dataclass
class StepBudget:
    """At most `steps`. A `deadline`, on the clock of time.perf_counter, lowers them once, while the rate is level.

    So a run that is given the final number of steps, and no deadline, does exactly the same.
    """

    steps: int
    deadline: float | None = None

    def __post_init__(self) -> None:
        self._settled = self.deadline is None
        self._started = self._previous = time.perf_counter()
        self._step_seconds: list[float] = []

    def advance(self, taken: int, validation_steps: float, steps_a_check: int) -> None:
        """Note that `taken` steps are done. A validation, every `steps_a_check`, costs about `validation_steps`."""
        if self._settled or self.deadline is None:
            return
        now = time.perf_counter()
        self._step_seconds.append(now - self._previous)
        self._previous = now
        measured = now - self._started >= _MEASURED_SHARE_OF_TIME * (self.deadline - self._started)
        if measured or taken + 1 >= _HOLD * self.steps:
            # The first steps are slow, while libraries choose their kernels.
            pace = float(np.mean(self._step_seconds[len(self._step_seconds) // 4 :]))
            # The last validation, and then calibration, pass over the validation data once each.
            left = _SAFETY * (self.deadline - now) / pace - 2 * validation_steps
            affordable = taken + int(left / (1 + validation_steps / steps_a_check))
            self.steps = min(self.steps, max(affordable, int((taken - 1) / _HOLD) + 1, taken))
            self._settled = True

    def state(self) -> Tree:
        left = None if self._settled or self.deadline is None else self.deadline - time.perf_counter()
        return {"steps": self.steps, "seconds_left": left}

    def restore(self, state: Tree) -> None:
        """Steps that were settled stay so; otherwise what was left of the budget runs on."""
        self.steps, left = state["steps"], state["seconds_left"]
        self.deadline = None if left is None else time.perf_counter() + left
        self.__post_init__()

    def overrun(self) -> bool:
        """Whether the machine has slowed so much since the steps were settled that they must be cut short."""
        if self.deadline is None:
            return False
        return time.perf_counter() > self._started + _OVERRUN * max(self.deadline - self._started, 1)
