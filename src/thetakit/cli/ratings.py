"""The commands that train on ratings and recommend."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thetakit.cli.output import OverwriteOption, RunArgument, ThreadsOption, given, write_frames
from thetakit.cli.runs import TableOutOption
from thetakit.core.errors import InputError

if TYPE_CHECKING:
    from thetakit.api.run import Run

_ItemsOption = Annotated[str | None, typer.Option(metavar="FILE", help="A table of item ids and their titles.")]


def _column(holds: str) -> Any:
    return typer.Option(metavar="COL", help=f"The column of {holds}. Default: by its name or place.")


def _features(what: str) -> Any:
    return typer.Option(metavar="FILE", help=f"For fm: a table of {what} ids with numbers, categories or a|b tags.")


def train_ratings(
    data: Annotated[str, typer.Argument(metavar="FILE", help="A table of users and items, or a folder of them.")],
    user: Annotated[str | None, _column("user ids")] = None,
    item: Annotated[str | None, _column("item ids")] = None,
    rating: Annotated[str | None, _column("ratings or counts")] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COL", help="Hold out the latest rows of the whole log by this column.")
    ] = None,
    implicit: Annotated[
        bool | None,
        typer.Option("--implicit/--no-implicit", help="The rows are clicks or purchases. Default: by the columns."),
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(metavar="random|time|user-time", help="Hold out random pairs, the latest, or each user's latest."),
    ] = None,
    items: _ItemsOption = None,
    user_features: Annotated[str | None, _features("user")] = None,
    item_features: Annotated[str | None, _features("item")] = None,
    **options: Any,
) -> "Run":
    """Train a recommender on ratings, clicks or purchases."""
    from thetakit.api import training

    columns = given(user=user, item=item, rating=rating, time=time, split=split)
    tables = given(items=items, user_features=user_features, item_features=item_features)
    return training.train_ratings(data, implicit=implicit, **columns, **tables, **options)


def recommend(
    run: RunArgument,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="Repeatable. Default: every user.")] = None,
    n: Annotated[int, typer.Option("-n", metavar="N", help="Items in a list.")] = 10,
    rated: Annotated[
        list[str] | None, typer.Option(metavar="ITEM=RATING", help="A new user's rating of an id or title. Repeatable.")
    ] = None,
    basket: Annotated[
        list[str] | None, typer.Option(metavar="ITEM", help="An id or title that was just bought or seen. Repeatable.")
    ] = None,
    ratings: Annotated[
        str | None, typer.Option(metavar="FILE", help="New ratings or purchases: item, rating and perhaps user.")
    ] = None,
    similar: Annotated[
        list[str] | None, typer.Option(metavar="ITEM", help="List the items nearest to this id or title. Repeatable.")
    ] = None,
    items: _ItemsOption = None,
    caution: Annotated[
        float | None, typer.Option(metavar="C", help="Rank by predicted rating alone, less C times its doubt; try 5.")
    ] = None,
    out: TableOutOption = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
    **reading: Any,
) -> None:
    """List the best unseen items for users or a basket, or similar items."""
    from thetakit.api.run import load
    from thetakit.runs.tables import reserved_table

    if rated and ratings is not None:
        raise InputError("--rated and --ratings both give a new user's ratings. Give only one.")
    options = given(
        ratings=_ratings(rated) if rated else ratings,
        similar=similar or None,
        items=items,
        caution=caution,
        basket=basket or None,
        threads=threads,
    )
    with reserved_table(out, overwrite, inputs=[ratings, items]):
        write_frames([load(run).recommend(user or None, n, **options, **reading).round(4)], out)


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
