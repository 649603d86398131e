"""The command that trains a classifier of sequences or short texts."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from thetakit.cli.output import column_option

if TYPE_CHECKING:
    from thetakit.api.run import Run


def train_sequences(
    data: Annotated[str, typer.Argument(metavar="FILE", help="A .ts or .npz file, or a table of steps or texts.")],
    target: Annotated[str | None, column_option("The class. Default: a column named like label.")] = None,
    id: Annotated[str | None, column_option("Which sequence a row belongs to. Default: one named like id.")] = None,
    time: Annotated[str | None, column_option("What orders a sequence's rows. Default: one named like time.")] = None,
    text: Annotated[str | None, column_option("Classify this column's texts, one a row.")] = None,
    drop: Annotated[list[str] | None, column_option("Leave a column out. Repeatable.")] = None,
    channel: Annotated[
        list[str] | None, column_option("A column of values. Repeatable. Default: all that change.")
    ] = None,
    time_axis: Annotated[
        int | None, typer.Option(metavar="1|2", help="Which axis of an array counts the steps.")
    ] = None,
    group: Annotated[
        str | None, column_option("Sequences of one group are never split. Default: found. Or none.")
    ] = None,
    positive: Annotated[str | None, typer.Option(metavar="LABEL", help="The class to detect.")] = None,
    **options: Any,
) -> "Run":
    """Classify recordings or short texts."""
    from thetakit.api import training

    columns: dict[str, Any] = {
        "target": target,
        "id": id,
        "time": time,
        "text": text,
        "drop": drop or (),
        "channel": channel or (),
        "group": group,
    }
    return training.train_sequences(data, **columns, time_axis=time_axis, positive=positive, **options)
