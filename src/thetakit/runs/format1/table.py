"""Format-1 runs on table."""

from thetakit.runs.format1.parts import KindParts, OldRun


def upgrade(old: OldRun) -> KindParts:
    raise NotImplementedError
