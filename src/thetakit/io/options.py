"""What a person can say about how their files are to be read."""

from collections.abc import Sequence
from dataclasses import dataclass, fields


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the flag of the same name. None, or an empty list, leaves the reading to the file."""

    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None
    decimal: str | None = None
    date_format: str | None = None
    latest_year: int | None = None
    timezone: str | None = None
    missing: Sequence[str] = ()
    gaps: str | None = None
    label_separator: str | None = None
    pictures: str | None = None
    ignore: Sequence[str] = ()
    pixel_range: str | None = None
    pages: str | None = None

    def given(self) -> list[str]:
        return [field.name for field in fields(self) if getattr(self, field.name) not in (None, (), [])]
