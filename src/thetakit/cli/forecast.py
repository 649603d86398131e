"""The command that trains a forecaster."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from thetakit.cli.output import column_option

if TYPE_CHECKING:
    from thetakit.api.run import Run


def train_forecast(
    data: Annotated[str, typer.Argument(metavar="FILE", help="A table with one row for each series and time.")],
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
    **options: Any,
) -> "Run":
    """Forecast one dated series or many, and compare with the simple answers."""
    from thetakit.api import training

    columns: dict[str, Any] = {"time": time, "covariate": covariate or (), "drop": drop or (), "order": order}
    columns |= {"series": series, "known": known or ()}
    return training.train_forecast(data, target, horizon=horizon, **columns, **options)
