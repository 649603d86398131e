"""Linear classifiers, generalised linear and additive models, and their kin for text and for interactions."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thetakit.linear._gam import GAMClassifier, GAMRegressor
    from thetakit.linear._glm import GLM
    from thetakit.linear._gradient_check import gradient_check
    from thetakit.linear._hinge import HingeClassifier
    from thetakit.linear._hinge_loss import hinge_gradient, hinge_loss
    from thetakit.linear._logistic import LogisticRegression
    from thetakit.linear._network import NetworkClassifier, NetworkRegressor
    from thetakit.linear._ngram_model import NgramClassifier, NgramRegressor
    from thetakit.linear._perceptron import Perceptron
    from thetakit.linear._rocket import RocketClassifier
    from thetakit.linear.families import Bernoulli, Family, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie

# Imported on first use, so that predicting loads only the run's own model.
_MODULES = {
    "GLM": "_glm",
    "Bernoulli": "families",
    "Family": "families",
    "GAMClassifier": "_gam",
    "GAMRegressor": "_gam",
    "Gamma": "families",
    "Gaussian": "families",
    "HingeClassifier": "_hinge",
    "LogisticRegression": "_logistic",
    "NegativeBinomial": "families",
    "NetworkClassifier": "_network",
    "NetworkRegressor": "_network",
    "NgramClassifier": "_ngram_model",
    "NgramRegressor": "_ngram_model",
    "Perceptron": "_perceptron",
    "Poisson": "families",
    "RocketClassifier": "_rocket",
    "Tweedie": "families",
    "gradient_check": "_gradient_check",
    "hinge_gradient": "_hinge_loss",
    "hinge_loss": "_hinge_loss",
}

__all__ = [
    "GLM",
    "Bernoulli",
    "Family",
    "GAMClassifier",
    "GAMRegressor",
    "Gamma",
    "Gaussian",
    "HingeClassifier",
    "LogisticRegression",
    "NegativeBinomial",
    "NetworkClassifier",
    "NetworkRegressor",
    "NgramClassifier",
    "NgramRegressor",
    "Perceptron",
    "Poisson",
    "RocketClassifier",
    "Tweedie",
    "gradient_check",
    "hinge_gradient",
    "hinge_loss",
]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'thetakit.linear' has no attribute {name!r}")
    return getattr(import_module(f"thetakit.linear.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
