"""Neural networks: estimators, and the torch modules that they are made of."""

from thetakit.neural._image_classifier import ImageClassifier

__all__ = ["ImageClassifier"]
