"""Commands that judge predictions without making any."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thetakit.cli.output import JsonOption, OverwriteOption, print_result


def score(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table with one row a sample.")],
    truth: Annotated[str, typer.Option(metavar="COL", help="The true class or number.")],
    prediction: Annotated[str | None, typer.Option(metavar="COL", help="The predicted class or number.")] = None,
    scores: Annotated[
        list[str] | None,
        typer.Option("--score", metavar="COL", help="The positive class's score; or repeat it, once a class."),
    ] = None,
    positive: Annotated[str | None, typer.Option(metavar="LABEL", help="The class to detect.")] = None,
    weight: Annotated[str | None, typer.Option(metavar="COL", help="How much each row counts.")] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Intervals treat its groups, and not the rows, as independent.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="classification, multilabel or regression. Default: guessed."),
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a report.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Seed of the bootstrap.")] = 0,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
    **reading: Any,
) -> None:
    """Score a file of predictions from any tool."""
    from thetakit.api.score import score as score_file

    result = score_file(
        file,
        truth=truth,
        prediction=prediction,
        score=scores or (),
        positive=positive,
        weight=weight,
        task=task,
        report=report,
        overwrite=overwrite,
        seed=seed,
        group=group,
        **reading,
    )
    print_result(result, as_json, report)


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN RUN...", help="Runs on the same kind of data.")],
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the one that heads the reports.")] = None,
    on: Annotated[
        str | None, typer.Option(metavar="DATA", help="Score them on this. Default: the samples that all held out.")
    ] = None,
    as_json: JsonOption = False,
    **reading: Any,
) -> None:
    """Test whether runs really differ."""
    from thetakit.api.compare import compare as compare_runs

    print_result(compare_runs(*runs, metric=metric, on=on, **reading), as_json)
