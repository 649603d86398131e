"""The multinomial loss, with the methods of a family that fitting needs. Scores are classes × rows."""

import numpy as np

from thetakit.linear._distributions import Triple


class Softmax:
    """Targets are class numbers."""

    name, has_dispersion, ratio = "softmax", False, "odds ratio"

    def __init__(self, classes: int) -> None:
        self.classes = classes

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> Triple:
        """Each row's loss, its gradient by the scores, and the probabilities, from which the Hessian follows."""
        truth = y, np.arange(len(y))
        shifted = scores - scores.max(axis=0)
        probabilities = np.exp(shifted)
        total = probabilities.sum(axis=0)
        probabilities /= total
        slopes = probabilities.copy()
        slopes[truth] -= 1
        return np.log(total) - shifted[truth], slopes, probabilities

    def deviance(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return 2 * self.derivatives(y, scores)[0]

    def _harm(self, y: np.ndarray, change: np.ndarray) -> np.ndarray:
        """How much another class gains on the true one."""
        return change.max(axis=0) - change[y, np.arange(len(y))]
