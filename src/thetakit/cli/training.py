"""The flags that every `train` command takes, written once."""

import json
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thetakit.cli.output import THRESHOLD_HELP, JsonOption, OverwriteOption, print_run
from thetakit.cli.reading import own_parameters, with_parameters
from thetakit.core.errors import InputError
from thetakit.core.launch import launched

if TYPE_CHECKING:
    from thetakit.api.run import Run


def _flag(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


def _shared_flags(
    out: Annotated[Path | None, _flag(metavar="RUN", help="Folder for the run. Default: runs/<data name>.")] = None,
    model: Annotated[str, _flag(metavar="NAME", help="See `thetakit models`. Default: auto.")] = "auto",
    test: Annotated[str | None, _flag(metavar="DATA", help="Separate test data.")] = None,
    test_fraction: Annotated[float | None, _flag(metavar="F", help="Share set aside to test. Default: 0.2.")] = None,
    validation_fraction: Annotated[
        float | None, _flag(metavar="F", help="Share of the rest that picks epoch and settings. Default: 0.05-0.15.")
    ] = None,
    settings: Annotated[
        list[str] | None, _flag("--set", metavar="NAME=VALUE", help="A setting of the model. Repeatable.")
    ] = None,
    search: Annotated[
        list[str] | None, _flag(metavar="NAME=A,B", help="Values of a setting to choose among. Repeatable.")
    ] = None,
    cv: Annotated[int | None, _flag(metavar="K", help="Cross-validate with K folds.")] = None,
    repeats: Annotated[int, _flag(metavar="R", help="Rounds of --cv, each reshuffled.")] = 1,
    final: Annotated[
        str | None, _flag(metavar="refit|average", help="Refit on all but the test data, or average the folds.")
    ] = None,
    threshold: Annotated[str | None, _flag(metavar="RULE", help=THRESHOLD_HELP)] = None,
    time_budget: Annotated[float | None, _flag(metavar="SECONDS", help="Time for all fitting together.")] = None,
    seed: Annotated[int, _flag(metavar="N", help="Seed of the split and the model. Default: 0.")] = 0,
    threads: Annotated[int | None, _flag(metavar="N", help="Default: every core.")] = None,
    device: Annotated[str, _flag(metavar="auto|cpu|cuda|mps", help="Where networks train. Default: auto.")] = "auto",
    resume: Annotated[bool, typer.Option("--resume", help="Go on with an interrupted job.")] = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Only the signature is used."""


def training_command(
    train: Callable[..., "Run"], describe: Callable[["Run"], None] | None = None
) -> Callable[..., None]:
    """Make a command of `train(<its own flags>, **options)`, where `options` are those of TrainOptions.

    `describe` prints what is particular to the data kind, above the scores.
    """

    @wraps(train, assigned=("__name__", "__doc__"))
    def command(*, as_json: bool, settings: list[str] | None, search: list[str] | None, **arguments: Any) -> None:
        chosen = {name: _value(text) for name, text in _assignments("--set", settings).items()}
        # A comma inside brackets belongs to one value, as in hidden=[64,64],[128].
        grid = {
            name: [_value(part) for part in re.split(r",(?![^\[]*\])", text)]
            for name, text in _assignments("--search", search).items()
        }
        run = train(settings=chosen, search=grid, **arguments)
        if launched()[0]:
            return
        if describe and not as_json:
            describe(run)
        print_run(run, as_json)

    return with_parameters(command, [*own_parameters(train), *own_parameters(_shared_flags)])


def _assignments(flag: str, texts: list[str] | None) -> dict[str, str]:
    assignments: dict[str, str] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        name = name.replace("-", "_")
        if not name or not value:
            raise InputError(f"{flag} {text} should have the form NAME=VALUE, for example {flag} alpha=0.1.")
        if name in assignments:
            raise InputError(f"{flag} names {name} twice. Give it once.")
        assignments[name] = value
    return assignments


def _value(text: str) -> object:
    """A number, true, false, none, a list such as 128,64 or [128, 64], or else the text itself."""
    text = text.strip()
    words = {"true": True, "false": False, "none": None}
    if text.lower() in words:
        return words[text.lower()]
    for parse in (int, float, json.loads, lambda listed: json.loads(f"[{listed}]")):
        try:
            return parse(text)
        except ValueError:
            continue
    return text
