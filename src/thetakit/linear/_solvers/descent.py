"""Gradient descent over shuffled batches: full-batch, single-sample, or anything between."""

from collections.abc import Callable, Iterator

import numpy as np

# The mean gradient over some rows, at some parameters.
BatchGradient = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Step t weighs about t³ in the average, so the early iterates fade.
_AVERAGING_POWER = 3


def descend(
    gradient: BatchGradient,
    start: np.ndarray,
    *,
    samples: int,
    batch_size: int,
    step: float,
    epochs: int,
    rng: np.random.Generator,
    precondition: Callable[[np.ndarray], np.ndarray] | None = None,
    average: bool = False,
    momentum: float = 0.0,
    decay: bool = False,
) -> Iterator[np.ndarray]:
    """Yield the parameters after each epoch of θ ← θ − step · gradient(θ, rows).

    With `average` they are a running mean of the iterates. With `decay` the step falls linearly towards zero.
    """
    parameters, velocity, mean = start.copy(), np.zeros_like(start), start.copy()
    # Batches of nearly equal size, so that a short last one cannot take a noisy full step.
    batches = -(-samples // batch_size)
    taken = 0
    for _ in range(epochs):
        for rows in np.array_split(rng.permutation(samples), batches) if batches > 1 else [np.arange(samples)]:
            direction = gradient(parameters, rows)
            if precondition is not None:
                direction = precondition(direction)
            if momentum:
                velocity *= momentum
                velocity += direction
                direction = velocity
            parameters -= step * (1 - decay * taken / (epochs * batches)) * direction
            taken += 1
            if average:
                mean += (1 + _AVERAGING_POWER) / (taken + _AVERAGING_POWER) * (parameters - mean)
        yield (mean if average else parameters).copy()
