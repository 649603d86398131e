"""What format 3 changed in a run on forecast."""

from thetakit.runs.format2.parts import Parts

_ENSEMBLE_SETTINGS = ("horizon", "series", "known", "window", "season", "coverage")


def upgrade(run: Parts) -> None:
    """Changes `run` in place."""
    members = run.state["members"]
    members["setup"] = members.pop("layout")
    members["local"] = members.pop("profiles")
    run.state["intervals"] = run.state.pop("bands")
    if "network" not in run.state["weights"]:
        _drop_network(run)


def _drop_network(run: Parts) -> None:
    """A network without a weight adds nothing to a forecast, so the run need not load torch for it."""
    record = run.record
    run.state["names"] = [name for name in run.state["names"] if name != "network"]
    record["model"] = "ensemble"
    record["settings"] = {name: value for name, value in record["settings"].items() if name in _ENSEMBLE_SETTINGS}
    record["settings"]["members"] = run.state["names"]
    run.artefacts["gradients"] = {}
