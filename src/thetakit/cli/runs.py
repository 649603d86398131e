"""Commands that use a saved run."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thetakit.cli.output import JsonOption, OverwriteOption, print_json, print_scores, print_table, write_frames
from thetakit.core.progress import printable, say
from thetakit.core.wording import robustness_table

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `thetakit train` wrote.")]
EncodingOption = Annotated[str | None, typer.Option(metavar="NAME", help="Of a text table, if not UTF-8.")]
SheetOption = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")]
ThreadsOption = Annotated[int | None, typer.Option(metavar="N", help="Default: every core.")]


def given(**options: Any) -> dict[str, Any]:
    """The options that were really given, so that a run can refuse those that do not apply to it."""
    return {name: value for name, value in options.items() if value is not None and value is not False}


def predict(
    run: RunArgument,
    data: Annotated[str, typer.Argument(metavar="DATA", help="A picture, a folder of them, or a table.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Default: print the rows.")] = None,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", help="Leave the prediction empty below this confidence.")
    ] = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Predict for new data with a saved run."""
    from thetakit.runs.output import check_output_file
    from thetakit.workflow.run import load

    if out is not None:
        check_output_file(out, overwrite)
    options = given(min_confidence=min_confidence, encoding=encoding, sheet=sheet, threads=threads)
    empty: list[int] = []

    def counted(batch: Any) -> Any:
        empty.append(batch["prediction"].isna().sum())
        return batch

    rows = write_frames(map(counted, load(run).predict_batches(data, **options)), out)
    if min_confidence is not None:
        say(f"Abstained on {sum(empty):,} of {rows:,}.")


def evaluate(
    run: RunArgument,
    data: Annotated[str, typer.Argument(metavar="DATA", help="Labelled data, in any form that training takes.")],
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a report.")] = None,
    robustness: Annotated[
        bool, typer.Option("--robustness", help="For images: also score turned, darkened and blurred copies.")
    ] = False,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Score a saved run on labelled data."""
    from thetakit.workflow.run import load, summarise

    options = given(robustness=robustness, encoding=encoding, sheet=sheet, threads=threads)
    record = load(run)._evaluate(data, report, overwrite, options).record
    if as_json:
        print_json(summarise(record))
        return
    print_scores(record)
    if robustness:
        print()
        print_table(*robustness_table(record["robustness"]), left=2)
        print("", *record["robustness"]["advice"], sep="\n")
    if report is not None:
        print(printable(f"Report: {report}"))


def export(
    run: RunArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A name ending in .onnx, or for ratings in .parquet.")],
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a run's model as ONNX, or a recommender's vectors as Parquet."""
    from thetakit.workflow.run import load

    facts = load(run).export(out, overwrite=overwrite)
    if as_json:
        print_json(facts)
    elif "rank" in facts:
        print(
            printable(f"Wrote {facts['users']:,} users and {facts['items']:,} items of rank {facts['rank']} to {out}.")
        )
    else:
        print(printable(f"Inputs:  {', '.join(facts['inputs'])}\nOutputs: {', '.join(facts['outputs'])}"))
        print(f"ONNX Runtime agrees on {facts['checked_samples']:,} sample(s), to {facts['largest_difference']:.1g}.")
        print(printable(f"Wrote {facts['bytes']:,} bytes to {out}."))
