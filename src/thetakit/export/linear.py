"""The last steps of linear models."""

import numpy as np

from thetakit.export.graph import DOUBLE, FLOAT, Graph, sigmoid
from thetakit.linear import HingeClassifier, LogisticRegression, Perceptron


def class_logits(graph: Graph, scores: str, estimator: HingeClassifier | LogisticRegression | Perceptron) -> str:
    """From N × outputs scores to what `predict_proba` takes the softmax of."""
    if len(estimator.weights_) == 1:
        scores = graph("Mul", scores, np.array([-1.0 if isinstance(estimator, Perceptron) else 0.0, 1.0]))
    if isinstance(estimator, LogisticRegression):
        return scores
    if isinstance(estimator, HingeClassifier):
        scores = graph("Sub", scores, float(estimator.cut_))
    return graph("Div", scores, float(estimator.temperature_))


def as_logits(graph: Graph, scores: str, classes: int) -> str:
    """Two classes have one score, which is the log odds of the second."""
    return graph("Mul", scores, np.array([0.0, 1.0])) if classes == 2 else scores


def inverse_link(graph: Graph, scores: str, link: str) -> str:
    match link:
        case "identity":
            return scores
        case "logit":
            return sigmoid(graph, scores)
        case "sqrt":
            return graph("Mul", scores, scores)
        case "inverse":
            return graph("Reciprocal", scores)
        case "cloglog":
            return graph("Sub", 1.0, graph("Exp", graph("Neg", graph("Exp", scores))))
        case "probit":
            # ONNX Runtime has the error function in float32 only.
            erf = graph("Erf", graph("Cast", graph("Mul", scores, 0.5**0.5), to=FLOAT))
            return graph("Mul", graph("Add", graph("Cast", erf, to=DOUBLE), 1.0), 0.5)
        case _:
            return graph("Exp", scores)
