"""Adam with decoupled weight decay (Loshchilov and Hutter), and a running average of its iterates."""

import numpy as np

_MOMENTUM, _SQUARE_MOMENTUM = 0.9, 0.99
_WARM_UP_STEPS = 30
# Step t weighs about t⁸ in the average, so that it follows the latest tenth of the iterates.
_AVERAGING_POWER = 8
# Added to every gradient, so that the moments of an idle parameter never become subnormal numbers, which are slow.
_TINY = 1e-15


class AveragedAdam:
    """Averaging does the work of a falling learning rate, but leaves a good model after any step."""

    def __init__(self, parameters: np.ndarray, learning_rate: float, decay: float) -> None:
        """`parameters` are updated in place, and each step takes the share `decay` off them."""
        self.parameters, self.average, self.steps = parameters, parameters.copy(), 0
        self._learning_rate, self._decay = learning_rate, decay
        self._mean, self._square, self._work = np.zeros((3, *parameters.shape), parameters.dtype)

    def step(self, gradient: np.ndarray) -> None:
        self.steps += 1
        # Both moments are kept as sums, without their factor 1 − momentum.
        work = np.add(gradient, _TINY, out=self._work)
        self._mean *= _MOMENTUM
        self._mean += work
        self._square *= _SQUARE_MOMENTUM
        self._square += np.square(work, out=work)
        mean_factor, square_factor = ((1 - each) / (1 - each**self.steps) for each in (_MOMENTUM, _SQUARE_MOMENTUM))
        rate = self._learning_rate * min(1, self.steps / _WARM_UP_STEPS) * mean_factor / square_factor**0.5

        np.sqrt(self._square, out=work)
        work += 1e-8
        np.divide(self._mean, work, out=work)
        work *= rate
        self.parameters *= 1 - self._decay
        self.parameters -= work

        np.subtract(self.parameters, self.average, out=work)
        work *= (1 + _AVERAGING_POWER) / (self.steps + _AVERAGING_POWER)
        self.average += work
