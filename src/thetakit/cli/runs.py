"""Commands that use a saved run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thetakit.cli.output import (
    THRESHOLD_HELP,
    JsonOption,
    OverwriteOption,
    RunArgument,
    ThreadsOption,
    given,
    print_result,
    write_frames,
)
from thetakit.core.progress import say

if TYPE_CHECKING:
    import pandas as pd

TableOutOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A name ending in .csv, .tsv, .csv.gz or .parquet. Default: print.")
]
ThresholdOption = Annotated[str | None, typer.Option(metavar="RULE", help=f"{THRESHOLD_HELP} Default: the run's.")]
PositiveOption = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The class that --threshold decides for. Default: the run's.")
]


def predict(
    run: RunArgument,
    data: Annotated[str, typer.Argument(metavar="DATA", help="A picture, a folder of them, or a table.")],
    out: TableOutOption = None,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", help="Leave the prediction empty below this confidence.")
    ] = None,
    threshold: ThresholdOption = None,
    positive: PositiveOption = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="P", help="For a number: the share of true values from `low` to `high`. Default: 0.95."),
    ] = None,
    sort_into: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="For pictures: copy each into a folder for its class.")
    ] = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
    **reading: Any,
) -> None:
    """Predict for new data with a saved run."""
    from thetakit.api.run import load
    from thetakit.runs.tables import reserved_table

    options = given(
        min_confidence=min_confidence,
        threshold=threshold,
        positive=positive,
        interval=interval,
        sort_into=sort_into,
        threads=threads,
    )
    empty: list[int] = []

    def counted(batch: "pd.DataFrame") -> "pd.DataFrame":
        empty.append(batch["prediction"].isna().sum())
        return batch

    with reserved_table(out, overwrite, inputs=[data]):
        rows = write_frames(map(counted, load(run).predict_batches(data, **options, **reading)), out)
    if min_confidence is not None:
        say(f"Abstained on {sum(empty):,} of {rows:,}.")


def evaluate(
    run: RunArgument,
    data: Annotated[str, typer.Argument(metavar="DATA", help="Labelled data, in any form that training takes.")],
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a report.")] = None,
    threshold: ThresholdOption = None,
    positive: PositiveOption = None,
    robustness: Annotated[
        bool, typer.Option("--robustness", help="For images: also score turned, darkened and blurred copies.")
    ] = False,
    by: Annotated[
        str | None, typer.Option(metavar="COL", help="For images: also score by this column of the label table.")
    ] = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
    **reading: Any,
) -> None:
    """Score a saved run on labelled data."""
    from thetakit.api.run import load

    options = given(threshold=threshold, positive=positive, robustness=robustness, by=by, threads=threads)
    print_result(load(run).evaluate(data, report=report, overwrite=overwrite, **options, **reading), as_json, report)


def explain(
    run: RunArgument,
    data: Annotated[str, typer.Argument(metavar="DATA", help="Pictures or a table, as for predict.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="For a table, a file. For pictures, a folder, a .png or an .html."),
    ] = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
    **reading: Any,
) -> None:
    """Show why each sample gets its prediction."""
    from thetakit.api.run import load

    explained = load(run).explain(data, out, overwrite=overwrite, **given(threads=threads), **reading)
    if out is None:
        write_frames([explained], None)
    else:
        say(f"Wrote the explanations of {len(explained):,} sample(s) to {out}.")


def suggest(
    run: RunArgument,
    data: Annotated[str, typer.Argument(metavar="DATA", help="Pictures without labels.")],
    n: Annotated[int, typer.Option("-n", metavar="N", help="How many to suggest.")] = 20,
    out: TableOutOption = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
    **reading: Any,
) -> None:
    """Choose the pictures whose labels would teach a run most."""
    from thetakit.api.run import load
    from thetakit.runs.tables import reserved_table

    with reserved_table(out, overwrite, inputs=[data]):
        write_frames([load(run).suggest(data, n, **given(threads=threads), **reading)], out)


def export(
    run: RunArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A name ending in .onnx, or for ratings in .parquet.")],
    portable: Annotated[
        bool, typer.Option("--portable", help="Only numbers go in and out. Pictures get a fixed size, for OpenCV.")
    ] = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a run's model as ONNX, or a recommender's vectors as Parquet."""
    from thetakit.api.run import load

    print_result(load(run).export(out, portable=portable, overwrite=overwrite), as_json)
