"""From your files to a trained parametric model and an evaluation you can trust.

The public names are those in `__all__` here and in the packages linear, factor, neural, augment, metrics and style.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from thetakit._version import __version__
from thetakit.core.errors import InputError, ThetakitWarning

if TYPE_CHECKING:
    from thetakit.workflow.augment import contact_sheet
    from thetakit.workflow.compare import compare
    from thetakit.workflow.demo import demo
    from thetakit.workflow.forecast import train_forecast
    from thetakit.workflow.images import train_images
    from thetakit.workflow.models import describe_model
    from thetakit.workflow.ratings import train_ratings
    from thetakit.workflow.run import Run, load
    from thetakit.workflow.score import score
    from thetakit.workflow.sequences import train_sequences
    from thetakit.workflow.stylize import stylize
    from thetakit.workflow.table import train_table

# Imported on first use, so that the command line starts at once.
_WORKFLOW_MODULES = {
    "Run": "run",
    "compare": "compare",
    "contact_sheet": "augment",
    "demo": "demo",
    "describe_model": "models",
    "load": "run",
    "score": "score",
    "stylize": "stylize",
    "train_forecast": "forecast",
    "train_images": "images",
    "train_ratings": "ratings",
    "train_sequences": "sequences",
    "train_table": "table",
}

__all__ = [
    "InputError",
    "Run",
    "ThetakitWarning",
    "__version__",
    "compare",
    "contact_sheet",
    "demo",
    "describe_model",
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
    if name not in _WORKFLOW_MODULES:
        raise AttributeError(f"module 'thetakit' has no attribute {name!r}")
    return getattr(import_module(f"thetakit.workflow.{_WORKFLOW_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
