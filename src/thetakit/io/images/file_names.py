"""Pictures whose names hold their class, such as cat.0.jpg, great_pyrenees_12.jpg or 001_dog.png."""

import re
from collections import Counter
from dataclasses import replace

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import label_key
from thetakit.io.images.catalogue import Catalogue
from thetakit.io.images.listing import Listing
from thetakit.io.images.request import Request
from thetakit.io.images.source import shown
from thetakit.io.naming import PART_OF_NAME, part_in

# What numbers a picture, or tells of the camera or the program that saved it.
_SERIAL = (
    r"(?:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|\d+(?:t\d+z?)?|(?=[a-f]*\d)(?=\d*[a-f])[\da-f]{8,}|p\d{7}"
    r"|(?:[cmv]*img[ep]?|mg|images?|photo|pict?|picture|frame|scan|screenshot|copy|whatsapp|wa|at|download|untitled"
    r"|unnamed|dsc[a-z]?|dcim|pxl|vid|gopr|dji|sam|jpe?g|png|rf)\d*)"
)
_AROUND_THE_CLASS = re.compile(rf"^(?:[\W_]*{_SERIAL}(?![^\W_]))+|(?:(?<![^\W_]){_SERIAL}[\W_]*)+$", re.IGNORECASE)
# Offered where the names are less plain: all before the last number, the first word, the last word, the second word.
_USUAL_PATTERNS = (
    r"^(.+)[-_. ]\d+\.\w+$",
    r"^([^-_. ]+)[-_. ]",
    r"[-_. ]([^-_. ]+)\.\w+$",
    r"^[^-_. ]+[-_. ]([^-_. ]+)",
)
# These tell one subject's pictures apart more often than classes.
_VIEWS = {"left", "right", "front", "back", "top", "bottom", "side", "rgb", "depth", "thumb", "before", "after"}
_BATCH = re.compile(r"(?:batch|folder|images?|photos?)[-_ ]?\d+", re.IGNORECASE)
_FEWEST_A_CLASS, _MOST_NUMBERED_CLASSES = 3, 20


def read_file_names(found: Listing, request: Request) -> Catalogue | None:
    """By --label-pattern, or where no folders sort the pictures and their names plainly fall into classes."""
    pattern = request.options.label_pattern
    is_unsorted = pattern is not None or all(map(_BATCH.fullmatch, found.subfolders))
    files = found.pictures if is_unsorted else found.own(found.pictures)
    if 2 * len(files) <= len(found.pictures) or (pattern is None and request.keep_unlabelled):
        return None
    names = _names_of(files)
    classes = list(map(class_in, names)) if pattern is None else _matches(pattern, names)
    if request.classes:
        known = set(map(label_key, request.classes))
        fits = 2 * sum(label_key(name) in known for name in classes if name) > len(classes)
    elif pattern is None:
        fits = (is_unsorted or len(found.subfolders) < 2) and _leave_no_doubt(names, classes)
    elif not (fits := any(classes)) and not request.held_out:
        raise InputError(f"The pattern '{pattern}' fits no name in {found.path}, such as {names[0]!r}. Correct it.")
    if not fits:
        return None
    if not request.held_out:
        name, label = next(pair for pair in zip(names, classes, strict=True) if pair[1])
        other = "" if pattern else " --label-pattern reads them another way."
        say(f"The labels come from the file names: {name!r} is {label!r}.{other}")
    if others := [shown(file) for file, name in zip(files, classes, strict=True) if not name]:
        message = f"Skipped {len(others):,} files whose names hold no label: {listing(others, 3)}."
        warn("unlabelled", message, ids=others)
    labelled = {file: name for file, name in zip(files, classes, strict=True) if name}
    catalogue = Catalogue.of_files(found.root, list(labelled), label=list(labelled.values()))
    return replace(catalogue, honoured=frozenset({"label_pattern"}))


def offered_patterns(found: Listing) -> list[str]:
    """A phrase for each usual pattern under which the names fall into classes."""
    names = _names_of(found.pictures)
    offers: dict[str, str] = {}
    for pattern in _USUAL_PATTERNS:
        classes = _matches(pattern, names)
        distinct = sorted(set(filter(None, classes)))
        are_serials = len(distinct) > _MOST_NUMBERED_CLASSES and sum(map(str.isdigit, distinct)) > len(distinct) / 2
        if _are_classes(classes) and not are_serials and None in map(part_in, distinct):
            offers.setdefault(listing(distinct, 4), pattern)
    return [f"--label-pattern '{pattern}' for the classes {classes}" for classes, pattern in offers.items()]


def _leave_no_doubt(names: list[str], classes: list[str | None]) -> bool:
    # Names that differ only in a number, as cam1 and cam2 do, are more often sources than classes.
    words = {re.sub(r"\d", "", name.casefold()) for name in classes if name} - _VIEWS - PART_OF_NAME.keys()
    # Beside healthy_07, the first number of stage_1_07 and stage_2_07 may be a part of the class.
    finer = _matches(r"^(\D+(?:[-_. ]\d\d?)?)[-_. ]\d+\.\w+$", names)
    are_numbered = {name != whole for name, whole in zip(classes, finer, strict=True) if whole}
    return len(words) > 1 and _are_classes(classes) and not (len(are_numbered) > 1 and _are_classes(finer))


def _names_of(files: list[str]) -> list[str]:
    return [shown(file.rpartition("/")[2]) for file in files]


def class_in(name: str) -> str | None:
    """A file's name without the numbers and the camera's words at either end."""
    stem = name.rsplit(".", 1)[0]
    rest = _AROUND_THE_CLASS.sub("", stem)
    if rest == stem:  # As in dog12.
        rest = stem.strip("0123456789")
    return rest.strip("-_. (") or None


def _matches(pattern: str, names: list[str]) -> list[str | None]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"The pattern '{pattern}' is no regular expression: {error}. Correct it.") from None
    if not expression.groups:
        raise InputError(f"The pattern '{pattern}' needs brackets round the label, as in '^(.+)_\\d+'.")
    return [match[1] if match else None for match in map(expression.search, names)]


def _are_classes(classes: list[str | None]) -> bool:
    """Whether nearly all pictures share their name with a few others, under two names or more."""
    counts = Counter(name.casefold() for name in classes if name)
    sizes = [count for count in counts.values() if count >= _FEWEST_A_CLASS]
    return len(sizes) > 1 and sum(sizes) >= 0.9 * len(classes)
