"""Plain gradient descent on a penalised likelihood: full-batch, single-sample or mini-batch."""

from dataclasses import dataclass

PLAIN_SOLVERS = ("gd", "sgd", "minibatch")


@dataclass(frozen=True)
class Descent:
    learning_rate: float | None
    batch_size: int | None
    seed: int


def plain_descent(*a, **k): ...
