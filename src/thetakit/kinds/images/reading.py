"""From a person's data and flags to sources of pictures: for training, for scoring and for prediction."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from thetakit.core.checks import check_choice
from thetakit.core.errors import InputError, listing, warn
from thetakit.core.pixels import PixelRange
from thetakit.core.progress import say
from thetakit.core.threads import parallel_map
from thetakit.data.dataset import TEST, TRAIN, Grouping
from thetakit.data.groups import NO_GROUPS
from thetakit.data.labels import is_multilabel, known_class, names_in, respelt, with_label_matrix
from thetakit.io.images.layouts import open_images
from thetakit.io.images.picture import (
    DEFAULT_DECODING,
    PLAIN_DECODING,
    Decoding,
    Shape,
    decoding_for,
    read_header,
    sample_of,
)
from thetakit.io.images.request import Request
from thetakit.io.images.source import ImageSource, with_test_pictures
from thetakit.io.options import ReadOptions
from thetakit.kinds.images.groups import grouping_of, with_picture_groups
from thetakit.runs.portable import relative_ids

_ALWAYS_HONOURED = {"pixel_range", "pages", "letter_case"}
_WHERE_FLAGS_APPLY = {
    "ignore": "files in a folder",
    "subfolders": "class folders",
    "label_pattern": "a folder of pictures without a table of labels",
    "gaps": "a series in time",
}
_MOST_CLASSES_SHOWN = 12


@dataclass(frozen=True)
class Reading:
    """What was decided about the training data. A run saves it, and reads later data the same way."""

    decoding: Decoding = DEFAULT_DECODING
    target: str | None = None
    group: str | None = None
    label_separator: str | None = None
    letter_case: str | None = None
    subfolders: str | None = None
    turn_emnist: bool = True
    time: str | None = None
    label_pattern: str | None = None


@dataclass(frozen=True)
class TrainingPictures:
    """`source` has the --test data after the rest, and has keys. Its targets are ready for a Dataset."""

    source: ImageSource
    # "classification", "multilabel" or "regression".
    task: str
    # Of the training part, or the columns of the label matrix. There are none in a regression.
    classes: list[str]
    positive: str | None
    reading: Reading


def read_training(
    data: object,
    options: ReadOptions,
    *,
    test: object = None,
    target: str | None = None,
    group: str | None = None,
    time: str | None = None,
    regression: bool | None = None,
    positive: object = None,
) -> TrainingPictures:
    """Find and label the pictures, and say what was found. Nothing is decoded yet."""
    _check_values(options)
    is_grouped, group = group != NO_GROUPS, None if group == NO_GROUPS else group
    request = Request(options, target, group, time, regression)
    source = _open_labelled(data, request)
    task, classes = _task_and_classes(source)
    _check_flags(request, source, alone=test is None)
    grouping = grouping_of(source, request) if is_grouped else None
    if test is not None:
        like_training = request.for_test_set(source.found.y)
        held_out = _held_out(
            test, replace(like_training, classes=tuple(classes), group_depth=grouping.depth if grouping else None)
        )
        _check_flags(request, source, held_out)
        source = with_test_pictures(source, held_out)
    if positive is not None and task == "regression":
        raise InputError("--positive names a class, and this is a regression. Leave it out, or add --no-regression.")
    decoding = decoding_for(source.outside_test(), _given_decoding(options, DEFAULT_DECODING))
    _check_decoding_flags(source, options)
    source = with_picture_groups(replace(source, decoding=decoding).with_keys(), grouping)
    if task != "regression":
        source = _with_matching_classes(source, classes, options.letter_case)
    _describe(source, task)
    _warn_of_pages(source)
    _warn_of_contradictions(source)
    if task == "multilabel":
        source = replace(source, found=with_label_matrix(source.found, classes))
        classes = np.asarray(source.found.label_names).tolist()
    reading = Reading(
        decoding,
        target,
        group,
        options.label_separator,
        options.letter_case,
        options.subfolders,
        time=time,
        label_pattern=options.label_pattern,
    )
    positive = None if positive is None else known_class(str(positive), classes)
    return TrainingPictures(source, task, classes, positive, reading)


def read_held_out(
    data: object,
    options: ReadOptions,
    reading: Reading,
    task: str,
    classes: list[str],
    shape: Shape | None = None,
    grouping: Grouping | None = None,
) -> ImageSource:
    """For `evaluate`: the test part of `data` if it has one, else all of it, with keys, and targets as in training."""
    _check_values(options)
    saved = replace(
        options,
        label_separator=options.label_separator or reading.label_separator,
        label_pattern=options.label_pattern or reading.label_pattern,
        letter_case=options.letter_case or reading.letter_case,
        subfolders=options.subfolders or reading.subfolders,
    )
    request = Request(
        saved,
        reading.target,
        reading.group,
        reading.time,
        regression=task == "regression",
        held_out=True,
        classes=tuple(classes),
        multilabel=task == "multilabel",
        group_depth=grouping.depth if grouping else None,
        shape=shape,
        turn_emnist=reading.turn_emnist,
    )
    source = _held_out(data, request)
    _check_flags(Request(options), source)
    source = with_picture_groups(_as_in_training(source, options, reading).with_keys(), grouping)
    if task != "regression":
        source = source.with_fields(targets=respelt(source.found.y, classes, letter_case=saved.letter_case))
    _describe(source, task)
    if task == "multilabel":
        return replace(source, found=with_label_matrix(source.found, classes))
    return source


def read_unlabelled(data: object, options: ReadOptions, reading: Reading, shape: Shape | None = None) -> ImageSource:
    """For `predict`: every picture of `data`, in its order. `shape` is the model's, as `as_pictures` takes it."""
    _check_values(options)
    request = Request(options, labelled=False, shape=shape, turn_emnist=reading.turn_emnist)
    source = open_images(data, request)
    _check_flags(request, source)
    _say_unused(source)
    return _as_in_training(source, options, reading)


def _check_values(options: ReadOptions) -> None:
    check_choice("value of --pages called", options.pages or "first", ("first", "channels"))
    check_choice("value of --subfolders called", options.subfolders or "groups", ("groups", "classes", "ignore"))
    if options.label_separator == "":
        raise InputError("--label-separator is empty. Give a character, or one of space, comma, rows and none.")


def _check_flags(request: Request, *sources: ImageSource, alone: bool = True) -> None:
    """Refuse a flag that meant nothing for any of `sources`. A column must be the training data's."""
    columns = [name for name in ("target", "group", "time") if getattr(request, name) is not None]
    for name in columns:
        if name not in sources[0].honoured:
            hint = " To keep subfolders together, use --subfolders groups." if name == "group" else " Leave it out."
            raise InputError(f"--{name} applies only to a table of paths and labels.{hint}")
    honoured = _ALWAYS_HONOURED.union(*(source.honoured for source in sources))
    for name in request.options.given() if alone else ():
        if name not in honoured:
            where = _WHERE_FLAGS_APPLY.get(name, "a table of paths and labels")
            raise InputError(f"--{name.replace('_', '-')} applies only to {where}. Leave it out.")


def _check_decoding_flags(source: ImageSource, options: ReadOptions) -> None:
    if options.pixel_range is None and options.pages != "channels":
        return
    headers = [header for header in map(read_header, sample_of(source.found.inputs)) if header]
    if options.pixel_range is not None and not any(header.deep for header in headers):
        raise InputError(
            f"--pixel-range applies to pictures of more than 8 bits, and {source.name} has none. Leave it out."
        )
    if options.pages == "channels" and not any(header.pages > 1 for header in headers):
        raise InputError(f"--pages applies to TIFF files with several pages, and {source.name} has none. Leave it out.")


def _given_decoding(options: ReadOptions, decoding: Decoding) -> Decoding:
    if options.pages is not None:
        decoding = replace(decoding, pages="channels" if options.pages == "channels" else "first")
    if options.pixel_range is None:
        return decoding
    given = options.pixel_range
    try:
        low, high = map(float, given.replace(":", ",").split(",") if isinstance(given, str) else given)
    except (ValueError, TypeError):
        low = high = math.nan
    if not (math.isfinite(high - low) and low < high):
        raise InputError(f"--pixel-range needs the values of black and white, such as '0,4095', and not {given!r}.")
    return replace(decoding, pixel_range=PixelRange(low, high, low == 0 and high >= 255 and (high + 1) % 256 == 0))


def _as_in_training(source: ImageSource, options: ReadOptions, reading: Reading) -> ImageSource:
    source = replace(source, decoding=_given_decoding(options, reading.decoding))
    _warn_of_pages(source)
    if source.decoding.pixel_range is None:
        found = decoding_for(source.found.inputs[:: len(source) // 20 + 1], source.decoding).pixel_range
        if found is not None and found.whole and 255 < found.high < 65535:
            warn(
                "pixel-range",
                "The model was trained on 8-bit pictures, and these have more bits, so each is scaled by its own "
                f"brightest value. To scale all alike, give their range, such as --pixel-range '0,{found.high:g}'.",
            )
    return source


def _task_and_classes(source: ImageSource) -> tuple[str, list[str]]:
    found = source.found
    training = found.y if found.parts is None else found.y[found.parts == TRAIN]
    if not len(training):
        raise InputError(f"{source.name} holds only held-out images. Give data with a training part.")
    if training.dtype.kind == "f":
        if np.ptp(training) == 0:
            raise InputError(
                f"Every picture of {source.name} has the number {training[0]:g}, so there is nothing to fit."
            )
        return "regression", []
    classes = names_in(training)
    if len(classes) < 2:
        raise InputError(
            f"{source.name} has only one class, {listing(classes)}, so there is nothing to tell apart. "
            "Add a folder of another class, or give the folder that holds the class folders."
        )
    return "multilabel" if is_multilabel(found.y) else "classification", classes


def _held_out(data: object, request: Request) -> ImageSource:
    source = _open_labelled(data, replace(request, multilabel=bool(request.multilabel))).only(TEST)
    if not request.multilabel and not request.regression and is_multilabel(source.found.y):
        raise InputError(f"{source.name} has several labels a picture, and the training data has one. Give one each.")
    if request.regression and source.found.y.dtype.kind != "f":
        raise InputError(f"{source.name} has classes, and the model predicts a number. Give a number for each picture.")
    return source


def _with_matching_classes(source: ImageSource, classes: list[str], letter_case: str | None) -> ImageSource:
    parts = source.found.parts
    if parts is None:
        return source
    targets, held = source.found.y.copy(), parts != TRAIN
    targets[held] = respelt(targets[held], classes, letter_case=letter_case)
    return source.with_fields(targets=targets)


def _open_labelled(data: object, request: Request) -> ImageSource:
    source = open_images(data, request)
    return source.with_fields(ids=relative_ids(source.found.ids))


def _describe(source: ImageSource, task: str) -> None:
    targets = source.found.y
    if task == "regression":
        say(f"Found {len(source):,} pictures with numbers from {targets.min():g} to {targets.max():g}.")
    else:
        counts = Counter(name for target in targets for name in (target if isinstance(target, tuple) else [target]))
        shown = [f"{name} ({count:,})" for name, count in sorted(counts.items())[:_MOST_CLASSES_SHOWN]]
        more = f", and {len(counts) - len(shown):,} more" if len(counts) > len(shown) else ""
        sort = "labels, several to a picture" if task == "multilabel" else "classes"
        say(f"Found {len(source):,} pictures of {len(counts):,} {sort}: {', '.join(shown)}{more}.")
    scale = source.decoding.pixel_range
    if scale is not None and scale.high not in (1, 255) and source.decoding != PLAIN_DECODING:
        say(f"Pixel values from {scale} are read as black to white; --pixel-range LOW,HIGH sets others.")
    _say_unused(source)


def _say_unused(source: ImageSource) -> None:
    if source.unused:
        say(f"Left unused: {'; '.join(source.unused)}.")


def _warn_of_pages(source: ImageSource) -> None:
    pictures = source.found.inputs
    if source.decoding.pages is not None or pictures.ndim != 1:
        return
    tiffs = [each for each in pictures if isinstance(each, Path) and each.suffix.casefold() in (".tif", ".tiff")]
    inside = [each for each in sample_of(pictures) if isinstance(each, bytes) and each[:2] in (b"II", b"MM")]
    candidates: list[Path | bytes] = [*tiffs, *inside]
    if count := sum(header.pages > 1 for header in parallel_map(read_header, candidates) if header):
        warn(
            "pages",
            f"{count:,} of the files have more than one page, or more bands than a picture shows, and only the first "
            "page or three bands are read. If all are channels of one picture, train with --pages channels. If the "
            "first are enough, say so with --pages first.",
        )


def _warn_of_contradictions(source: ImageSource) -> None:
    found = source.found
    assert found.keys is not None
    _, codes, counts = np.unique(found.keys, return_inverse=True, return_counts=True)
    rows_of = defaultdict(list)
    for row in np.flatnonzero(counts[codes] > 1).tolist():
        rows_of[codes[row]].append(row)
    # Empty or damaged files may be equal too, and are named as unreadable.
    sets = [
        found.ids[rows].tolist()
        for rows in rows_of.values()
        if len(set(found.y[rows].tolist())) > 1 and read_header(found.inputs[rows[0]])
    ]
    if sets:
        named = "; ".join(" = ".join(map(str, ids[:3])) for ids in sets[:_MOST_CLASSES_SHOWN])
        more = f"; and {len(sets) - _MOST_CLASSES_SHOWN:,} more" if len(sets) > _MOST_CLASSES_SHOWN else ""
        warn(
            "conflicting-labels",
            f"{len(sets):,} pictures are there more than once, under different labels: {named}{more}. "
            "At most one label of each can be predicted. Remove the wrong copies.",
            ids=[name for ids in sets for name in ids],
        )
