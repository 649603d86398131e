"""Neural networks: estimators, and the torch modules that they are made of."""

from importlib import import_module
from typing import TYPE_CHECKING

from thetakit.core.extras import importing

if TYPE_CHECKING:
    from thetakit.neural._embedder import ImageEmbedder
    from thetakit.neural._image_classifier import ImageClassifier
    from thetakit.neural._image_regressor import ImageRegressor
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
    from thetakit.neural._nets.classic import VGG16, AlexNet, LeNet5
    from thetakit.neural._recurrent.cells import GRU
    from thetakit.neural._recurrent.classifier import SequenceClassifier
    from thetakit.neural._recurrent.forecaster import Forecaster

# Imported on first use: torch takes seconds to load, and the default photo model does without it.
_MODULES = {
    "AlexNet": "_nets.classic",
    "AveragePool": "_layers",
    "CircularPad": "_layers",
    "Convolution": "_layers",
    "CrossCorrelation": "_layers",
    "Forecaster": "_recurrent.forecaster",
    "FullPad": "_layers",
    "GRU": "_recurrent.cells",
    "GlobalAveragePool": "_layers",
    "GlobalMaxPool": "_layers",
    "ImageClassifier": "_image_classifier",
    "ImageEmbedder": "_embedder",
    "ImageRegressor": "_image_regressor",
    "LeNet5": "_nets.classic",
    "LpPool": "_layers",
    "MLPClassifier": "_mlp.estimators",
    "MLPRegressor": "_mlp.estimators",
    "MaxPool": "_layers",
    "ReflectPad": "_layers",
    "ReplicatePad": "_layers",
    "SamePad": "_layers",
    "SequenceClassifier": "_recurrent.classifier",
    "StochasticPool": "_layers",
    "VGG16": "_nets.classic",
    "ValidPad": "_layers",
    "ZeroPad": "_layers",
}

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
    "ImageEmbedder",
    "ImageRegressor",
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


def __getattr__(name: str) -> type:
    if name not in _MODULES:
        raise AttributeError(f"module 'thetakit.neural' has no attribute {name!r}")
    with importing(name):
        return getattr(import_module(f"thetakit.neural.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
