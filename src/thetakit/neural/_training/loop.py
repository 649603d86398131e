"""The loop that trains every network."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor, nn

from thetakit.core import ranks
from thetakit.core.checkpoints import NO_CHECKPOINTS, Checkpoints
from thetakit.core.errors import warn
from thetakit.core.progress import progress
from thetakit.neural._device import CPU
from thetakit.neural._training.diagnostics import Pace, check_progress
from thetakit.neural._training.log import Log, TrainingResult
from thetakit.neural._training.optimisers import Optimiser
from thetakit.neural._training.placement import align_buffers, on_device, shared_among_ranks
from thetakit.neural._training.saving import Checkpointer
from thetakit.neural._training.schedule import StepBudget, rate

# Under torchrun without a deadline, the ranks agree on whether to save only this often.
_STEPS_BETWEEN_SYNCS = 16


@dataclass(frozen=True)
class Training:
    """What differs from one model to another."""

    name: str
    network: nn.Module
    optimisers: Sequence[Optimiser]
    # An epoch's batches, as sample numbers. It depends on nothing but the epoch, which counts from 0,
    # and every epoch has as many.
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
    device: torch.device = CPU
    # Whether a GPU may compute in bfloat16.
    mixed_precision: bool = False
    checkpoints: Checkpoints = NO_CHECKPOINTS


def train(training: Training, length: StepBudget) -> TrainingResult:
    """Train, and leave the network on the CPU, in evaluation mode, with the weights of its best epoch."""
    network = training.network.train()
    log = Log(network, len(training.batches(0)))
    with on_device(network, training.device, training.optimisers, training.mixed_precision), ranks.exchanging():
        _take_steps(training, length, log)
        align_buffers(network)
        network.zero_grad()
        network.eval()
        outcome = log.finish(length.steps, training.warmup)
    if training.untrained_loss is not None:
        check_progress(log.losses, training.untrained_loss)
    return outcome


def _take_steps(training: Training, length: StepBudget, log: Log) -> None:
    network, seed = training.network, torch.initial_seed()
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [(group, group["lr"]) for optimiser in training.optimisers for group in optimiser.param_groups]
    # Validation takes at most a tenth of the time.
    steps_a_check = log.steps_an_epoch * max(1, math.ceil(10 * training.validation_steps / log.steps_an_epoch))
    pace = Pace(training.name, length.steps)
    checkpoints = Checkpointer(training.checkpoints, network, training.optimisers, log, length)
    loss_of, first = shared_among_ranks(network, training.loss), 0
    if checkpoints.found():
        # A model may take note of its very first loss.
        _seed_step(seed, 0, training.device)
        with torch.no_grad():
            loss_of(training.batches(0)[0], 0)
        first = checkpoints.load()
    with progress(f"Training {training.name}", 1) as advance:
        advance(first / length.steps)
        for step, (epoch, rows) in enumerate(_batches(training, *divmod(first, log.steps_an_epoch)), first):
            for group, full_rate in groups:
                group["lr"] = full_rate * rate(step, length.steps, training.warmup)
            _seed_step(seed, step, training.device)
            loss = loss_of(rows, epoch)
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
                pace.advance(taken - first)
            late, saving = _read_clock(length, checkpoints, taken)
            finished = taken >= length.steps or late
            if training.validate is not None and (finished or taken % steps_a_check == 0):
                align_buffers(network.eval())
                with torch.no_grad():
                    log.check(ranks.broadcast(training.validate()))
                network.train()
            advance(taken / length.steps - shown, log.note)
            if finished or (training.patience is not None and log.checks_since_best >= training.patience):
                break
            if saving:
                checkpoints.save()
    if late and taken < length.steps:
        message = f"The time budget ran out at step {taken:,} of {length.steps:,}, before the rate had fallen to zero."
        warn("time-budget", f"{message} Give more time, or run nothing else meanwhile.")


def _read_clock(length: StepBudget, checkpoints: Checkpointer, taken: int) -> tuple[bool, bool]:
    """Whether time has run out, and whether to save. Rank 0 decides, and is asked as seldom as will do."""
    if ranks.size() > 1 and length.deadline is None and taken % _STEPS_BETWEEN_SYNCS:
        return False, False
    length.steps, late, saving = ranks.first_numbers(length.steps, length.overrun(), checkpoints.due())
    return bool(late), bool(saving)


def _seed_step(seed: int, step: int, device: torch.device) -> None:
    """Dropout and noise then depend on the step and the rank, not on where the job was started."""
    step_seed = (seed * 1_000_003 + step * ranks.size() + ranks.rank()) % 2**32
    torch.default_generator.manual_seed(step_seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(step_seed)
    elif device.type == "mps":
        torch.mps.manual_seed(step_seed)


def _batches(training: Training, first_epoch: int, skipped: int) -> Iterator[tuple[int, np.ndarray]]:
    batches = ((epoch, rows) for epoch in count(first_epoch) for rows in training.batches(epoch))
    return islice(batches, skipped, None)
