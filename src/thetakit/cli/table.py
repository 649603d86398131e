"""The command that trains on a table."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from thetakit.cli.output import column_option, print_table
from thetakit.core.errors import InputError
from thetakit.core.progress import printable

if TYPE_CHECKING:
    from thetakit.api.run import Run
    from thetakit.kinds.table.record import CoefficientTable, EffectTable

_MOST_PRINTED, _EXCERPT, _PHRASES = 120, 25, 8


def train_table(
    data: Annotated[
        str, typer.Argument(metavar="FILE", help="CSV, TSV, xlsx, libsvm, Parquet or a folder of it; - reads a pipe.")
    ],
    target: Annotated[str | None, column_option("The column to predict.")] = None,
    exposure: Annotated[str | None, column_option("Time or size that a count is proportional to.")] = None,
    offset: Annotated[str | None, column_option("Added to each row's score, with no coefficient.")] = None,
    weight: Annotated[str | None, column_option("How much each row counts.")] = None,
    frequency_weights: Annotated[
        bool, typer.Option("--frequency-weights", help="A weight is the number of cases that its row stands for.")
    ] = False,
    drop: Annotated[list[str] | None, column_option("Leave a column out. Repeatable.")] = None,
    keep: Annotated[
        list[str] | None, column_option("Use a column that would be left out as an id. Repeatable.")
    ] = None,
    categorical: Annotated[list[str] | None, column_option("Read numbers as levels or classes. Repeatable.")] = None,
    text: Annotated[list[str] | None, column_option("Read a column as text, by its words. Repeatable.")] = None,
    reference: Annotated[
        list[str] | None, typer.Option(metavar="COL=LEVEL", help="The level that others are compared with.")
    ] = None,
    positive: Annotated[str | None, typer.Option(metavar="LABEL", help="The class to detect.")] = None,
    group: Annotated[str | None, column_option("Rows of one group are never split. Default: found. Or none.")] = None,
    time: Annotated[str | None, column_option("The latest rows are held out.")] = None,
    term: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPEC",
            help="A term of the additive model: spline(COL), linear(COL), log(COL), bands(COL,EDGE,...), "
            "increasing(COL), decreasing(COL), cycle(COL,PERIOD) or pair(COL,COL). Repeatable.",
        ),
    ] = None,
    **options: Any,
) -> "Run":
    """Fit a model to a table."""
    from thetakit.api import training

    return training.train_table(
        data,
        target,
        exposure=exposure,
        offset=offset,
        weight=weight,
        frequency_weights=frequency_weights,
        drop=drop or (),
        keep=keep or (),
        categorical=categorical or (),
        text=text or (),
        reference=_references(reference or []),
        positive=positive,
        group=group,
        time=time,
        terms=term or (),
        **options,
    )


def _references(texts: list[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise InputError(f"--reference {text} should have the form COL=LEVEL, for example --reference tension=L.")
    return dict(text.split("=", 1) for text in texts)


def print_model(run: "Run") -> None:
    from thetakit.api.run import contents
    from thetakit.kinds.table.effects import describe_correlated

    saved = contents(run)
    artefacts, record = saved.artefacts, saved.record
    if artefacts.coefficients:
        _print_coefficients(artefacts.coefficients)
    elif artefacts.effects:
        _print_effects(artefacts.effects)
        for group in record.details.correlated:
            print(printable(describe_correlated(group)))
    elif record.model == "ngrams":
        _print_phrases(run)
    if record.latest and record.scores:
        print(printable(f"\n{record.latest.beside(record.scores)}"))


def _print_phrases(run: "Run") -> None:
    phrases = run.estimator.phrases()
    print("\nThe most telling phrases:")
    for (column, side), own in list(phrases.groupby(["column", "speaks_for"], sort=False))[:_EXCERPT]:
        print(printable(f"  {column}, for {side}: {' | '.join(own['phrase'][:_PHRASES])}"))


def _print_effects(table: "EffectTable") -> None:
    from thetakit.kinds.table.effects import overview

    headings, rows, count = overview(table)
    # The cells of a pair have long names, and the report draws them.
    if columns := [row for row in rows if " × " not in row[0]]:
        rows = columns
    print(printable("\nEffects, as relativities:" if table.multiplies else f"\nEffects on {table.scale}:"))
    print_table(headings, rows)
    shown = f"Shown: {len(rows)} of {count} terms. " if count > len(rows) else ""
    print(f"{shown}Each is measured from the average row; effects.csv has every level.")


def _print_coefficients(table: "CoefficientTable") -> None:
    rows = table.rows()
    print(printable(f"\nCoefficients, as changes in {table.scale}:"))
    shown = rows if len(rows) <= _MOST_PRINTED else [rows[at] for at in table.clearest[:_EXCERPT]]
    print_table(table.headings, shown, left=table.headings.index("term") + 1)
    if len(shown) < len(rows):
        print(f"Shown: the {len(shown)} clearest effects. run.json lists {len(rows):,}.")
    print(printable("\n".join(table.remarks)))
