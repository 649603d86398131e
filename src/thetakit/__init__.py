"""From your files to a trained parametric model and an evaluation you can trust.

The public names are those in `__all__` here and in the packages linear, factor, neural, augment, metrics and style.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from thetakit._version import __version__
from thetakit.core.errors import InputError, ThetakitWarning

if TYPE_CHECKING:
    from thetakit.api.audit import audit
    from thetakit.api.augment import contact_sheet
    from thetakit.api.cache import cache
    from thetakit.api.compare import compare
    from thetakit.api.demo import demo
    from thetakit.api.models import describe_model
    from thetakit.api.run import Run, load
    from thetakit.api.score import score
    from thetakit.api.stylize import stylize
    from thetakit.api.training import train_forecast, train_images, train_ratings, train_sequences, train_table
    from thetakit.labelling.launch import label

# ONNX Runtime uploads events under a lasting device id, and Hugging Face's client reports on its downloads and on what
# runs it. Each reads its switch when it is imported, and every path to them leads through here first.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

# Imported on first use, so that the command line starts at once.
_API_MODULES = {
    "Run": "api.run",
    "cache": "api.cache",
    "audit": "api.audit",
    "compare": "api.compare",
    "contact_sheet": "api.augment",
    "demo": "api.demo",
    "describe_model": "api.models",
    "label": "labelling.launch",
    "load": "api.run",
    "score": "api.score",
    "stylize": "api.stylize",
    "train_forecast": "api.training",
    "train_images": "api.training",
    "train_ratings": "api.training",
    "train_sequences": "api.training",
    "train_table": "api.training",
}

__all__ = [
    "InputError",
    "Run",
    "ThetakitWarning",
    "__version__",
    "audit",
    "cache",
    "compare",
    "contact_sheet",
    "demo",
    "describe_model",
    "label",
    "load",
    "score",
    "stylize",
    "train_forecast",
    "train_images",
    "train_ratings",
    "train_sequences",
    "train_table",
]


def __getattr__(name: str) -> Any:
    if name not in _API_MODULES:
        raise AttributeError(f"module 'thetakit' has no attribute {name!r}")
    return getattr(import_module(f"thetakit.{_API_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
