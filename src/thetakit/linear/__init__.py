"""Linear classifiers and generalised linear models."""

from thetakit.linear._families import Bernoulli, Family, Gamma, Gaussian, Poisson, Tweedie
from thetakit.linear._glm import GLM
from thetakit.linear._logistic import LogisticRegression

__all__ = ["GLM", "Bernoulli", "Family", "Gamma", "Gaussian", "LogisticRegression", "Poisson", "Tweedie"]
