"""Commands that judge predictions without making any."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thetakit.cli.output import JsonOption, OverwriteOption, print_json, print_scores, print_table
from thetakit.core.progress import printable
from thetakit.core.wording import metric_title, metric_value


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
    from thetakit.api.score import scored_file

    scored = scored_file(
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
    if as_json:
        print_json(scored.summary())
        return
    print_scores(scored.scores, len(scored.held))
    if report is not None:
        print(printable(f"Report: {report}"))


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

    result = compare_runs(*runs, metric=metric, on=on, **reading)
    if as_json:
        print_json(result)
        return
    name = result["metric"]
    rows = [
        [run["run"], run["model"], metric_value(name, run["value"]), _interval(name, run)] for run in result["runs"]
    ]
    print_table(["Run", "Model", metric_title(name), "95% interval"], rows, left=2)
    print()
    rows = [
        [
            pair["first"],
            pair["second"],
            metric_value(name, pair["difference"]),
            _interval(name, pair),
            "<0.001" if pair["p_value"] < 0.001 else f"{pair['p_value']:.3f}",
            "yes" if pair["differ"] else "not shown",
        ]
        for pair in result["pairs"]
    ]
    print_table(["Run", "Against", "Difference", "95% interval", "p", "Differ"], rows, left=2)
    print(printable(f"\n{_conclusion(result)}"))


def _conclusion(result: dict[str, Any]) -> str:
    best, pairs = result["runs"][0]["run"], result["pairs"]
    level = [pair["second"] for pair in pairs if pair["first"] == best and not pair["differ"]]
    verdict = f"{best} is really better than {'the others' if len(pairs) > 1 else pairs[0]['second']}."
    if level:
        verdict = f"No real difference is shown between {best} and {' or '.join(level)}: the gap could be chance."
    samples = f"the same {result['rows']:,} samples"
    if any(run["rows"] > result["rows"] for run in result["runs"]):
        samples = f"the {result['rows']:,} samples that every run held out"
    corrected = ", with Holm's correction of p" if len(pairs) > 1 else ""
    return f"{verdict}\nBy the {pairs[0]['test']} test on {samples}{corrected}."


def _interval(metric: str, entry: dict[str, Any]) -> str:
    from thetakit.evaluation.scores import Estimate

    return Estimate(None, entry["low"], entry["high"], entry.get("reason")).interval_text(metric)
