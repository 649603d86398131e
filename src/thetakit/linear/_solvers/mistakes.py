"""The perceptron's rule."""

import numpy as np

from thetakit.core.jit import kernel


@kernel(fastmath=True)
def correct_mistakes(rows: np.ndarray, codes: np.ndarray, theta: np.ndarray, lagged: np.ndarray, step: int) -> int:
    """Add each misjudged row to its class's weights and take it from the rival's. Returns the number of mistakes.

    The mean of θ over all steps is θ − lagged / steps.
    """
    mistakes = 0
    for at in range(len(rows)):
        row, truth = rows[at], codes[at]
        scores = theta @ row
        own, scores[truth] = scores[truth], -np.inf
        rival = scores.argmax()
        if scores[rival] >= own:
            mistakes += 1
            theta[truth] += row
            theta[rival] -= row
            change = (step + at) * row
            lagged[truth] += change
            lagged[rival] -= change
    return mistakes
