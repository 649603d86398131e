"""Runs of format 2 in the current format. Nothing outside this package knows how the two differ."""

from collections.abc import Callable

from thetakit.core.state import Tree
from thetakit.runs.format2 import forecast, images, ratings, table
from thetakit.runs.format2.parts import Parts

_UPGRADES: dict[str, Callable[[Parts], None]] = {
    "images": images.upgrade,
    "table": table.upgrade,
    "ratings": ratings.upgrade,
    "forecast": forecast.upgrade,
}


def upgraded(record: Tree, state: Tree, samples: Tree, artefacts: Tree) -> tuple[Tree, Tree, Tree, Tree]:
    run = Parts(record, state, samples, artefacts)
    if samples.get("training_groups") is not None:
        record["grouping"] = _grouping(record["details"])
    if upgrade := _UPGRADES.get(record["kind"]):
        upgrade(run)
    return run.record, run.state, run.samples, run.artefacts


def _grouping(details: Tree) -> Tree:
    """Format 2 saved --group among each kind's details, and hashed every group's name without its letter case."""
    column = details["reading"]["group"] if "reading" in details else details["schema"]["roles"].get("group")
    return {"by": "subfolders"} if column is None else {"by": "column", "columns": [column], "given": True}
