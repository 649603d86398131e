"""Every model by name, as plain data. Nothing heavy is imported until one is built."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from thetakit.core.errors import InputError, listing, unknown_name


@dataclass(frozen=True)
class Model:
    name: str
    kinds: tuple[str, ...]
    summary: str
    # "package.Class" under thetakit, for each task that the model can do.
    estimators: Mapping[str, str]
    # Constructor arguments that the name stands for.
    fixed: Mapping[str, Any] = field(default_factory=dict)


def _recurrent(name: str, summary: str) -> Model:
    estimators = {"classification": "neural.SequenceClassifier", "regression": "neural.Forecaster"}
    return Model(name, ("sequences", "forecast"), summary, estimators, {"model": name})


def _network(name: str, summary: str, *tasks: str) -> Model:
    estimators = dict.fromkeys(("classification", *tasks), "neural.ImageClassifier")
    return Model(name, ("images",), summary, estimators, {"model": name})


MODELS = (
    Model(
        "hinge",
        ("images", "table"),
        "Linear classifier with the multi-class hinge loss. Fits in seconds.",
        dict.fromkeys(("classification", "multilabel"), "linear.HingeClassifier"),
    ),
    Model(
        "logistic",
        ("images", "table"),
        "Logistic regression, or softmax regression for more than two classes.",
        {"classification": "linear.LogisticRegression"},
    ),
    Model(
        "perceptron",
        ("images", "table"),
        "The mistake-driven linear classifier, averaged.",
        {"classification": "linear.Perceptron"},
    ),
    Model("linear", ("table",), "Least squares.", {"regression": "linear.GLM"}, {"family": "gaussian"}),
    Model(
        "poisson", ("table",), "Poisson regression, for counts.", {"regression": "linear.GLM"}, {"family": "poisson"}
    ),
    Model(
        "glm",
        ("table",),
        "Any family, with --set family=gaussian, binomial, poisson, gamma or tweedie.",
        {"regression": "linear.GLM"},
    ),
    _network("fastnet", "Small CNN trained from scratch, sized to the time budget.", "multilabel"),
    _network("pretrained", "Frozen pretrained backbone with a linear head. Best for photos.", "multilabel"),
    _network("mlp", "Multi-layer perceptron on the pixels.", "multilabel"),
    Model(
        "mlp",
        ("table",),
        "Multi-layer perceptron: learns curves and interactions among columns.",
        {"classification": "neural.MLPClassifier", "regression": "neural.MLPRegressor"},
    ),
    _network("lenet5", "LeNet-5, the classic small CNN.", "multilabel"),
    _network("alexnet", "AlexNet, narrowed for small images.", "multilabel"),
    _network("vgg16", "VGG-16, narrowed for small images.", "multilabel"),
    Model(
        "mf",
        ("ratings",),
        "Matrix factorisation by gradient descent. For millions of ratings.",
        {"regression": "factor.MatrixFactorization"},
    ),
    Model(
        "pmf",
        ("ratings",),
        "Probabilistic matrix factorisation. Needs no tuning and gives intervals.",
        {"regression": "factor.ProbabilisticMF"},
    ),
    Model(
        "fm",
        ("ratings",),
        "Factorisation machine on ids, with features of users and items.",
        {"regression": "factor.FMRecommender"},
    ),
    Model(
        "fm",
        ("table",),
        "Factorisation machine: learns pairs of levels, as click prediction needs.",
        {"classification": "factor.FMClassifier", "regression": "factor.FMRegressor"},
    ),
    _recurrent("gru", "Gated recurrent network, the default for sequences and series."),
    _recurrent("lstm", "Long short-term memory network."),
    _recurrent("rnn", "The plain recurrent network. It forgets quickly."),
)


def names(kind: str) -> list[str]:
    return [model.name for model in MODELS if kind in model.kinds]


def find(kind: str, name: str) -> Model:
    for model in MODELS:
        if model.name == name and kind in model.kinds:
            return model
    raise unknown_name(f"model for {kind} called", name, ["auto", *names(kind)])


def build(kind: str, name: str, task: str, settings: Mapping[str, Any] | None = None) -> Any:
    """An unfitted estimator. A run names its model only through here, so it cannot ask for any other import."""
    model = find(kind, name)
    if task not in model.estimators:
        able = [other.name for other in MODELS if kind in other.kinds and task in other.estimators]
        raise InputError(f"The model {name} cannot do {task}, which this data needs. Choose from {listing(able)}.")
    package, class_name = model.estimators[task].split(".")
    estimator = getattr(import_module(f"thetakit.{package}"), class_name)(**model.fixed)
    check_settings(estimator, model, settings or {})
    return estimator.set_params(**(settings or {}))


def check_settings(estimator: Any, model: Model, settings: Mapping[str, Any]) -> None:
    known = [name for name in estimator.get_params(deep=False) if name not in model.fixed]
    for name in settings:
        if name not in known:
            raise unknown_name(f"setting of {model.name} called", name, known)
