"""Internal: the command line. Arguments, printing and exit codes; commands import their work when they run."""

import atexit
import gc
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer

from thetakit.cli import (
    augment,
    cache,
    evaluation,
    forecast,
    images,
    label,
    models,
    ratings,
    review,
    runs,
    sequences,
    serve,
    stylize,
    table,
)
from thetakit.cli.endings import reporting_failures, stopping_on_signals
from thetakit.cli.output import print_warning
from thetakit.cli.reading import ALL_FLAGS, PICTURE_FLAGS, SERIES_FLAGS, TABLE_FLAGS, GroupedHelp, with_reading_flags
from thetakit.cli.streams import guarded_streams
from thetakit.cli.training import training_command
from thetakit.core.errors import InputError, warnings_to
from thetakit.core.launch import launched, memory_limits, shorten_spinning
from thetakit.core.scratch import remove_abandoned

_PLAIN = {"no_args_is_help": True, "rich_markup_mode": None, "context_settings": {"max_content_width": 110}}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, **_PLAIN)  # type: ignore[arg-type]
train = typer.Typer(help="Train a model, score it on held-out data and write a report.", **_PLAIN)  # type: ignore[arg-type]

app.add_typer(train, name="train")
for _name, _command, _reading_flags in (
    ("images", training_command(images.train_images), TABLE_FLAGS | PICTURE_FLAGS),
    ("table", training_command(table.train_table, table.print_model), TABLE_FLAGS),
    ("ratings", training_command(ratings.train_ratings), TABLE_FLAGS),
    ("sequences", training_command(sequences.train_sequences), TABLE_FLAGS),
    ("forecast", training_command(forecast.train_forecast), TABLE_FLAGS | SERIES_FLAGS),
):
    train.command(_name, cls=GroupedHelp)(with_reading_flags(_command, _reading_flags))

# Each command, with the reading flags that it takes.
_COMMANDS: list[tuple[Callable[..., None], dict[str, Any]]] = [
    (images.demo, {}),
    (label.label, label.READING_FLAGS),
    (review.audit, TABLE_FLAGS | PICTURE_FLAGS),
    (runs.predict, ALL_FLAGS),
    (runs.evaluate, ALL_FLAGS),
    (runs.explain, TABLE_FLAGS | PICTURE_FLAGS),
    (runs.suggest, TABLE_FLAGS | PICTURE_FLAGS),
    (evaluation.compare, ALL_FLAGS),
    (evaluation.score, TABLE_FLAGS),
    (ratings.recommend, TABLE_FLAGS),
    (runs.export, {}),
    (serve.serve, {}),
    (augment.augment, {}),
    (stylize.stylize, {}),
    (models.models, {}),
    (cache.cache, {}),
]
for _command, _reading_flags in _COMMANDS:
    app.command(cls=GroupedHelp)(with_reading_flags(_command, _reading_flags))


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
    with suppress(FileNotFoundError):  # There may be no temporary folder.
        remove_abandoned(Path(tempfile.gettempdir()))
    if rank == 0:
        context.with_resource(showing_progress())
    context.with_resource(warnings_to(print_warning))


def _collect_garbage_rarely() -> None:
    """Full collections, also the one at exit, walk through every library, and take a quarter of a small job."""
    gc.set_threshold(2000, 10, 100)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        _collect_garbage_rarely()
    shorten_spinning()
    if memory_limits():
        # Arrow's own allocator reserves a gigabyte that it does not use, and such limits count that.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    with guarded_streams(), stopping_on_signals(owns_process=arguments is None), reporting_failures():
        # On Windows, Typer would replace a pattern such as that of --ignore by the files that it matches here.
        app(arguments, prog_name="thetakit", windows_expand_args=False)
