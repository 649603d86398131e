"""Scoring a saved run on later data, and what a report shows beside the scores."""

from dataclasses import replace
from typing import cast

import numpy as np

from thetakit.core.errors import InputError
from thetakit.evaluation.predictions import HeldOut
from thetakit.factor.id_model import IdModel
from thetakit.factor.popularity import have_seen
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.ratings import read_log
from thetakit.io.tabular.ratings_files import Source, open_table
from thetakit.kinds.ratings.evaluators import BIASES_ONLY, ListEvaluator, RatingEvaluator, new_users_in, scored_users
from thetakit.kinds.ratings.predicting import has_column, known_ids, later_format, pair_codes
from thetakit.kinds.ratings.ranked_lists import NDCG, list_statistic, rules_of
from thetakit.kinds.ratings.recommend import lister_of, titles_of
from thetakit.kinds.ratings.record import (
    ActivityBand,
    ListCounts,
    Neighbours,
    OpenRatingsRun,
    RatingsArtefacts,
    SavedRatingsRun,
    Titles,
)
from thetakit.pipeline.scoring import rescore

_ACTIVITY_EDGES = (0, 1, 5, 20, 50, 200, 1000)
_ITEMS_SHOWN, _NEIGHBOURS_SHOWN = 8, 4


def evaluate(run: OpenRatingsRun, data: Source, reading: ReadOptions) -> SavedRatingsRun:
    cells, model, log = open_table(data, reading), cast(IdModel, run.model.estimator), run.details.log
    # Lists are scored by which items come up, so times play no part, and counts only tell the returns.
    wanted = replace(log.columns, time=None) if log.implicit else log.columns
    if log.implicit and not has_column(cells, log, "rating"):
        wanted = replace(wanted, rating=None)
    dataset = read_log(cells, later_format(cells, log, wanted, reading), known_ids(model))
    seen = have_seen(model, *pair_codes(model, dataset.inputs))
    if log.implicit:
        if seen.all():
            raise InputError(
                f"The model has learnt every pair in {cells.attrs['source']}, and lists never name those. "
                "Evaluate it on later data."
            )
        scored = rescore(run, ListEvaluator(), dataset)
    else:
        scored = rescore(run, RatingEvaluator(biases=run.artefacts.biases, lists=lister_of(run)), dataset, seen)
    artefacts = replace(scored.artefacts, by_activity=(), lists=None)
    if scored.samples.test is not None:
        artefacts = with_test_findings(artefacts, scored.samples.test)
    return replace(scored, artefacts=artefacts)


def with_test_findings(artefacts: RatingsArtefacts, held: HeldOut) -> RatingsArtefacts:
    counts = ListCounts(scored_users(held), new_users_in(held))
    return replace(artefacts, by_activity=_by_activity(held), lists=counts)


def neighbours(model: IdModel, titles: Titles | None) -> list[Neighbours]:
    """Those of some popular items, which say nothing of any one user."""

    def names(items: np.ndarray) -> list[str]:
        return [str(title or item) for title, item in zip(titles_of(items, titles), items, strict=True)]

    shown = model.items_[np.argsort(-model.item_counts_, kind="stable")[: 4 * _ITEMS_SHOWN : 4]]
    nearest = model.similar_items(shown, _NEIGHBOURS_SHOWN)
    return [
        Neighbours(name, names(nearest["neighbour"][nearest["item"] == item].to_numpy()))
        for name, item in zip(names(shown), shown, strict=True)
    ]


def strongest_rule(held: HeldOut) -> str:
    rules = rules_of(held)
    return max(rules, key=lambda rule: np.nan_to_num(list_statistic(NDCG, rules[rule]).value))


def _by_activity(held: HeldOut) -> list[ActivityBand]:
    """RMSE beside that of the biases, or for a ranker, NDCG beside that of the strongest rule."""
    bands, rows = np.searchsorted(_ACTIVITY_EDGES, held.extras["activity"], "right") - 1, []
    rule = strongest_rule(held)
    for band in np.unique(bands):
        part, name = held.take(np.flatnonzero(bands == band)), _band_name(band)
        if BIASES_ONLY in held.baselines:
            guesses = (part.predictions, part.baselines[BIASES_ONLY])
            ours, theirs = (float(np.sqrt(np.mean((guess.predicted - part.truth) ** 2))) for guess in guesses)
            rows.append(ActivityBand(name, len(part), ours, theirs))
        elif part.extras["relevant"].any():
            ours, theirs = (list_statistic(NDCG, lists).value for lists in (part, rules_of(part)[rule]))
            rows.append(ActivityBand(name, scored_users(part), ours, theirs))
    return rows


def _band_name(band: int) -> str:
    if band == 0:
        return "none"
    if band == len(_ACTIVITY_EDGES) - 1:
        return f"{_ACTIVITY_EDGES[band]:,}+"
    return f"{_ACTIVITY_EDGES[band]}–{_ACTIVITY_EDGES[band + 1] - 1}"
