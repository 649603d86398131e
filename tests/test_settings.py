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
    **dict.fromkeys(("dropout", "noise", "l1_ratio", "novelty", "popularity", "strength_power", "tol"), 0.5),
    **dict.fromkeys(("recency", "trend", "trend_half_life", "coverage"), 0.5),
    **dict.fromkeys(("steps", "max_steps", "hidden_size", "rank", "sweeps", "season", "window", "horizon"), 3),
    **dict.fromkeys(("epochs", "max_iter", "patience", "random_state"), 1),
    **dict.fromkeys(("average", "biases", "early_stopping", "fit_intercept"), False),
    **dict.fromkeys(("firth", "per_pair", "batch_norm", "flip_filters", "reset_after", "fine_tune"), True),
    **{"frequency_weights": True, "activation": "sigmoid", "augment": "flip", "batch_size": 4, "clip": 1e-9},
    **{"class_weight": {"0": 9}, "covariance": "robust", "family": "gaussian", "hidden": [3], "image_size": 28},
    **{"learning_rate": 0.0003, "letter_case": "keep", "link": "identity", "loss": "hinge", "max_pictures": 12},
    **{"members": ["theta"], "method": "map", "num_layers": 2, "optimiser": "sgd", "padding": "reflect", "pairs": 0},
    **{
        "power": 1.5,
        "resize": "pad",
        "scale": "minmax",
        "size": "medium",
        "solver": "sgd",
        "terms": ["bands(size, 0)"],
    },
    **{"tokens": "word", "width": 0.4},
}
OWN_VALUE = {
    "sequences": {"bidirectional": False, "pooling": "last"},
    "forecast": {"bidirectional": True},
    "images": {"pooling": "max"},
}
# What else must hold before a setting can make a difference.
GIVEN = {
    "l1_ratio": {"alpha": 0.1},
    "scale": {"alpha": 0.1},
}
# These name files, columns or hardware, or go by the clock. Each has tests of its own.
ELSEWHERE = {"backbone", "views", "user_features", "item_features", "series", "known", "dates", "device", "time_budget"}
# One of each set of models that share an estimator and its settings.
SHARING = ("alexnet", "vgg16", "lstm", "rnn", "linear", "poisson")
JOBS = [
    case
    for case in CASES
    if case.model not in SHARING and case.task != "multilabel"
    if not (case.kind == "images" and case.model in ("hinge", "logistic", "perceptron"))
]


def result(case, data, settings):
    run = case.train(data, None, settings)
    summary, predicted = run.summary(), run.predict(data).select_dtypes("float").to_numpy()
    return predicted, [summary.get(key) for key in ("steps", "coefficients", "statistics")]


@pytest.mark.parametrize("case", JOBS, ids=str)
def test_no_setting_is_accepted_and_ignored(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, values = case.write(case.samples(), tmp_path), OTHER_VALUE | OWN_VALUE.get(case.kind, {})
    usual, ignored = result(case, data, {}), []
    for name in sorted(set(kind_named(case.kind).model(case.model).setting_names(case.task)) - ELSEWHERE):
        given = GIVEN.get(name, {})
        try:
            before = result(case, data, given) if given else usual
            after = result(case, data, given | {name: values[name]})
        except InputError:
            continue
        if np.array_equal(before[0], after[0]) and before[1] == after[1]:
            ignored.append(name)
    assert ignored == []
