"""What format 3 changed in a run on forecast."""

import numpy as np

from thetakit.core.state import Tree
from thetakit.runs.format2.parts import Parts

_ENSEMBLE_SETTINGS = ("horizon", "series", "known", "window", "season", "coverage", "point")


def upgrade(run: Parts) -> None:
    """Changes `run` in place."""
    _upgrade_model(run.state)
    run.record["settings"]["point"] = "median"
    columns = run.record["details"]["columns"]
    # No job stopped to ask about absent steps or about codes such as -99, so predicting does not either.
    columns |= {"gaps": columns.get("gaps") or "repeat", "missing": ["none"]}
    run.record["details"]["uses_covariates"] = "network" in run.state["weights"]
    if "network" not in run.state["weights"]:
        _drop_network(run)


def _upgrade_model(state: Tree) -> None:
    """It forecast medians above a floor, with straight lines for known inputs and no covariates in its regression."""
    members = state["members"]
    setup = members["setup"] = members.pop("layout") | {"point": "median", "floor_share": 0.1}
    calendar = setup["calendar"]
    calendar |= {"local": False, "schedule": None}
    if calendar["unit"] == "month end":
        calendar |= {"unit": "schedule", "schedule": {"period": "month", "offsets": ["ME"], "days": [0]}}
    members["local"] = members.pop("profiles")
    effects = members["local"]["effects"]
    effects["knots"] = effects["bends"] = np.zeros((*effects["centres"].shape, 0))
    if members["known"] is not None:
        knots = np.zeros((len(setup["known"]), 0))
        members["known"] |= {"knots": knots, "waves": np.zeros((0, *knots.shape)), "season": 1, "outlier_size": None}
    linear = members["linear"]
    ridge = {name: linear.pop(name) for name in ("reverts", "penalty", "robust") if name in linear}
    linear |= {"ridges": [{"lags": len(linear["weights"]), **ridge}], "shares": [1.0]}
    linear["covariate_weights"] = np.zeros((0, setup["horizon"]))
    state["intervals"] = state.pop("bands")
    state["shift"] = np.zeros(setup["horizon"])


def _drop_network(run: Parts) -> None:
    """A network without a weight adds nothing to a forecast, so the run need not load torch for it."""
    record = run.record
    run.state["names"] = [name for name in run.state["names"] if name != "network"]
    record["model"] = "ensemble"
    record["settings"] = {name: value for name, value in record["settings"].items() if name in _ENSEMBLE_SETTINGS}
    record["settings"]["members"] = run.state["names"]
    run.artefacts["gradients"] = {}
