"""What format 3 changed in a run on images."""

from thetakit.runs.format2.parts import Parts


def upgrade(run: Parts) -> None:
    """Changes `run` in place."""
    _without_tone_curves([run.record, run.state])


def _without_tone_curves(tree: object) -> None:
    """The model learnt from grey levels as they are stored. Its `Decoding` is saved in the record and in the state."""
    if isinstance(tree, dict):
        if isinstance(tree.get("colour_profiles"), bool):
            tree["tone_curves"] = False
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else ():
        _without_tone_curves(branch)
