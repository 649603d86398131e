"""Scores of a ratings model beside its baselines, and what its report shows."""

from typing import Any

import numpy as np
import pandas as pd

from thetakit.core.errors import warn
from thetakit.core.seeds import generator
from thetakit.data.dataset import Dataset
from thetakit.data.id_codes import encode, positions
from thetakit.evaluation.comparison import paired_test
from thetakit.evaluation.scoring import Predictions, _with_interval, point_score, score
from thetakit.metrics._statistic import Sampling
from thetakit.metrics._top_n import list_statistics
from thetakit.runs.folder import SavedRun
from thetakit.workflow.held_out import held_out_predictions, record_scores
from thetakit.workflow.recommend import with_held_out

_LIST_LENGTH = 10
_MOST_USERS_RANKED = 20_000
_ACTIVITY_EDGES = (0, 1, 5, 20, 50, 200, 1000)
# A baseline bias shrinks as if its user or item had this many more ratings, all at the mean.
_PRIOR_RATINGS = 3
_BIAS_SWEEPS = 6


def fit_biases(model: Any, learnt: Dataset) -> dict[str, Any]:
    """The baseline mean + user bias + item bias, by ridge regression. A last bias of 0 serves the code -1."""
    users, items = (codes.astype(np.intp) for codes in model._codes(learnt.inputs))
    mean = learnt.y.mean()
    user_counts, item_counts = (
        np.bincount(codes, minlength=len(ids) + 1) + _PRIOR_RATINGS
        for codes, ids in ((users, model.users_), (items, model.items_))
    )
    user_biases, centred = np.zeros(len(user_counts)), learnt.y - mean
    for _ in range(_BIAS_SWEEPS):
        item_biases = np.bincount(items, centred - user_biases[users], len(item_counts)) / item_counts
        user_biases = np.bincount(users, centred - item_biases[items], len(user_counts)) / user_counts
    return {"mean": float(mean), "users": user_biases, "items": item_biases}


def add_scores(run: SavedRun, model: Any, test: Dataset, biases: dict[str, Any]) -> None:
    """Score the predictions that the run holds for `test`, and the model's lists."""

    def baselines(samples: Dataset) -> dict[str, Predictions]:
        users, items = model._codes(samples.inputs)
        guesses = biases["mean"] + biases["users"][users] + biases["items"][items]
        always = np.full(len(samples), biases["mean"])
        return {"the mean": Predictions(always), "biases only": Predictions(guesses.clip(*model.rating_range_))}

    def scorer(samples: Dataset, predicted: Predictions, _: Any) -> dict[str, Any]:
        return score("regression", samples.y, predicted, training_targets=None, seed=seed, baselines=baselines(samples))

    seed, predictions, rivals = run.record["options"]["seed"], held_out_predictions(run), baselines(test)
    users, items = model._codes(test.inputs)
    leaked = _seen(model, users, items)
    record_scores(run, test, predictions, None, leaked, scorer)
    run.record["baselines"] = {
        name: {metric: point_score(metric, test.y, guess) for metric in run.record["metrics"]}
        for name, guess in rivals.items()
    }
    if (cold := np.mean((users < 0) | (items < 0))) > 0.25:
        message = f"{cold:.0%} of the test ratings have a user or item that is not in the training data."
        warn("cold-start", f"{message} The report gives the error by how many ratings a user had.")
    activity = np.append(np.diff(model.seen_starts_), 0)[users]
    errors = {"model": predictions.predicted - test.y, "biases": rivals["biases only"].predicted - test.y}
    run.evidence["by_activity"] = _errors_by_activity(activity, errors)
    if getattr(model, "method", None) == "gibbs":
        low, high = model._interval(users, items, 0.9)
        run.evidence["interval"] = {"held": np.mean((low <= test.y) & (test.y <= high)), "width": np.mean(high - low)}
    liked = (test.y > biases["mean"]) & (users >= 0) & ~leaked
    _score_lists(run, model, users[liked], test.inputs["item"][liked], Sampling(seed=seed))
    run.evidence["lists"]["liked_above"] = biases["mean"]


def _seen(model: Any, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    width = len(model.items_)
    learnt = np.sort(np.repeat(np.arange(len(model.users_)) * width, np.diff(model.seen_starts_)) + model.seen_items_)
    asked = users.astype(np.int64) * width + items
    return (learnt[np.searchsorted(learnt, asked).clip(max=len(learnt) - 1)] == asked) & (items >= 0)


def _errors_by_activity(activity: np.ndarray, errors: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    bands = np.searchsorted(_ACTIVITY_EDGES, activity, "right") - 1
    rows = []
    for band in np.unique(bands):
        inside, (low, *rest) = bands == band, _ACTIVITY_EDGES[band : band + 2]
        name = "none" if low == 0 else f"{low}–{rest[0] - 1}" if rest else f"{low:,}+"
        rmse = {who: float(np.sqrt(np.mean(error[inside] ** 2))) for who, error in errors.items()}
        rows.append({"band": name, "ratings": int(inside.sum()), **rmse})
    return rows


def _score_lists(run: SavedRun, model: Any, users: np.ndarray, liked: pd.Series, sampling: Sampling) -> None:
    """Recall and NDCG of the lists that `recommend` gives, among all items, beside the most rated unseen ones."""
    judged = np.unique(users)
    if len(judged) > _MOST_USERS_RANKED:
        judged = np.sort(generator(sampling.seed, "ranked").choice(judged, _MOST_USERS_RANKED, replace=False))
    # An item that the model lacks is still a miss, so it gets a code of its own past the known ones.
    own_codes, ids = encode(liked, "item")
    known = positions(ids, model.items_)
    codes = np.where(known < 0, len(model.items_) + np.arange(len(ids)), known)[own_codes]
    order = np.argsort(users, kind="stable")
    spans = zip(*(np.searchsorted(users[order], judged, side) for side in ("left", "right")), strict=True)
    relevant = [codes[order[first:stop]].tolist() for first, stop in spans]
    lists = model._best(judged, _LIST_LENGTH)[0]
    ours, popular = (
        list_statistics(relevant, [row[row >= 0].tolist() for row in found], _LIST_LENGTH)
        for found in (lists, model._most_rated(judged, _LIST_LENGTH))
    )
    record = run.record
    record["metrics"] |= {statistic.name: _with_interval(statistic, sampling) for statistic in ours.values()}
    record["baselines"]["popularity"] = {one.name: one.value if len(judged) else None for one in popular.values()}
    record["baseline"] |= record["baselines"]["popularity"]
    run.evidence["lists"] = {"users": len(judged), "items": len(np.unique(lists[lists >= 0]))}
    if not len(judged):
        return
    behind = [name for name in ours if ours[name].value < popular[name].value]
    if behind:
        name = behind[-1]
        chance = " The gap is within chance." if paired_test(ours[name], popular[name], sampling).p_value > 0.05 else ""
        warn(
            "popularity-wins",
            f"Popularity wins at top-{_LIST_LENGTH} lists: the most rated items get {name.replace('ndcg', 'NDCG')} "
            f"{popular[name].value:.3f} against the model's {ours[name].value:.3f}.{chance} The model predicts how a "
            "user would rate an item, not which they will pick next; `recommend --caution 15` leans to popular items.",
        )


def add_examples(run: SavedRun, model: Any, learnt: Dataset) -> None:
    """Lists for a light, a middling and a heavy user, and the neighbours of much rated items."""
    titles = run.evidence.get("titles")

    def name(item: int) -> str:
        return (titles is not None and titles[item]) or str(model.items_[item])

    def codes(ids: pd.Series) -> np.ndarray:
        return positions(np.asarray(ids, model.items_.dtype), model.items_)

    users, items = model._codes(learnt.inputs)
    activity, lister = np.diff(model.seen_starts_), with_held_out(model, run)
    by_activity = np.argsort(activity, kind="stable")[np.count_nonzero(activity == 0) :]
    run.evidence["examples"] = []
    for user in dict.fromkeys(by_activity[[int(share * len(by_activity)) for share in (0.2, 0.6, 0.95)]]):
        rated, ratings = items[users == user], learnt.y[users == user]
        best = np.lexsort((-model.item_counts_[rated], -ratings))[:_LIST_LENGTH]
        listed = lister.recommend(model.users_[[user]], _LIST_LENGTH)
        offered = zip(codes(listed["item"]), listed["prediction"], strict=True)
        example = {
            "user": str(model.users_[user]),
            "ratings": len(rated),
            "liked": [[name(rated[at]), ratings[at]] for at in best],
            "offered": [[name(item), prediction, model.item_counts_[item]] for item, prediction in offered],
        }
        run.evidence["examples"].append(example)
    run.evidence["neighbours"] = [
        [name(item), [name(near) for near in codes(model.similar_items(model.items_[[item]], 4)["neighbour"])]]
        for item in np.argsort(-model.item_counts_, kind="stable")[:32:4]
    ]
