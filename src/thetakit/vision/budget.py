"""How long a backbone takes on this machine, and how many pixels and pictures a time budget allows."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from thetakit.core import ranks
from thetakit.core.errors import warn
from thetakit.core.progress import progress
from thetakit.core.threads import thread_count
from thetakit.io.images.lazy import pixels_of
from thetakit.io.images.picture import Shape, sample_of
from thetakit.vision.embedding import Embedding
from thetakit.vision.problem import Problem

# Past so many pictures a class, a short budget goes to pixels rather than to pictures.
_PLENTY_A_CLASS, _FEWEST_A_CLASS = 200, 10
# The rest is left for fitting the heads, and for a machine that slows down.
_SHARE_FOR_EMBEDDING = 0.8
_ROUNDS_IN_A_BUDGET = 25


@dataclass(frozen=True)
class Pace:
    """Seconds of the clock a picture, with all cores and ranks at work."""

    decoding: float
    a_pixel: float

    @classmethod
    def measured(cls, embedding: Embedding, pictures: np.ndarray) -> Self:
        """On a few of the lazy `pictures`. Every rank must call it, and gets the first rank's."""
        shape, batch = embedding.view.shape, embedding.engine.batch_size
        some = np.resize(sample_of(pictures), max(4 * thread_count(), 2 * batch))
        started = time.perf_counter()
        pixels = pixels_of(some, shape)
        decoding = time.perf_counter() - started
        embedding.of_pixels(pixels[:batch])  # Starts the engine.
        started = time.perf_counter()
        embedding.of_pixels(pixels)
        running = time.perf_counter() - started
        count = len(some) * ranks.size()
        return ranks.broadcast(cls(decoding / count, running / count / (shape.height * shape.width)))

    def seconds(self, shape: Shape, count: int = 1) -> float:
        return count * (self.decoding + self.a_pixel * shape.height * shape.width)


def affordable_shape(
    choices: Sequence[Embedding], pictures: np.ndarray, outputs: int, budget: float | None
) -> Embedding:
    """The first of `choices`, which are ever cheaper, at which enough of the lazy `pictures` fit into the budget."""
    if budget is None or len(choices) == 1 or ranks.broadcast(bool(choices[0].is_cached(sample_of(pictures)).all())):
        return choices[0]
    pace, wanted = Pace.measured(choices[-1], pictures), min(len(pictures), _PLENTY_A_CLASS * outputs)
    in_time = (each for each in choices if pace.seconds(each.view.shape, wanted) <= _SHARE_FOR_EMBEDDING * budget)
    return next(in_time, choices[-1])


def affordable_rows(
    embeddings: Sequence[Embedding],
    pictures: np.ndarray,
    order: np.ndarray,
    problem: Problem,
    budget: float,
    started: float,
) -> np.ndarray:
    """The start of the rows in `order` that could be embedded in time. Those that are cached cost none."""

    def seconds_left() -> float:
        return ranks.broadcast(started + budget - time.perf_counter())

    def are_cached(rows: np.ndarray) -> bool:
        return ranks.broadcast(all(embedding.is_cached(pictures[rows]).all() for embedding in embeddings))

    if are_cached(order):
        return order
    a_picture = sum(Pace.measured(each, pictures).seconds(each.view.shape) for each in embeddings)
    step, fewest = int(budget / _ROUNDS_IN_A_BUDGET / a_picture) + 1, _FEWEST_A_CLASS * problem.outputs
    reserve, done = (1 - _SHARE_FOR_EMBEDDING) * budget + a_picture * len(problem.validation_rows), 0
    with progress("Embedding", min(len(order), budget / a_picture)) as advance:
        while done < len(order):
            rows = order[done : done + step]
            if done >= fewest and seconds_left() < reserve and not are_cached(rows):
                break
            for embedding in embeddings:
                embedding.shared(pictures[rows], columns=np.s_[:0], quietly=True)
            done += len(rows)
            advance(len(rows))
    if (late := -seconds_left()) > 1:
        warn(
            "time-budget",
            f"Even {done:,} pictures took {late:.0f} s more than the time budget to pass through the backbone. "
            "To keep it, use --model fastnet.",
        )
    return order[:done]
