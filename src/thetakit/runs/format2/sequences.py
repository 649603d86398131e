"""What format 3 changed in a run on sequences."""

from thetakit.runs.format2.parts import Parts


def upgrade(run: Parts) -> None:
    """Changes `run` in place."""
