"""What the training loop remembers: losses, validation scores and the best weights."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from thetakit.core import ranks
from thetakit.core.errors import InputError
from thetakit.core.state import Tree
from thetakit.neural._training.diagnostics import GradientSizes
from thetakit.neural._training.schedule import equivalent_steps

_POINTS = 60
# Reading a loss waits for the device, so they are read in bunches.
_STEPS_A_READING = 32


@dataclass(frozen=True)
class TrainingResult:
    # The length of the schedule: what to ask for to repeat the run.
    steps: int
    history: dict[str, list[float]]
    # A fraction where training ended inside an epoch.
    best_epoch: float
    first_loss: float
    # See GradientSizes.summary.
    gradients: Tree
    # How long a fit without validation data should be, to get as far as the best epoch did.
    refit_steps: int
    refit_epochs: int

    def refit_length(self, in_steps: bool) -> dict[str, int | None]:
        """The settings `steps` and `epochs` for that fit. Epochs grow with the data, so they are the usual choice."""
        return {"steps": self.refit_steps, "epochs": None} if in_steps else {"steps": None, "epochs": self.refit_epochs}


class Log:
    def __init__(self, network: nn.Module, steps_an_epoch: int) -> None:
        self.network, self.steps_an_epoch = network, steps_an_epoch
        self.losses: list[float] = []
        self.checks: dict[int, dict[str, float]] = {}
        self.best_step, self.checks_since_best, self.note = 0, 0, ""
        self._unread: list[Tensor] = []
        self._gradients = GradientSizes(network)
        self._best_weights: dict[str, Tensor] | None = None

    def step(self, loss: Tensor) -> None:
        """Call after the backward pass."""
        self._gradients.sample(len(self.losses) + len(self._unread))
        self._unread.append(loss.detach())
        if len(self._unread) == _STEPS_A_READING:
            self._read()

    def check(self, scores: dict[str, float]) -> None:
        self._read()
        step = len(self.losses)
        if not math.isfinite(scores["loss"]):
            raise _diverged(step)
        self.checks[step] = scores
        better = not self.best_step or _merit(scores) > _merit(self.checks[self.best_step])
        self.checks_since_best = 0 if better else self.checks_since_best + 1
        # A tie uses up patience, but the weights that have trained longer are the ones to keep.
        if better or _merit(scores) == _merit(self.checks[self.best_step]):
            self.best_step = step
            self._best_weights = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
        accuracy = scores.get("accuracy")
        self.note = f"validation loss {scores['loss']:.4g}" if accuracy is None else f"validation {accuracy:.1%}"

    def finish(self, steps: int, warmup: int) -> TrainingResult:
        """Restore the best weights."""
        self._read()
        if self._best_weights is not None:
            self.network.load_state_dict(self._best_weights)
        if not all(parameter.isfinite().all() for parameter in self.network.parameters()):
            raise _diverged(len(self.losses))
        best_step = self.best_step or len(self.losses)
        refit_steps = equivalent_steps(best_step, steps, warmup)
        return TrainingResult(
            steps,
            self._history(),
            self._epoch(best_step),
            self.losses[0],
            self._gradients.summary(),
            refit_steps,
            math.ceil(refit_steps / self.steps_an_epoch),
        )

    def state(self) -> Tree:
        self._read()
        best = {name: tensor.cpu().numpy() for name, tensor in (self._best_weights or {}).items()} or None
        return {
            "losses": np.array(self.losses),
            "checks": list(self.checks.items()),
            "best": (self.best_step, self.checks_since_best, best),
            "gradients": self._gradients.norms(),
        }

    def restore(self, state: Tree) -> None:
        self.losses, self.checks = state["losses"].tolist(), dict(state["checks"])
        self.best_step, self.checks_since_best, best = state["best"]
        self._best_weights = best and {name: torch.from_numpy(array) for name, array in best.items()}
        self._gradients.read = state["gradients"].tolist()

    def _read(self) -> None:
        if self._unread:
            self.losses += (ranks.all_reduce(torch.stack(self._unread).tolist()) / ranks.size()).tolist()
            if not (finite := np.isfinite(self.losses[-len(self._unread) :])).all():
                raise _diverged(len(self.losses) - len(finite) + int(finite.argmin()) + 1)
            self._unread.clear()

    def _history(self) -> dict[str, list[float]]:
        """A point for each validation; where those are few, more of the training loss between them."""
        taken = len(self.losses)
        between = np.linspace(0, taken, 0 if len(self.checks) >= _POINTS // 3 else _POINTS + 1)[1:].astype(int)
        gap = taken / _POINTS / 2
        ends = sorted({taken, *self.checks, *(int(end) for end in between if end and _apart(end, self.checks, gap))})
        history = {
            "epoch": [self._epoch(end) for end in ends],
            "train_loss": [float(part.mean()) for part in np.split(np.array(self.losses), ends[:-1])],
        }
        for name in next(iter(self.checks.values()), ()):
            history[f"validation_{name}"] = [self.checks.get(end, {}).get(name, math.nan) for end in ends]
        return history

    def _epoch(self, step: int) -> float:
        whole, rest = divmod(step, self.steps_an_epoch)
        return step / self.steps_an_epoch if rest else whole


def _merit(scores: dict[str, float]) -> tuple[float, float]:
    return scores.get("accuracy", 0.0), -scores["loss"]


def _apart(step: int, others: dict[int, dict[str, float]], gap: float) -> bool:
    return all(abs(step - other) > gap for other in others)


def _diverged(step: int) -> InputError:
    return InputError(
        f"Training diverged at step {step:,}: the loss or the weights are no longer finite. "
        "Lower the learning rate (--set learning_rate=...), or look for extreme values in the data."
    )
