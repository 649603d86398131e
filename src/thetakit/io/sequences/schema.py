"""What was decided about the training data, so that later files are read in the same way."""

from dataclasses import dataclass, replace

from thetakit.data.columns import NumberFormat
from thetakit.io.options import ReadOptions
from thetakit.io.sequences.roles import Roles


@dataclass(frozen=True)
class SequenceSchema:
    roles: Roles
    # One for each of a table's channels.
    number_formats: tuple[NumberFormat, ...] = ()
    # That of the time column, if it held dates.
    date_format: str | None = None
    # The flags of these names.
    latest_year: int | None = None
    letter_case: str | None = None
    missing: tuple[str, ...] = ()

    @property
    def is_table(self) -> bool:
        return self.roles.target is not None

    def completed(self, options: ReadOptions) -> ReadOptions:
        """`options` for a later table, with those of training where they say nothing."""
        return replace(
            options,
            latest_year=options.latest_year or self.latest_year,
            letter_case=options.letter_case or self.letter_case,
            missing=options.missing or self.missing,
        )
