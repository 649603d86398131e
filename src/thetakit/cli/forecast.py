"""The command that trains a forecaster."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from thetakit.cli.output import column_option

if TYPE_CHECKING:
    from thetakit.api.run import Run


def train_forecast(
    data: Annotated[str, typer.Argument(metavar="FILE", help="A table with one row for each time.")],
    horizon: Annotated[int, typer.Option(metavar="N", help="How many steps ahead to forecast.")],
    target: Annotated[str | None, column_option("The series to forecast.")] = None,
    time: Annotated[str | None, column_option("Dates or step numbers. Default: the column of dates.")] = None,
    covariate: Annotated[
        list[str] | None, column_option("A column whose past may help. Repeatable. Default: all other numbers.")
    ] = None,
    drop: Annotated[list[str] | None, column_option("Leave a column out. Repeatable.")] = None,
    **options: Any,
) -> "Run":
    """Forecast a dated series, and compare with the simple answers."""
    from thetakit.api import train_forecast as forecast

    columns: dict[str, Any] = {"time": time, "covariate": covariate or (), "drop": drop or ()}
    return forecast.train_forecast(data, target, horizon=horizon, **columns, **options)
