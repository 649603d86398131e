"""The trees that a run folder holds, as a migration sees them."""

from dataclasses import dataclass

from thetakit.core.state import Tree


@dataclass
class Parts:
    record: Tree
    state: Tree
    samples: Tree
    artefacts: Tree
