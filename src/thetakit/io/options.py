"""What a person can say about how their files are to be read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from thetakit.core.errors import InputError, unknown_name

TABLE_OPTIONS = ("encoding", "sheet", "header", "decimal", "date_format", "latest_year", "missing", "letter_case")
SERIES_OPTIONS = ("timezone", "gaps")
PICTURE_OPTIONS = ("label_separator", "label_pattern", "pictures", "ignore", "subfolders", "pixel_range", "pages")


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the flag of the same name. None, or an empty list, leaves the reading to the file."""

    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None
    decimal: str | None = None
    date_format: str | None = None
    latest_year: int | None = None
    letter_case: str | None = None
    timezone: str | None = None
    missing: Sequence[str] = ()
    gaps: str | None = None
    label_separator: str | None = None
    label_pattern: str | None = None
    pictures: Sequence[str] = ()
    ignore: Sequence[str] = ()
    pixel_range: str | None = None
    pages: str | None = None
    subfolders: str | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "ReadOptions":
        options, others = cls.split_from(keywords)
        if others:
            raise unknown_name("option", next(iter(others)), [field.name for field in fields(cls)])
        return options

    @classmethod
    def split_from(cls, keywords: Mapping[str, Any]) -> tuple["ReadOptions", dict[str, Any]]:
        """The reading options among `keywords`, and the other keywords."""
        names = [field.name for field in fields(cls)]
        own = {name: value for name, value in keywords.items() if name in names and value is not None}
        for name in own.keys() & {"missing", "ignore", "pictures"}:
            values = own[name] if isinstance(own[name], list | tuple) else [own[name]]
            own[name] = tuple(map(str, values))
        return cls(**own), {name: value for name, value in keywords.items() if name not in names}

    def given(self) -> list[str]:
        return [field.name for field in fields(self) if getattr(self, field.name) not in (None, (), [])]

    def refuse_all_but(self, allowed: Collection[str], data: str) -> None:
        for name in self.given():
            if name not in allowed:
                raise InputError(f"--{name.replace('_', '-')} does not apply to {data}. Leave it out.")
