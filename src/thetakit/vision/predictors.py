"""What predicts from the saved state of a pretrained classifier or regressor.

The estimators themselves import scikit-learn, which takes longer than all the rest of a prediction for one photo.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from thetakit.core.state import Tree
from thetakit.vision.model import PretrainedModel


@dataclass(frozen=True, eq=False)
class ClassPredictor:
    """The predicting part of `ImageClassifier("pretrained")`."""

    pretrained_: PretrainedModel
    classes_: np.ndarray
    multilabel_: bool
    temperature_: float

    def predict_proba(self, X: object) -> np.ndarray:
        return probabilities(self.pretrained_.scores(X) / self.temperature_, self.multilabel_)


@dataclass(frozen=True, eq=False)
class NumberPredictor:
    """The predicting part of `ImageRegressor`."""

    pretrained_: PretrainedModel
    range_: list[float]

    def predict(self, X: object) -> np.ndarray:
        return self.pretrained_.scores(X)[:, 0].clip(self.range_[0], self.range_[1])


def restored_predictor(state: Tree) -> ClassPredictor | NumberPredictor:
    model = PretrainedModel.from_state(state["pretrained_"])
    if model.task == "number":
        return NumberPredictor(model, state["range_"])
    return ClassPredictor(model, state["classes_"], state["multilabel_"], state["temperature_"])


def probabilities(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    return special.expit(logits) if multilabel else special.softmax(logits, axis=1)
