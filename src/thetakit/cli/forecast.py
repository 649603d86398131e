"""The command that trains a forecaster."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from thetakit.cli.output import column_option

if TYPE_CHECKING:
    from thetakit.api.run import Run


def train_forecast(
    data: Annotated[str, typer.Argument(metavar="FILE", help="A table of one series or many, or a log of events.")],
    horizon: Annotated[int, typer.Option(metavar="N", help="How many steps ahead to forecast.")],
    target: Annotated[str | None, column_option("The series to forecast.")] = None,
    time: Annotated[str | None, column_option("Dates or step numbers. Default: the column of dates.")] = None,
    series: Annotated[
        list[str] | None, column_option("Which series a row belongs to. Repeatable. Default: found if times repeat.")
    ] = None,
    known: Annotated[
        list[str] | None, column_option("An input whose future is known, such as a price. Repeatable.")
    ] = None,
    covariate: Annotated[
        list[str] | None, column_option("A column whose past may help. Repeatable. Default: all other numbers.")
    ] = None,
    drop: Annotated[list[str] | None, column_option("Leave a column out. Repeatable.")] = None,
    order: Annotated[
        str | None, typer.Option(metavar="oldest-first|newest-first", help="For a table without times.")
    ] = None,
    aggregate: Annotated[
        str | None, typer.Option(metavar="sum|mean|count", help="For a log of events: how rows make one value a step.")
    ] = None,
    every: Annotated[
        str | None, typer.Option(metavar="hour|day|week|month|...", help="With --aggregate: the length of a step.")
    ] = None,
    weeks_from_monday: Annotated[
        bool, typer.Option("--weeks-from-monday", help="For week numbers that are not ISO's. Default: from Sunday.")
    ] = False,
    **options: Any,
) -> "Run":
    """Forecast one dated series or many, and compare with the simple answers."""
    from thetakit.api import training

    columns: dict[str, Any] = {"time": time, "covariate": covariate or (), "drop": drop or (), "order": order}
    columns |= {"series": series, "known": known or ()}
    rows: dict[str, Any] = {"aggregate": aggregate, "every": every, "weeks_from_monday": weeks_from_monday}
    return training.train_forecast(data, target, horizon=horizon, **columns, **rows, **options)
