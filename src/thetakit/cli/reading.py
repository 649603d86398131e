"""The flags that settle how a file is read, written once and shown as one group of `--help`."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

_GROUP = "Reading the files (only needed where a message asks for one)"


def _flag(kind: Any, metavar: str, help: str, *names: str) -> Any:
    option = typer.Option(*names, metavar=metavar, help=help, show_default=False, rich_help_panel=_GROUP)
    return Annotated[kind | None, option]


TABLE_FLAGS = {
    "encoding": _flag(str, "NAME", "Of a text table, if not UTF-8."),
    "sheet": _flag(str, "NAME", "The sheet of a workbook."),
    "header": _flag(bool, "", "Whether the first row holds names.", "--header/--no-header"),
    "decimal": _flag(str, "point|comma", "The decimal mark."),
    "date_format": _flag(str, "FORMAT", "How dates are written, such as DD/MM/YYYY."),
    "latest_year": _flag(int, "YEAR", "The latest year that two digits can stand for."),
    "missing": _flag(list[str], "[COL=]VALUE", "A value that stands for a missing one. Repeatable."),
    "letter_case": _flag(str, "keep|ignore", "Whether labels that differ only in case are different."),
}
SERIES_FLAGS = {
    "timezone": _flag(str, "ZONE", "For a series in local time, such as Europe/Berlin."),
    "gaps": _flag(str, "zero|repeat", "What an absent step of a series stands for."),
}
PICTURE_FLAGS = {
    "label_separator": _flag(str, "TEXT", "What parts several labels of a picture: a character, space, rows or none."),
    "label_pattern": _flag(str, "REGEX", "Finds the label in a file's name, in its first pair of brackets."),
    "pictures": _flag(list[str], "FOLDER", "Where the pictures that a table names are. Repeatable."),
    "ignore": _flag(list[str], "PATTERN", "Leave out the pictures whose names match. Repeatable."),
    "subfolders": _flag(str, "groups|classes|ignore", "What the subfolders of a class stand for."),
    "pixel_range": _flag(str, "LOW,HIGH", "The values of black and white in 16-bit or float pictures."),
    "pages": _flag(str, "first|channels", "What to take from a TIFF of several pages."),
}
ALL_FLAGS = TABLE_FLAGS | SERIES_FLAGS | PICTURE_FLAGS


class GroupedHelp(TyperCommand):
    """Typer groups flags only in its boxed style of help."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": [], _GROUP: []}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                groups[getattr(parameter, "rich_help_panel", None) or usual].append(row)
        for title, rows in groups.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def with_reading_flags(command: Callable[..., None], flags: dict[str, Any] = ALL_FLAGS) -> Callable[..., None]:
    """The command with `flags` in place of its `**reading`, which gets those that were given."""

    @wraps(command, assigned=("__name__", "__doc__"))
    def with_flags(**arguments: Any) -> None:
        command(**{name: value for name, value in arguments.items() if name not in flags or value not in (None, [])})

    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in flags.items()
    ]
    return with_parameters(with_flags, [*own_parameters(command), *added])


def own_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [flag for flag in inspect.signature(function).parameters.values() if flag.kind != flag.VAR_KEYWORD]


def with_parameters(command: Callable[..., None], flags: Iterable[inspect.Parameter]) -> Callable[..., None]:
    """Typer reads a command's flags from its signature."""
    flags = [flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags]
    vars(command)["__signature__"] = inspect.Signature(flags)
    command.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return command
