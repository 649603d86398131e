"""One parser for each type of cell: numbers, dates and labels.

A column is a Series whose index holds row numbers, so that a bad cell is named by its row. Its `attrs` say what is
known of the whole file; each may be absent:

- "source": the file's name, for messages
- "header": whether the columns came with names
- "separator": that of delimited text
- "first_row": the row at which the table starts, with its header
- "untyped": true where numbers and text are both given as text, as in a CSV file
- "decimal": the decimal mark that the file's cells prove, and "decimal_given": whether the person named it
- "date_format", "latest_year" and "letter_case": the flags of those names
"""

from thetakit.data.columns._dates import date_format, parse_dates, strftime_pattern, to_dates, with_plain_offsets
from thetakit.data.columns._durations import holds_durations
from thetakit.data.columns._labels import (
    label_key,
    label_text,
    label_type,
    to_labels,
    unify_labels,
)
from thetakit.data.columns._missing import blank_missing, missing_codes, refuse_missing_codes
from thetakit.data.columns._numbers import (
    DURATION,
    UNRECORDED,
    NumberFormat,
    decimal_mark,
    holds_numbers,
    number_format,
    parse_numbers,
    read_numbers,
    to_numbers,
)
from thetakit.data.columns._text import NOT_A_VALUE, UNCALCULATED, bare, cell_error, fold, source_of
from thetakit.data.columns._units import is_unit

__all__ = [
    "DURATION",
    "NOT_A_VALUE",
    "UNCALCULATED",
    "UNRECORDED",
    "NumberFormat",
    "bare",
    "blank_missing",
    "cell_error",
    "date_format",
    "decimal_mark",
    "fold",
    "holds_durations",
    "holds_numbers",
    "is_unit",
    "label_key",
    "label_text",
    "label_type",
    "missing_codes",
    "number_format",
    "parse_dates",
    "parse_numbers",
    "read_numbers",
    "refuse_missing_codes",
    "source_of",
    "strftime_pattern",
    "to_dates",
    "to_labels",
    "to_numbers",
    "unify_labels",
    "with_plain_offsets",
]
