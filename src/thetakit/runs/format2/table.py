"""What format 3 changed in a run on a table."""

from thetakit.runs.format2.parts import Parts


def upgrade(run: Parts) -> None:
    """Changes `run` in place."""
    run.record["latest"] = run.record["details"].pop("latest", None)
    if run.record["model"] == "gam":
        # Correlated columns were not looked for.
        run.state |= {"correlated_": [], "joint_effects_": []}
        for effect in run.state["effects_"]:
            effect["part_of"] = ""
