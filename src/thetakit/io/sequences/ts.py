"""The .ts format of the UEA and UCR archives: @-headers, then a line a sequence, with channels between colons."""

from typing import IO, NamedTuple

import numpy as np

from thetakit.core.errors import InputError, listing
from thetakit.data.columns import label_key, label_text


class TsFile(NamedTuple):
    # Each is (steps, channels).
    sequences: list[np.ndarray]
    # Empty if the file has none.
    labels: list[str]
    line_numbers: list[int]
    # Whether the header lists the classes, which are then all different.
    declares_classes: bool


def read_ts(stream: IO[bytes], name: str, encoding: str | None) -> TsFile:
    try:
        text = stream.read().decode(encoding or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{name} cannot be read as text ({error}). Name its encoding with --encoding.") from None
    stripped = ((number, line.strip()) for number, line in enumerate(text.splitlines(), start=1))
    lines = ((number, line) for number, line in stripped if line and line[0] not in "#%")
    header: dict[str, list[str]] = {}
    for _, line in lines:
        key, *values = line.split()
        header[key.lower()] = values
        if key.lower() == "@data":
            break
    classes = _classes(header, name)
    sequences: list[np.ndarray] = []
    labels, numbers = [], []
    label_of: dict[str, str] = {}
    for number, line in lines:
        place = f"{name}, line {number} (sequence {len(sequences) + 1})"
        channels = line.split(":")
        if classes is not None:
            ending = channels.pop()
            if ending not in label_of:
                label_of[ending] = _label(ending, classes, place)
            labels.append(label_of[ending])
        sequences.append(_values(channels, place))
        numbers.append(number)
    if not sequences:
        raise InputError(f"{name} has no sequences after @data. Check that it was saved in full.")
    return TsFile(sequences, labels, numbers, bool(classes))


def _classes(header: dict[str, list[str]], name: str) -> list[str] | None:
    """The declared classes, or None if the sequences have no labels."""

    def is_true(key: str) -> bool:
        return [word.lower() for word in header.get(key, [])[:1]] == ["true"]

    if "@data" not in header:
        raise InputError(f"{name} has no @data line, so it is not a .ts file. Add the line above the first sequence.")
    if is_true("@timestamps"):
        raise InputError(
            f"{name} has @timeStamps true, which is not read. Save it as a table: id, time, values, label."
        )
    if is_true("@targetlabel"):
        raise InputError(f"{name} has a number as each sequence's target. Give a file with @classLabel true.")
    if not is_true("@classlabel"):
        return None
    return list(dict.fromkeys(map(label_text, header["@classlabel"][1:])))


def _label(text: str, classes: list[str], place: str) -> str:
    """The declared class that `text` spells. Another letter case will do where it can mean only one."""
    label = label_text(text)
    if not label or "," in label:
        matches = []
    elif not classes or label in classes:
        matches = [label]
    else:
        matches = [name for name in classes if label_key(name) == label_key(label)]
    if len(matches) != 1:
        known = f" ({listing(classes)})" if classes else ""
        raise InputError(
            f"{place} ends in {text[-30:]!r}, which is not a class{known}. End it with a colon and a class."
        )
    return matches[0]


def _values(channels: list[str], place: str) -> np.ndarray:
    try:
        parsed = [np.array(text.replace("?", "nan").split(",") if text.strip() else [], float) for text in channels]
    except ValueError as error:
        raise InputError(f"{place}: {str(error)[:80]}. Correct it, or write ? for a missing value.") from None
    lengths = sorted({len(channel) for channel in parsed})
    if len(lengths) > 1:
        raise InputError(
            f"{place} has channels of {lengths[0]} and of {lengths[-1]} steps. Write ? for each missing value."
        )
    return np.stack(parsed, axis=1) if parsed else np.empty((0, 0))
