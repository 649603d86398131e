"""A setting is honoured or refused, and never accepted and ignored: another value gives another result."""

import numpy as np
import pytest

from tests.cases import CASES
from thetakit import InputError
from thetakit.kinds import kind_named

pytestmark = pytest.mark.usefixtures("no_reports")

# For each setting, a value that is valid and is not what the tiny jobs use.
OTHER_VALUE = {
    **dict.fromkeys(("alpha", "penalty", "factor_penalty", "weight_penalty", "weight_decay", "confidence"), 7.0),
    **dict.fromkeys(("noise_variance", "user_variance", "item_variance", "margin", "theta"), 0.3),
    **dict.fromkeys(("dropout", "noise", "l1_ratio", "novelty", "popularity", "tol"), 0.5),
    **dict.fromkeys(("strength_power", "occurrence_penalty"), 2.0),
    **dict.fromkeys(("recency", "trend", "trend_half_life", "coverage"), 0.5),
    **dict.fromkeys(("steps", "hidden_size", "kernels", "rank", "sweeps", "season", "window", "horizon"), 3),
    **dict.fromkeys(("epochs", "max_steps", "max_iter", "patience", "random_state"), 1),
    **dict.fromkeys(("average", "biases", "early_stopping", "fit_intercept"), False),
    **dict.fromkeys(("firth", "batch_norm", "flip_filters", "reset_after", "fine_tune"), True),
    "activation": "sigmoid",
    "augment": "flip",
    "batch_size": 4,
    "class_weight": {"0": 9},
    "clip": 1e-9,
    "covariance": "robust",
    "family": "gaussian",
    "hidden": [3],
    "learning_rate": 0.0003,
    "letter_case": "keep",
    "link": "identity",
    "loss": "hinge",
    "max_pictures": 12,
    "members": ["theta"],
    "method": "map",
    "num_layers": 2,
    "optimiser": "sgd",
    "padding": "reflect",
    "power": 1.5,
    "scale": "minmax",
    "size": "medium",
    "solver": "sgd",
    "terms": ["bands(size, 0)"],
    "tokens": "word",
    "width": 0.4,
}
OWN_VALUE = {
    "sequences": {"bidirectional": False, "pooling": "last"},
    "forecast": {"bidirectional": True},
    "images": {"pooling": "average"},
}
# These name files, columns or hardware, go by the clock, or need what the tiny jobs lack: oblong pictures, a backbone
# of more than one size, an interaction, weights, counts of events, three classes, skew. Each has tests of its own.
ELSEWHERE = {
    *("backbone", "views", "user_features", "item_features", "series", "known", "dates", "device", "time_budget"),
    *("quality", "resize", "image_size", "pairs", "frequency_weights", "strength_power", "per_pair", "point", "text"),
}
# Given their folds, these solve a convex problem or take whole batches, so a seed has nothing to draw.
UNSEEDED = ("gam", "logistic", "glm", "hinge", "ease", "ngrams")
# One of each set of models that share an estimator and its settings.
SHARING = ("alexnet", "vgg16", "lstm", "rnn", "linear", "poisson")
JOBS = [
    case
    for case in CASES
    if case.model not in SHARING and case.task != "multilabel"
    if not (case.kind == "images" and case.model in ("hinge", "logistic", "perceptron"))
    if not (case.task == "regression" and case.model in ("pretrained", "mlp"))
]


def needed_first(case, name):
    """The settings under which `name` can make a difference."""
    if name in ("l1_ratio", "scale"):
        return {"alpha": 0.1} if case.model != "perceptron" else {}
    if name == "epochs" and case.model == "fm":
        # On so few rows, the first epoch would be the best.
        return {"early_stopping": False}
    if name == "patience":
        length = "steps" if case.model in ("fastnet", "lenet5") else "epochs"
        return {length: 16, "learning_rate": 3}
    return {}


def result(case, data, settings):
    run = case.train(data, None, settings)
    summary, predicted = run.summary(), run.predict(data).select_dtypes("float").to_numpy()
    # Stopping early may leave the best weights as they were, and only shorten the history.
    history = getattr(run.estimator, "history_", None)
    epochs = max(history.get("epoch", [0])) if isinstance(history, dict) else None
    # A candidate that lost, as a fine-tuned backbone may, shows only among the trials.
    trials = len((summary.get("selection") or {}).get("candidates", []))
    return predicted, [epochs, trials, *(summary.get(key) for key in ("steps", "coefficients", "statistics"))]


@pytest.mark.parametrize("case", JOBS, ids=str)
def test_no_setting_is_accepted_and_ignored(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, values = case.write(case.samples(), tmp_path), OTHER_VALUE | OWN_VALUE.get(case.kind, {})
    # On so short a series, a forecaster's other members would leave its network no weight.
    always = {"members": ["network"]} if case.kind == "forecast" and case.model != "ensemble" else {}
    usual, ignored = result(case, data, always), []
    names = set(kind_named(case.kind).model(case.model).setting_names(case.task)) - ELSEWHERE
    for name in sorted(names - {"random_state"} if case.model in UNSEEDED else names):
        given = needed_first(case, name)
        try:
            after = result(case, data, always | given | {name: values[name]})
            before = result(case, data, always | given) if given else usual
        except InputError:
            continue
        if np.array_equal(before[0], after[0]) and before[1] == after[1]:
            ignored.append(name)
    assert ignored == []
