"""Which rows of a log are held out: pairs drawn by lot, all after one time, or each user's latest."""

from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.data.dataset import TEST, TRAIN, Dataset
from thetakit.data.split import seeded_hash
from thetakit.factor.log_splits import after_one_time, places_in_history, users_return
from thetakit.kinds.ratings.record import SplitRule

DESCRIPTIONS: dict[SplitRule, str] = {
    "random": "pairs of a user and an item drawn at random",
    "time": "the latest rows of the log",
    "user-time": "each user's latest items",
}


def choose_rule(dataset: Dataset, fraction: float, *, implicit: bool, time_named: bool) -> SplitRule:
    """Purchases follow the seasons, so they are cut at one time, unless too few users come back after it."""
    if dataset.times is None or np.ptp(dataset.times) == 0:
        return "random"
    if time_named:
        return "time"
    if implicit and users_return(_users(dataset), after_one_time(_pairs(dataset), dataset.times, fraction)):
        return "time"
    return "user-time"


def with_test_after_one_time(dataset: Dataset, fraction: float) -> Dataset:
    """The latest `fraction` of the distinct pairs, and every other row from their time on."""
    held = after_one_time(_pairs(dataset), np.asarray(dataset.times), fraction)
    if not held.any():
        raise InputError("The log has too few different times to hold out its latest rows. Use --split random.")
    return replace(dataset, parts=np.where(held, TEST, TRAIN))


def with_split_times(dataset: Dataset, rule: SplitRule, seed: int) -> Dataset:
    """The data with the `times` by whose order every hold-out and fold follows the rule."""
    if rule == "random" or dataset.times is None:
        return replace(dataset, times=None)
    if rule == "time":
        return dataset
    draws = seeded_hash(np.asarray(dataset.keys), seed, "ties") / 2.0**64
    return replace(dataset, times=places_in_history(_users(dataset), _pairs(dataset), dataset.times, draws))


def _users(dataset: Dataset) -> np.ndarray:
    return pd.factorize(dataset.inputs["user"])[0]


def _pairs(dataset: Dataset) -> np.ndarray:
    return pd.factorize(dataset.keys)[0]
