"""Format-1 forecasters: one series, a linear autoregression with the network's correction, and a symmetric band."""

import numpy as np

from thetakit.core.state import Tree
from thetakit.data.columns import UNRECORDED
from thetakit.data.series import Backtest, Panel
from thetakit.evaluation.backtest import scored_steps
from thetakit.runs.codec import to_tree
from thetakit.runs.format1.parts import KindParts, OldRun

# The last year that a two-digit one could stand for.
_LATEST_YEAR = 2068
_SMOOTHING_FORMS = 8


def upgrade(old: OldRun) -> KindParts:
    series, settings = _panel(old.evidence["series"]), old.record["settings"]
    weights = {"network" if old.state["best_epoch_"] else "linear": 1.0}
    details = {"columns": _columns(old), "horizon": settings["horizon"], "zone": series["zone"]}
    details |= {"season": old.state["season_"], "weights": weights}
    unlearnt = len(series["values"]) - old.evidence["learnt"]
    artefacts = {"series": series, "unlearnt_rows": unlearnt, "gradients": old.state["gradients_"]}
    test = _test(old.evidence["backtest"], Panel.of_tree(series)) if "backtest" in old.evidence else {}
    return KindParts(details, artefacts, _state(old, weights), settings | {"members": ["linear", "network"]}, test)


def _panel(series: Tree) -> Tree:
    rows = {name: series[name] for name in ("times", "columns", "values")}
    lone = {"lengths": np.array([len(series["values"])]), "names": None, "counted": False}
    return rows | lone | {"zone": "UTC" if series["utc"] else None}


def _columns(old: OldRun) -> Tree:
    read, time = old.record["preprocessing"], None
    if read["time"] is not None:
        time = {"name": read["time"], "finer": read["finer"], "date_format": read["date_format"]}
        time["dated"] = old.state["calendar_"]["unit"] != "number" and "month" not in read["finer"]
        time |= {"latest_year": _LATEST_YEAR, "timezone": "UTC" if old.evidence["series"]["utc"] else None}
    numbers = {name: to_tree(UNRECORDED) for name in (read["target"], *read["covariates"])}
    return {"target": read["target"], "covariates": read["covariates"], "time": time, "numbers": numbers}


def _state(old: OldRun, weights: dict[str, float]) -> Tree:
    """The old weights act on raw values, and the new ones on the distance from the mean in units of the usual swing."""
    state, windows, linear = old.state, old.state["windows_"], old.state["linear_"]
    horizon, unit = old.record["settings"]["horizon"], float(windows["scale"][0] * windows["swing"][0])
    intercept = (linear["intercept"] + windows["mean"][0] * (linear["weights"].sum(axis=0) - 1)) / unit
    layout = {
        "calendar": state["calendar_"] | {"period": 0.0, "open_times": [], "zone": None},
        "horizon": horizon,
        "season": state["season_"],
        "window": windows["size"],
        "history": windows["size"],
        "periods": windows["periods"],
        "covariates": state["covariates_"],
        "known": [],
    }
    no_forms = np.zeros((1, _SMOOTHING_FORMS))
    profiles = {
        # No least value was kept, so nothing holds the forecasts above zero.
        "identities": {
            "labels": np.array([""], object),
            "steps": np.array([windows["size"]]),
            "least": np.array([-np.inf]),
        },
        "effects": {"coefficients": np.zeros((1, 0)), "centres": np.zeros((1, 0))},
        "scales": {name: windows[name][None] for name in ("mean", "scale", "lowest", "highest", "swing")},
        "smoothing": {
            "parameters": np.zeros((1, _SMOOTHING_FORMS, 4)),
            "criteria": no_forms,
            "deviations": no_forms,
            "theta_alpha": np.ones(1),
            "theta_seasonal": np.zeros(1, bool),
        },
    }
    members = {"layout": layout, "profiles": profiles, "known": None, "error_scale": state["error_scale_"] / unit}
    members["linear"] = linear | {"intercept": intercept, "penalty": 1e-3}
    members["linear"]["phase_weights"] = np.zeros((4 * len(windows["periods"]), horizon))
    reach = np.asarray(state["band_"]) / unit
    return {
        **{name: state[name] for name in ("history_", "best_epoch_", "steps_", "gradients_")},
        "best_steps_": state["steps_"],
        "members": members,
        "network": state["network_"],
        "names": ["linear", "network"],
        "weights": weights,
        "bands": {"below": reach, "above": reach, "blend": 0.0, "relative": np.zeros(horizon)},
        "recent": _panel(state["recent_"]),
    }


def _test(old: Tree, panel: Panel) -> Tree:
    predicted, band = old["predicted"], old["band"]
    parts = old["origins"], old["rows"], old["truth"], predicted, predicted - band, predicted + band, old["baselines"]
    return to_tree(scored_steps(Backtest(panel, *parts, naive_errors=np.full(1, np.nan))))
