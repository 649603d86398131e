"""The loop that trains every network."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn

from thetakit._runtime.errors import warn
from thetakit._runtime.progress import progress
from thetakit.neural._training.aids import Pace, check_progress
from thetakit.neural._training.log import Log, Outcome
from thetakit.neural._training.optimisers import Optimiser
from thetakit.neural._training.schedule import Length, rate


@dataclass(frozen=True)
class Training:
    """What differs from one model to another."""

    name: str
    network: nn.Module
    optimisers: Sequence[Optimiser]
    # An epoch's batches, as sample numbers. It depends on nothing but the epoch, which counts from 0.
    batches: Callable[[int], Sequence[np.ndarray]]
    # The mean loss of a batch in an epoch. It calls `network`.
    loss: Callable[[np.ndarray, int], Tensor]
    # "loss" and perhaps "accuracy" on validation data. The best accuracy, then the least loss, picks the epoch.
    validate: Callable[[], dict[str, float]] | None = None
    # About how many steps one validation costs. Short epochs are then validated less often.
    validation_steps: float = 0.0
    warmup: int = 0
    # The largest norm of the whole gradient.
    clip: float | None = None
    # Stop after this many validations without a better one.
    patience: int | None = None
    # The loss of a network that knows nothing. Training that ends no better is reported.
    untrained_loss: float | None = None


def train(training: Training, length: Length) -> Outcome:
    """Train, and leave the network in evaluation mode with the weights of its best epoch."""
    network = training.network.train()
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [(group, group["lr"]) for optimiser in training.optimisers for group in optimiser.param_groups]
    log = Log(network, len(training.batches(0)))
    # Validation takes at most a tenth of the time.
    steps_a_check = log.steps_an_epoch * max(1, math.ceil(10 * training.validation_steps / log.steps_an_epoch))
    pace = Pace(training.name, length.steps)
    with progress(f"Training {training.name}", 1) as advance:
        for step, (epoch, rows) in enumerate(_batches(training)):
            for group, full_rate in groups:
                group["lr"] = full_rate * rate(step, length.steps, training.warmup)
            loss = training.loss(rows, epoch)
            network.zero_grad()
            loss.backward()
            log.step(loss)
            if training.clip is not None:
                nn.utils.clip_grad_norm_(parameters, training.clip)
            for optimiser in training.optimisers:
                optimiser.step()

            taken, shown = step + 1, step / length.steps
            length.advance(taken, training.validation_steps, steps_a_check)
            if length.deadline is None:
                pace.advance(taken)
            cut_short = taken < length.steps and length.overrun()
            finished = taken >= length.steps or cut_short
            if training.validate is not None and (finished or taken % steps_a_check == 0):
                network.eval()
                with torch.no_grad():
                    log.check(training.validate())
                network.train()
            advance(taken / length.steps - shown, log.note)
            if finished or (training.patience is not None and log.checks_since_best >= training.patience):
                break
    if cut_short:
        message = f"The time budget ran out at step {taken:,} of {length.steps:,}, before the rate had fallen to zero."
        warn("time-budget", f"{message} Give more time, or run nothing else meanwhile.")
    network.zero_grad()
    network.eval()
    outcome = log.finish(length.steps)
    if training.untrained_loss is not None:
        check_progress(log.losses, training.untrained_loss)
    return outcome


def _batches(training: Training) -> Iterator[tuple[int, np.ndarray]]:
    return ((epoch, rows) for epoch in count() for rows in training.batches(epoch))
