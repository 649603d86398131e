"""Lists from a saved run: for known users, for a new or changed basket, and of similar items."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, ignoring, listing, warn
from thetakit.data.columns import UNRECORDED, fold, unify_labels
from thetakit.data.dataset import Dataset
from thetakit.data.id_codes import Column, Id, Ids, encode_asked, look_up
from thetakit.factor.blend import Blend
from thetakit.factor.id_model import IdModel
from thetakit.factor.ranker import Ranker
from thetakit.factor.recommender import Recommender
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.ratings import LogFormat, read_log
from thetakit.io.tabular.ratings_columns import Columns
from thetakit.io.tabular.ratings_details import by_id, read_titles
from thetakit.io.tabular.ratings_files import Source, open_table
from thetakit.kinds.ratings.models import MODELS
from thetakit.kinds.ratings.predicting import has_column, known_ids, later_format, pair_codes
from thetakit.kinds.ratings.record import OpenRatingsRun, Titles

_NEWCOMER = "new"
_YEAR = re.compile(r" \(\d{4}\)$")


def recommend(
    run: OpenRatingsRun,
    users: Ids | None,
    reading: ReadOptions,
    *,
    n: int = 10,
    ratings: Source | Mapping[Id, float] | None = None,
    basket: Ids | None = None,
    similar: Ids | None = None,
    items: Source | None = None,
    caution: float | None = None,
) -> pd.DataFrame:
    """`ratings` is a table or {item: rating}; `basket` and `similar` are ids or titles; `items` lists titles."""
    model, log, titles = cast(IdModel, run.model.estimator), run.details.log, run.artefacts.titles
    if reading.given() and not any(isinstance(table, str | os.PathLike) for table in (ratings, items)):
        flag = reading.given()[0].replace("_", "-")
        raise InputError(f"--{flag} applies to the files of --items and --ratings. Leave it out.")
    if items is not None:
        table = open_table(items, reading if isinstance(items, str | os.PathLike) else ReadOptions())
        details = by_id(table, "item", str(log.columns.item), model.items_ if log.ignore_case else None)
        titles = Titles(*read_titles(*details, model.items_))
    if similar is not None:
        if any(given is not None for given in (users, ratings, basket, caution)):
            raise InputError(
                "--similar lists items, not users' tastes. Leave out --user, --ratings, --basket and --caution."
            )
        lists = model.similar_items(_item_ids(_as_column(similar, "item"), model, log, titles), n)
    else:
        if users is not None and log.ignore_case:
            users = _respelt(_as_column(users, "user"), model.users_)
        added = _added_rows(run, users, _as_table(log, ratings, basket), reading, titles)
        lists = _lists(run, users, n, added, caution)
    if titles is not None:
        lists.insert(3, "title", titles_of(lists["item" if similar is None else "neighbour"], titles))
    return lists


def lister_of(run: OpenRatingsRun) -> Ranker | Blend | Recommender:
    """What makes the run's lists. A run of ratings from before there were rankers has only its ratings."""
    model, saved = cast(Ranker | Recommender, run.model.estimator), run.artefacts.ranker
    if isinstance(model, Ranker) or saved is None:
        return model
    ranker = cast(Ranker, MODELS[saved.model].build("ranking"))
    ranker.restore_state(saved.state)
    return Blend(model, ranker, saved.weight)


def titles_of(items: Column, titles: Titles | None) -> np.ndarray:
    """Empty for an item without one."""
    if titles is None:
        return np.full(len(items), "", object)
    return np.append(titles.titles, "")[look_up(items, titles.items, "item")]


def _lists(
    run: OpenRatingsRun, users: Ids | None, n: int, added: Dataset | None, caution: float | None
) -> pd.DataFrame:
    lister = lister_of(run)
    if caution is not None and isinstance(lister, Ranker):
        raise InputError("--caution applies to predicted ratings, and this run has none. Leave it out.")
    if caution is not None and isinstance(lister, Blend):
        lister = lister.model
    if (unlearnt := run.artefacts.unlearnt) is not None:
        codes = {"user": (unlearnt.user_codes, unlearnt.users), "item": (unlearnt.item_codes, unlearnt.items)}
        pairs = pd.DataFrame({role: pd.Categorical.from_codes(*coded) for role, coded in codes.items()})
        with ignoring("unknown-item"):
            lister = lister.fold_in(pairs, unlearnt.ratings)
    if added is not None:
        lister = lister.fold_in(added.inputs, added.y)
        users = added.inputs["user"].unique().tolist() if users is None else users
    if caution is not None and isinstance(lister, Recommender):
        return lister.recommend(users, n, caution=caution)
    return lister.recommend(users, n)


def _as_column(ids: Ids, role: str) -> np.ndarray:
    codes, distinct = encode_asked(ids, role)
    return distinct[codes]


def _respelt(asked: Column, known: np.ndarray) -> np.ndarray:
    spelling = unify_labels(asked, map(str, known.tolist()), letter_case="ignore")
    return np.array([spelling[one] for one in asked], object)


def _item_ids(asked: Column, model: IdModel, log: LogFormat, titles: Titles | None) -> Column:
    """`asked`, with ids in place of titles. A title may leave out its year."""
    if log.ignore_case:
        asked = _respelt(asked, model.items_)
    unknown = np.flatnonzero(look_up(asked, model.items_, "item") < 0)
    if titles is None or not len(unknown):
        return asked
    known_titles, bearers = titles_of(model.items_, titles), defaultdict(list)
    for item, title in enumerate(map(fold, known_titles)):
        for spelling in {title, _YEAR.sub("", title)}:
            bearers[spelling].append(item)
    ids = np.array(asked, object)
    for at in unknown:
        found = bearers[fold(ids[at])]
        if len(found) > 1:
            choices = listing(f"{model.items_[item]}: {known_titles[item]}" for item in found)
            raise InputError(f"Several items are called {str(ids[at])!r}: {choices}. Give the id of one.")
        if found:
            ids[at] = model.items_[found[0]]
    return ids


def _as_table(log: LogFormat, ratings: Source | Mapping[Id, float] | None, basket: Ids | None) -> Source | None:
    if basket is None:
        if isinstance(ratings, Mapping):
            return pd.DataFrame(list(ratings.items()), columns=["item", "rating"])
        return ratings
    if not log.implicit:
        raise InputError("This run learnt from ratings, so a basket needs them too. Use --ratings, or --rated.")
    if ratings is not None:
        raise InputError("--basket and --ratings both give new items. Give only one.")
    if not len(items := _as_column(basket, "item")):
        raise InputError("--basket is empty. Name at least one item.")
    return pd.DataFrame({"item": items})


def _added_rows(
    run: OpenRatingsRun, users: Ids | None, source: Source | None, reading: ReadOptions, titles: Titles | None
) -> Dataset | None:
    """Without a column of users, the rows are those of the one user asked for."""
    if source is None:
        return None
    model, log = cast(IdModel, run.model.estimator), run.details.log
    is_file = isinstance(source, str | os.PathLike)
    cells = open_table(source, reading if is_file else ReadOptions())
    if not has_column(cells, log, "user"):
        owners = encode_asked(_NEWCOMER if users is None else users, "user")[1]
        if len(owners) != 1:
            raise InputError("These rows do not say whose they are. Give one --user, or add a column of users.")
        if not cells.attrs["header"]:
            cells = cells.set_axis(["item", "rating"][: cells.shape[1]], axis=1)
            cells.attrs["header"] = True
        cells = cells.assign(**{str(log.columns.user): owners[0]})
    has_values = not log.implicit or has_column(cells, log, "rating")
    wanted = Columns(log.columns.user, log.columns.item, log.columns.rating if has_values else None)
    if not is_file:
        log = replace(log, numbers=UNRECORDED)
    added = read_log(cells, later_format(cells, log, wanted, reading), known_ids(model))
    added.inputs["item"] = _item_ids(added.inputs["item"], model, log, titles)
    _check_added(model, added)
    if isinstance(model, Ranker) and not has_values:
        return replace(added, targets=np.full(len(added), model.typical_strength_))
    return added


def _check_added(model: IdModel, added: Dataset) -> None:
    users, items = pair_codes(model, added.inputs)
    if (items < 0).all():
        raise InputError(
            f"The model has none of the items {listing(added.inputs['item'][:3])}. Use ids like "
            f"{listing(model.items_[:3])}, from the log that it was trained on."
        )
    if not isinstance(model, Recommender):
        return
    low, high = model.rating_range_
    # The log need not have used the very ends of its scale.
    margin = (high - low) / 2
    if (outside := (added.y < low - margin) | (added.y > high + margin)).any():
        raise InputError(
            f"The rating {added.y[outside][0]:g} is far outside the {low:g} to {high:g} that the model learnt from. "
            "Use the same scale."
        )
    if (outside := (added.y < low) | (added.y > high)).any():
        message = f"The rating {added.y[outside][0]:g} is outside the {low:g} to {high:g} that the model learnt from."
        warn("odd-ratings", f"{message} Check that the scale is the same.", count=int(outside.sum()))
    if (users >= 0).any():
        known = listing(added.inputs["user"][users >= 0].unique(), 4)
        message = f"The model already knows {known}: these ratings change their lists, but no predicted rating."
        warn("known-user", f"{message} Train again to learn from them.")
