"""The last steps of linear models."""

from typing import Any

import numpy as np

from thetakit.export.graph import Graph, sigmoid
from thetakit.linear import LogisticRegression, Perceptron


def class_logits(graph: Graph, scores: str, estimator: Any) -> str:
    """From N × outputs scores to what `predict_proba` takes the softmax of."""
    if len(estimator.weights_) == 1:
        scores = graph("Mul", scores, np.array([-1.0 if isinstance(estimator, Perceptron) else 0.0, 1.0]))
    if isinstance(estimator, LogisticRegression):
        return scores
    return graph("Div", graph("Sub", scores, float(getattr(estimator, "cut_", 0))), float(estimator.temperature_))


def mean_of_family(graph: Graph, scores: str, family: str) -> str:
    if family == "bernoulli":
        return sigmoid(graph, scores)
    return scores if family == "gaussian" else graph("Exp", scores)
