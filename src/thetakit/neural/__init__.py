"""Neural networks: estimators, and the torch modules that they are made of."""

from thetakit.neural._image_classifier import ImageClassifier
from thetakit.neural._layers import (
    AveragePool,
    CircularPad,
    Convolution,
    CrossCorrelation,
    FullPad,
    GlobalAveragePool,
    GlobalMaxPool,
    LpPool,
    MaxPool,
    ReflectPad,
    ReplicatePad,
    SamePad,
    StochasticPool,
    ValidPad,
    ZeroPad,
)
from thetakit.neural._mlp.estimators import MLPClassifier, MLPRegressor
from thetakit.neural._nets.alexnet import AlexNet
from thetakit.neural._nets.lenet import LeNet5
from thetakit.neural._nets.vgg import VGG16
from thetakit.neural._recurrent.cells import GRU
from thetakit.neural._recurrent.classifier import SequenceClassifier
from thetakit.neural._recurrent.forecaster import Forecaster

__all__ = [
    "GRU",
    "VGG16",
    "AlexNet",
    "AveragePool",
    "CircularPad",
    "Convolution",
    "CrossCorrelation",
    "Forecaster",
    "FullPad",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "ImageClassifier",
    "LeNet5",
    "LpPool",
    "MLPClassifier",
    "MLPRegressor",
    "MaxPool",
    "ReflectPad",
    "ReplicatePad",
    "SamePad",
    "SequenceClassifier",
    "StochasticPool",
    "ValidPad",
    "ZeroPad",
]
