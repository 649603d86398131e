"""Runs of format 2 in the current format. Nothing outside this package knows how the two differ."""

from collections.abc import Callable

from thetakit.core.state import Tree
from thetakit.runs.format2 import forecast, images, ratings, sequences, table
from thetakit.runs.format2.parts import Parts

_UPGRADES: dict[str, Callable[[Parts], None]] = {
    "images": images.upgrade,
    "table": table.upgrade,
    "ratings": ratings.upgrade,
    "sequences": sequences.upgrade,
    "forecast": forecast.upgrade,
}


def upgraded(record: Tree, state: Tree, samples: Tree, artefacts: Tree) -> tuple[Tree, Tree, Tree, Tree]:
    run = Parts(record, state, samples, artefacts)
    if upgrade := _UPGRADES.get(record["kind"]):
        upgrade(run)
    return run.record, run.state, run.samples, run.artefacts
