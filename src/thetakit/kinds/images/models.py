"""The models for pictures, and how the rest of the kind looks into a fitted one."""

from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from thetakit.core.state import Estimator
from thetakit.evaluation.models import Abilities, Model, ModelSpec, Task, lazily
from thetakit.kinds.images.record import ImageDetails
from thetakit.vision.settings import CLASSIFIER_SETTINGS

if TYPE_CHECKING:
    from thetakit.kinds.images.review.inspected import Inspected
    from thetakit.neural import ImageClassifier
    from thetakit.vision.model import PretrainedModel

PRETRAINED = "pretrained"
# The side to which photos are reduced for each network that learns from scratch, and for any other model.
NETWORK_SIDES = {"fastnet": 64, "mlp": 32, "lenet5": 32, "alexnet": 64, "vgg16": 64}
USUAL_SIDE = 32

_CLASSIFIER = lazily("thetakit.neural:ImageClassifier")
_CLASS_TASKS: tuple[Task, ...] = ("classification", "multilabel")
_OF_ALL = ("time_budget", "class_weight", "device", "random_state")
_OF_TRAINING = (*_OF_ALL, "steps", "epochs", "batch_size", "learning_rate", "loss", "augment", "patience")
_OF_LAYERS = (*_OF_TRAINING, "optimiser", "weight_decay", "activation", "dropout")
_OF_CLASSICS = (*_OF_LAYERS, "padding", "pooling", "batch_norm", "width", "flip_filters")
# The pipeline sets rows aside and calibrates.
_IN_A_PIPELINE = {"validation_fraction": 0, "calibrate": False}


def _network(name: str, summary: str, settings: tuple[str, ...]) -> ModelSpec:
    abilities = Abilities(weights=True, validation=True, budget=True, device=True, ranks="shared", checkpoints=True)
    constructors = dict.fromkeys(_CLASS_TASKS, _CLASSIFIER)
    return ModelSpec(name, summary, constructors, abilities, {"model": name, **_IN_A_PIPELINE}, settings)


def _regressor(model: str, calibrate: bool, **settings: object) -> Estimator:
    """`model` and `calibrate` are the classifier's, which has the same spec."""
    return lazily("thetakit.neural:ImageRegressor")(**settings)


def _exact_near_threshold(model: Model, pictures: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    estimator, backbone = cast("ImageClassifier", model.estimator), backbone_of(model)
    assert backbone is not None
    margin = backbone.safe_lead / estimator.temperature_
    close = model.decision.close_calls(probabilities, estimator.classes_, model.task == "multilabel", margin)
    if close.any():
        exact = cast("ImageClassifier", in_full_precision(model).estimator)
        probabilities[close] = exact.predict_proba(pictures[close])
    return probabilities


_SPECS = (
    ModelSpec(
        PRETRAINED,
        "Frozen pretrained backbone with two small heads. Best for photos.",
        {**dict.fromkeys(_CLASS_TASKS, _CLASSIFIER), "regression": _regressor},
        Abilities(
            weights=True,
            folds=5,
            out_of_fold=True,
            budget=True,
            device=True,
            ranks="shared",
            averaging=True,
            checkpoints=True,
        ),
        {"model": PRETRAINED, **_IN_A_PIPELINE},
        (*_OF_ALL, *CLASSIFIER_SETTINGS),
        predictor="thetakit.vision.model:restored_predictor",
        near_threshold=_exact_near_threshold,
    ),
    _network("fastnet", "Small CNN trained from scratch, sized to the time budget.", (*_OF_TRAINING, "size")),
    ModelSpec(
        "hinge",
        "Linear classifier with the multi-class hinge loss. Fits in seconds.",
        dict.fromkeys(_CLASS_TASKS, lazily("thetakit.linear:HingeClassifier")),
        Abilities(weights=True, validation=True, budget=True, averaging=True),
        _IN_A_PIPELINE,
    ),
    ModelSpec(
        "logistic",
        "Logistic regression, or softmax regression for more than two classes.",
        {"classification": lazily("thetakit.linear:LogisticRegression")},
        Abilities(weights=True, folds=3, averaging=True, ranks="streamed"),
    ),
    ModelSpec(
        "perceptron",
        "The mistake-driven linear classifier, averaged.",
        {"classification": lazily("thetakit.linear:Perceptron")},
        Abilities(weights=True),
        {"calibrate": False},
    ),
    _network("mlp", "Multi-layer perceptron on the pixels.", (*_OF_LAYERS, "hidden")),
    _network("lenet5", "LeNet-5, the classic small CNN.", _OF_CLASSICS),
    _network("alexnet", "AlexNet, narrowed for small images.", _OF_CLASSICS),
    _network("vgg16", "VGG-16, narrowed for small images.", _OF_CLASSICS),
)
MODELS: dict[str, ModelSpec] = {spec.name: spec for spec in _SPECS}


def backbone_of(model: Model) -> "PretrainedModel | None":
    return cast("ImageClassifier", model.estimator).pretrained_ if model.spec.name == PRETRAINED else None


def in_full_precision(model: Model) -> Model:
    """With a backbone that computes in float32 throughout, as an exported file does."""
    if (backbone := backbone_of(model)) is None:
        return model
    estimator = cast("ImageClassifier", copy(model.estimator))
    # What predicts from a saved run is frozen.
    object.__setattr__(estimator, "pretrained_", replace(backbone, exact=True))
    return replace(model, estimator=estimator)


def inspected(model: Model, details: ImageDetails) -> "Inspected":
    from thetakit.kinds.images.review.inspected import Inspected

    network = cast("ImageClassifier", model.estimator).network_ if model.spec.name in NETWORK_SIDES else None
    return Inspected(model, details.shape, details.label_names, backbone_of(model), network)
