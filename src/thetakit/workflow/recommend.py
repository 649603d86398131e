"""Lists from a saved run: for known users, for newcomers with a few ratings, and of similar items."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn, warnings_to
from thetakit.data.columns import fold
from thetakit.data.dataset import Dataset
from thetakit.data.id_codes import encode, encode_asked, look_up, take
from thetakit.factor.recommender import CAUTION
from thetakit.io.tabular.ratings import Columns, find_columns, open_table, read_ratings, usual_columns
from thetakit.io.tabular.ratings_details import by_id, read_titles
from thetakit.runs.folder import SavedRun
from thetakit.workflow.run import Run

_NEWCOMER = "new"
_YEAR = re.compile(r" \(\d{4}\)$")


def recommend(
    run: Run,
    users: Any,
    *,
    n: int = 10,
    ratings: Any = None,
    similar: Any = None,
    items: Any = None,
    caution: float | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """`ratings` is a file, a DataFrame or {item: rating}; `similar` is ids or titles; `items` is a table of titles."""
    saved, model = run._saved, run.estimator
    columns = Columns(**saved.record["preprocessing"] | {"time": None})
    if encoding is not None and not any(isinstance(table, str | os.PathLike) for table in (ratings, items)):
        raise InputError("--encoding applies to the files of --items and --ratings. Leave it out.")
    titles = saved.evidence.get("titles")
    if items is not None:
        titles = read_titles(*by_id(open_table(items, encoding), "item", str(columns.item)), model.items_)
    if similar is not None:
        if not (users is None and ratings is None and caution is None):
            raise InputError("--similar lists items, not users' tastes. Leave out --user, --ratings and --caution.")
        asked, ids = encode_asked(similar, "item")
        lists, listed = model.similar_items(_item_ids(ids[asked], model.items_, titles), n), "neighbour"
    else:
        model = with_held_out(model, saved)
        if ratings is not None:
            added = _new_ratings(ratings, users, columns, encoding)
            added.inputs["item"] = _item_ids(added.inputs["item"], model.items_, titles)
            _check_new_ratings(model, added)
            model = model.fold_in(added.inputs, added.y)
            users = added.inputs["user"].unique().tolist() if users is None else users
        lists, listed = model.recommend(users, n, caution=CAUTION if caution is None else caution), "item"
    if titles is not None:
        lists.insert(3, "title", take(titles, look_up(lists[listed], model.items_, "item")))
    return lists


def keep_for_lists(run: SavedRun, held_out: Dataset, titles: np.ndarray | None) -> None:
    """Save the titles, and the ratings that the model did not learn: their items have still been seen."""
    if titles is not None:
        run.evidence["titles"] = titles
    if len(held_out):
        coded = {role: encode(held_out.inputs[role], role) for role in ("user", "item")}
        run.evidence["held_out"] = {**coded, "ratings": held_out.y}


def with_held_out(model: Any, run: SavedRun) -> Any:
    held_out = run.evidence.get("held_out")
    if held_out is None:
        return model
    pairs = pd.DataFrame({role: pd.Categorical.from_codes(*held_out[role]) for role in ("user", "item")})
    with warnings_to(lambda warning: None):
        return model.fold_in(pairs, held_out["ratings"])


def _item_ids(asked: Any, items: np.ndarray, titles: np.ndarray | None) -> Any:
    """`asked`, with ids in place of titles. A title may leave out its year."""
    unknown = np.flatnonzero(look_up(asked, items, "item") < 0)
    if titles is None or not len(unknown):
        return asked
    bearers = defaultdict(list)
    for item, title in enumerate(map(fold, titles)):
        for spelling in {title, _YEAR.sub("", title)}:
            bearers[spelling].append(item)
    ids = np.array(asked, object)
    for at in unknown:
        found = bearers[fold(ids[at])]
        if len(found) > 1:
            choices = listing(f"{items[item]}: {titles[item]}" for item in found)
            raise InputError(f"Several items are called {str(ids[at])!r}: {choices}. Give the id of one.")
        if found:
            ids[at] = items[found[0]]
    return ids


def _new_ratings(ratings: Any, users: Any, columns: Columns, encoding: str | None) -> Dataset:
    """Without a column of users, the ratings are those of the one user asked for."""
    if isinstance(ratings, Mapping):
        ratings = pd.DataFrame(list(ratings.items()), columns=["item", "rating"])
    cells = open_table(ratings, encoding)
    names_users = usual_columns(cells, "user") or columns.user in cells.columns or not cells.attrs["header"]
    if len(cells.columns) > 2 and names_users:
        return read_ratings(cells, find_columns(cells, columns, strict=False))
    owners = encode_asked(_NEWCOMER if users is None else users, "user")[1]
    if len(owners) != 1:
        raise InputError("These ratings do not say whose they are. Give one --user, or add a column of users.")
    found = find_columns(cells, columns if cells.attrs["header"] else Columns(), ("item", "rating"), strict=False)
    owned = cells[[found.item, found.rating]].set_axis(["item", "rating"], axis=1).assign(user=owners[0])
    return read_ratings(owned, Columns("user", "item", "rating"))


def _check_new_ratings(model: Any, added: Dataset) -> None:
    users, items = model._codes(added.inputs)
    if (items < 0).all():
        raise InputError(
            f"The model has none of the rated items, {listing(added.inputs['item'][:3])}. Use ids like "
            f"{listing(model.items_[:3])}, from the ratings that it was trained on."
        )
    low, high = model.rating_range_
    if (outside := (added.y < low) | (added.y > high)).any():
        message = f"The rating {added.y[outside][0]:g} is outside the {low:g} to {high:g} that the model learnt from."
        warn("odd-ratings", f"{message} Use the same scale.", count=int(outside.sum()))
    if (users >= 0).any():
        known = listing(added.inputs["user"][users >= 0].unique(), 4)
        message = f"The model already knows {known}: the rated items leave their lists, but their taste is unchanged."
        warn("known-user", f"{message} Train again to learn from these ratings.")
