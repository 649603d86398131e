"""Linear classifiers and generalised linear and additive models."""

from thetakit.linear._gam import GAMClassifier, GAMRegressor
from thetakit.linear._glm import GLM
from thetakit.linear._gradient_check import gradient_check
from thetakit.linear._hinge import HingeClassifier
from thetakit.linear._hinge_loss import hinge_gradient, hinge_loss
from thetakit.linear._logistic import LogisticRegression
from thetakit.linear._perceptron import Perceptron
from thetakit.linear.families import Bernoulli, Family, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie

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
    "Perceptron",
    "Poisson",
    "Tweedie",
    "gradient_check",
    "hinge_gradient",
    "hinge_loss",
]
