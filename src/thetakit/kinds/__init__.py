"""Internal: one folder for each kind of data. No kind imports another."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from thetakit.core.errors import unknown_name

if TYPE_CHECKING:
    from thetakit.pipeline.kind import Kind

# A kind is imported when it is first used, so that a job on a table loads nothing for pictures.
KINDS: dict[str, Callable[[], "Kind[Any, Any, Any]"]] = {
    "images": lambda: resolve_name("thetakit.kinds.images.kind:ImageKind")(),
    "table": lambda: resolve_name("thetakit.kinds.table.kind:TableKind")(),
    "ratings": lambda: resolve_name("thetakit.kinds.ratings.kind:RatingsKind")(),
    "sequences": lambda: resolve_name("thetakit.kinds.sequences.kind:SequenceKind")(),
    "forecast": lambda: resolve_name("thetakit.kinds.forecast.kind:ForecastKind")(),
}


def kind_named(name: str) -> "Kind[Any, Any, Any]":
    if name not in KINDS:
        raise unknown_name("kind of data called", name, KINDS)
    return KINDS[name]()
