"""What the two gradient descents share: stopping early, and backing off from too long a step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from thetakit._runtime.errors import InputError, warn
from thetakit._runtime.progress import progress

MAX_RANK, MAX_EPOCHS = 1024, 100_000
_FEWEST_TO_HOLD_OUT = 200
_MOST_HELD_OUT = 50_000
_TOLERANCE = 2e-4
_BACK_OFF, _ATTEMPTS = 4, 12

# Given a learning rate, yields after each epoch: training loss, validation loss or None, and the live parameters.
Descent = Callable[[float], Iterator[tuple[float, float | None, list[np.ndarray]]]]


@dataclass
class Outcome:
    rate: float
    train: list[float] = field(default_factory=list)
    validation: list[Any] = field(default_factory=list)
    best_epoch: int = 0
    parameters: list[np.ndarray] = field(default_factory=list)

    @property
    def loss(self) -> float:
        """At the best epoch; on validation data if there was any."""
        return (self.validation or self.train)[self.best_epoch - 1]

    def history(self, measure: str, convert: Callable[[float], float] = float) -> dict[str, list[float]]:
        curves = {f"train_{measure}": self.train, f"validation_{measure}": self.validation}
        converted = {name: [convert(loss) for loss in losses] for name, losses in curves.items() if losses}
        return {"epoch": list(range(1, len(self.train) + 1)), **converted}

    def warn_of_trouble(self, asked_rate: float, most_epochs: int) -> None:
        if self.rate != asked_rate:
            warn("learning-rate", f"Training diverged at learning_rate={asked_rate:g}, so it used {self.rate:.3g}.")
        recent = self.validation[-4:]
        if self.best_epoch == most_epochs and len(recent) == 4 and recent[-1] < 0.99 * recent[0]:
            warn("not-converged", f"Validation error was still falling after {most_epochs} epochs. Raise epochs.")


def rows_to_hold_out(count: int, random: np.random.Generator) -> np.ndarray:
    """A tenth of the rows in order, or none where so few would tell nothing."""
    size = min(count // 10, _MOST_HELD_OUT) if count >= _FEWEST_TO_HOLD_OUT else 0
    return np.sort(random.choice(count, size, replace=False))


def patience_for(work: int) -> int:
    """Small data can afford to wait out the plateau before the factors take off."""
    return int(np.clip(500_000 // max(work, 1), 2, 15))


def run_descent(descent: Descent, rate: float, epochs: int, patience: int | None, start_loss: float) -> Outcome:
    """Keep the epoch of lowest validation loss, or the last if there is no `patience` or no validation."""
    for attempt in range(_ATTEMPTS):
        with np.errstate(all="ignore"), progress("Training", epochs) as advance:
            outcome = Outcome(rate / _BACK_OFF**attempt)
            lowest, last_gain = np.inf, 0
            for epoch, (train, validation, parameters) in enumerate(islice(descent(outcome.rate), epochs), 1):
                if not train <= 2 * start_loss + 0.1 or not np.isfinite(validation or 0):
                    outcome.parameters = []
                    break
                advance()
                outcome.train.append(train)
                if validation is not None:
                    outcome.validation.append(validation)
                if validation is None or patience is None:
                    outcome.best_epoch, outcome.parameters = epoch, parameters
                    continue
                if validation < lowest * (1 - _TOLERANCE):
                    last_gain = epoch
                if validation < lowest:
                    lowest, outcome.best_epoch = validation, epoch
                    outcome.parameters = [array.copy() for array in parameters]
                if epoch - last_gain >= patience:
                    break
            if outcome.parameters and all(np.isfinite(array.sum()) for array in outcome.parameters):
                return outcome
    raise InputError(f"Training diverged at every learning_rate from {rate:g} down. Lower it or the penalty.")
