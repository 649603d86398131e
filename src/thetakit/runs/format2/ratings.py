"""What format 3 changed in a run on ratings."""

from thetakit.runs.format2.parts import Parts


def upgrade(run: Parts) -> None:
    """Changes `run` in place."""
    # The coverage of prediction intervals is now among the scores.
    run.artefacts.pop("intervals", None)
