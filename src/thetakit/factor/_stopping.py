"""What the two gradient descents share: stopping early, and backing off from too long a step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from thetakit.core.errors import InputError, warn
from thetakit.core.progress import progress
from thetakit.core.threads import parallel_map

MAX_RANK, MAX_EPOCHS = 1024, 100_000
_TOLERANCE = 2e-4
# A descent is hopeless if this many epochs, each as good as its last, would not catch up with the best.
_EPOCHS_TO_CATCH_UP = 6
_CLEAR_GAIN = 0.01
_BACK_OFF, _ATTEMPTS = 4, 12

# Given a learning rate, yields after each epoch: training loss, validation loss or None, and the live parameters.
Descent = Callable[[float], Iterator[tuple[float, float | None, list[np.ndarray]]]]


@dataclass
class DescentResult:
    rate: float
    train: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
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


def patience_for(work: int) -> int:
    """Small data can afford to wait out the plateau before the factors take off."""
    return int(np.clip(500_000 // max(work, 1), 2, 15))


class _Attempt:
    """One descent, an epoch at a time. If it diverges, it starts again with a shorter step."""

    def __init__(self, descent: Descent, rate: float, epochs: int, patience: int | None, start_loss: float) -> None:
        self._descent, self._asked_rate, self._most_epochs, self._patience = descent, rate, epochs, patience
        self._highest_loss = 2 * start_loss + 0.1
        self.done = False
        self._start(rate)

    def _start(self, rate: float) -> None:
        if rate * _BACK_OFF**_ATTEMPTS <= self._asked_rate:
            raise InputError(
                f"Training diverged at every learning_rate from {self._asked_rate:g} down. Lower it or the penalty."
            )
        self.outcome, self._epochs = DescentResult(rate), self._descent(rate)
        self.lowest, self._last_gain, self.done = np.inf, 0, False

    def advance(self) -> None:
        with np.errstate(all="ignore"):
            train, validation, parameters = next(self._epochs)
            sound = train <= self._highest_loss and (validation is None or np.isfinite(validation))
            if sound:
                self._record(train, validation, parameters)
            if sound and self.done:
                sound = all(np.isfinite(array.sum()) for array in self.outcome.parameters)
        if not sound:
            self._start(self.outcome.rate / _BACK_OFF)

    @property
    def has_gained(self) -> bool:
        return self.lowest < (1 - _CLEAR_GAIN) * self.outcome.validation[0]

    def is_hopeless(self, lowest: float) -> bool:
        """While none has a clear lead, all may still be on the plateau before the factors take off."""
        losses = self.outcome.validation
        if len(losses) < 2 or self._patience is None or self.lowest <= lowest:
            return False
        if lowest > (1 - _CLEAR_GAIN) * losses[0] and losses[-1] < (1 + _CLEAR_GAIN) * lowest:
            return False
        return losses[-1] - _EPOCHS_TO_CATCH_UP * (losses[-2] - losses[-1]) > lowest

    def _record(self, train: float, validation: float | None, parameters: list[np.ndarray]) -> None:
        outcome = self.outcome
        outcome.train.append(train)
        epoch = len(outcome.train)
        self.done = epoch == self._most_epochs
        if validation is not None:
            outcome.validation.append(validation)
        if validation is None or self._patience is None:
            outcome.best_epoch, outcome.parameters = epoch, parameters
            return
        if validation < self.lowest * (1 - _TOLERANCE):
            self._last_gain = epoch
        if validation < self.lowest:
            self.lowest, outcome.best_epoch = validation, epoch
            outcome.parameters = [array.copy() for array in parameters]
        self.done |= epoch - self._last_gain >= self._patience


def run_descents(
    descents: Sequence[tuple[Descent, float]], epochs: int, patience: int | None, start_loss: float
) -> list[DescentResult]:
    """Run the descents side by side, each at its own rate.

    Each keeps its epoch of lowest validation loss, or its last without `patience`. One that falls behind is given up.
    """
    attempts = [_Attempt(descent, rate, epochs, patience, start_loss) for descent, rate in descents]
    with progress("Training", epochs) as advance:
        while running := [attempt for attempt in attempts if not attempt.done]:
            parallel_map(_Attempt.advance, running)
            advance()
            lowest = min(attempt.lowest for attempt in attempts)
            for attempt in attempts:
                # The first is the safe choice, so it may take its time to get going.
                if attempt.is_hopeless(lowest) and (attempt is not attempts[0] or attempt.has_gained):
                    attempt.done = True
    return [attempt.outcome for attempt in attempts]
