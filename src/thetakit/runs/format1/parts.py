"""What a format-1 run holds, and what its kind makes of it."""

from dataclasses import dataclass, field

from thetakit.core.state import Tree


@dataclass(frozen=True, eq=False)
class OldRun:
    # run.json, model.safetensors and evidence.safetensors.
    record: Tree
    state: Tree
    evidence: Tree


@dataclass(frozen=True, eq=False)
class KindParts:
    """Trees in the current format: dicts with the fields of the dataclasses that they become."""

    details: Tree
    artefacts: Tree
    # The estimator's.
    state: Tree
    settings: Tree
    # Fields of the test set's HeldOut, and of the RunRecord, that replace or add to the usual ones.
    test: Tree = field(default_factory=dict)
    record: Tree = field(default_factory=dict)
