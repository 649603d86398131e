"""The commands that train on ratings and recommend."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thetakit.cli.output import OverwriteOption, RunArgument, ThreadsOption, given, write_frames
from thetakit.core.errors import InputError

if TYPE_CHECKING:
    from thetakit.api.run import Run

_ItemsOption = Annotated[str | None, typer.Option(metavar="FILE", help="A table of item ids and their titles.")]


def _column(holds: str) -> Any:
    return typer.Option(metavar="COL", help=f"The column of {holds}. Default: by its name or place.")


def _features(what: str) -> Any:
    return typer.Option(metavar="FILE", help=f"For fm: a table of {what} ids with numbers, categories or a|b tags.")


def train_ratings(
    data: Annotated[str, typer.Argument(metavar="FILE", help="A table of user, item and rating, or MovieLens files.")],
    user: Annotated[str | None, _column("user ids")] = None,
    item: Annotated[str | None, _column("item ids")] = None,
    rating: Annotated[str | None, _column("ratings")] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COL", help="Hold out the latest ratings by this column, not random ones.")
    ] = None,
    items: _ItemsOption = None,
    user_features: Annotated[str | None, _features("user")] = None,
    item_features: Annotated[str | None, _features("item")] = None,
    **options: Any,
) -> "Run":
    """Train a recommender."""
    from thetakit.api import train_ratings as ratings

    columns = {"user": user, "item": item, "rating": rating, "time": time}
    tables = {"items": items, "user_features": user_features, "item_features": item_features}
    return ratings.train_ratings(data, **columns, **tables, **options)


def recommend(
    run: RunArgument,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="Repeatable. Default: every user.")] = None,
    n: Annotated[int, typer.Option("-n", metavar="N", help="Items in a list.")] = 10,
    rated: Annotated[
        list[str] | None, typer.Option(metavar="ITEM=RATING", help="A new user's rating of an id or title. Repeatable.")
    ] = None,
    ratings: Annotated[
        str | None, typer.Option(metavar="FILE", help="Ratings by new users: item, rating and perhaps user.")
    ] = None,
    similar: Annotated[
        list[str] | None, typer.Option(metavar="ITEM", help="List the items nearest to this id or title. Repeatable.")
    ] = None,
    items: _ItemsOption = None,
    caution: Annotated[
        float | None, typer.Option(metavar="C", help="How far to distrust items with few ratings. Default: 5.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Default: print the rows.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Of a text table, if not UTF-8.")] = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """List the best unseen items for users, or similar items."""
    from thetakit.api.run import load
    from thetakit.runs.tables import check_table_file

    if out is not None:
        check_table_file(out, overwrite)
    if rated and ratings is not None:
        raise InputError("--rated and --ratings both give a new user's ratings. Give only one.")
    options = given(
        ratings=_ratings(rated) if rated else ratings,
        similar=similar or None,
        items=items,
        caution=caution,
        encoding=encoding,
        threads=threads,
    )
    write_frames([load(run).recommend(user or None, n, **options).round(4)], out)


def _ratings(texts: list[str]) -> dict[str, float]:
    ratings: dict[str, float] = {}
    for text in texts:
        item, _, rating = (part.strip() for part in text.rpartition("="))
        if not item or not re.fullmatch(r"[-+]?\d*\.?\d+", rating):
            raise InputError(f"--rated {text} should have the form ITEM=RATING, for example --rated 318=4.5.")
        if item in ratings:
            raise InputError(f"--rated names {item} twice. Give it once.")
        ratings[item] = float(rating)
    return ratings
