"""Internal: the command line. Arguments, printing and exit codes; commands import their work when they run."""

import os
import sys

import typer

from thetakit.cli import augment, evaluation, forecast, images, models, ratings, runs, sequences, stylize, table
from thetakit.cli.output import print_warning
from thetakit.cli.training import training_command
from thetakit.core.errors import InputError, warnings_to
from thetakit.core.launch import launched, memory_limits
from thetakit.core.progress import printable

_PLAIN = {"no_args_is_help": True, "rich_markup_mode": None, "context_settings": {"max_content_width": 110}}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, **_PLAIN)  # type: ignore[arg-type]
train = typer.Typer(help="Train a model, score it on held-out data and write a report.", **_PLAIN)  # type: ignore[arg-type]

app.add_typer(train, name="train")
train.command("images")(training_command(images.train_images))
train.command("table")(training_command(table.train_table, table.print_coefficients))
train.command("ratings")(training_command(ratings.train_ratings))
train.command("sequences")(training_command(sequences.train_sequences))
train.command("forecast")(training_command(forecast.train_forecast))
app.command()(images.demo)
app.command()(runs.predict)
app.command()(runs.evaluate)
app.command()(evaluation.compare)
app.command()(evaluation.score)
app.command()(ratings.recommend)
app.command()(runs.export)
app.command()(augment.augment)
app.command()(stylize.stylize)
app.command()(models.models)


def _print_version(asked: bool) -> None:
    if asked:
        from thetakit import __version__

        print(f"thetakit {__version__}")
        raise typer.Exit


@app.callback()
def _thetakit(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    """From your files to a trained model and an evaluation you can trust. Start with `thetakit demo`."""
    from thetakit.core.progress import showing_progress

    rank, ranks = launched()
    if ranks > 1 and context.invoked_subcommand != "train":
        raise InputError(f"Only `train` can be distributed. Run `{context.invoked_subcommand}` without torchrun.")
    if rank == 0:
        context.with_resource(showing_progress())
    context.with_resource(warnings_to(print_warning))


def main(arguments: list[str] | None = None) -> None:
    if memory_limits():
        # Arrow's own allocator reserves a gigabyte that it does not use, and such limits count that.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    try:
        app(arguments, prog_name="thetakit")
    except InputError as error:
        _fail(error.message)
    except OSError as error:
        _fail(f"{os.fsdecode(error.filename)}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        _fail("This job does not fit in memory. Use fewer or smaller samples, or a smaller model.")


def _fail(message: str) -> None:
    rank, ranks = launched()
    print(f"Error{f' on rank {rank}' * (ranks > 1)}: {printable(message)}", file=sys.stderr)
    sys.exit(2)
