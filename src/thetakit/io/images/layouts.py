"""The one place that tells how a set of pictures is laid out. The manual shows `FILE_LAYOUTS` and `FOLDER_LAYOUTS`."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.data.columns import label_key
from thetakit.io.images.annotations import DetectionExport, refuse_regions
from thetakit.io.images.archives import ARCHIVE_SUFFIXES, unpacked
from thetakit.io.images.arrays import read_memory, read_npz
from thetakit.io.images.catalogue import Catalogue, stacked, to_source
from thetakit.io.images.cifar import BATCH_NAME, read_cifar
from thetakit.io.images.downloads import PUBLIC_SETS, download
from thetakit.io.images.file_names import offered_patterns, read_file_names
from thetakit.io.images.folder_tables import read_own_tables, read_tables_below
from thetakit.io.images.folders import (
    read_class_folders,
    read_lone_folder,
    read_split_folders,
    read_without_second_copy,
)
from thetakit.io.images.idx import IMAGES_NAME, read_idx
from thetakit.io.images.listing import LABEL_SUFFIXES, Listing, list_folder, pictures_beside
from thetakit.io.images.masks import find_masks
from thetakit.io.images.request import NoLabels, Request
from thetakit.io.images.source import ImageSource, counted, shown
from thetakit.io.images.table import read_table
from thetakit.io.naming import speaks_of_labels

_FORMS = "class folders, a table of paths and labels, an archive, CIFAR or IDX files, an .npz, cifar10 or fashion-mnist"
_HOW_TO_LAY_OUT = "Put the pictures of each class in a folder of its own, such as photos/cats and photos/dogs."


def open_images(data: object, request: Request | None = None) -> ImageSource:
    """`data` is a path, a data set's name, a DataFrame, whatever `as_pictures` takes, or (pictures, labels)."""
    request = request or Request()
    if isinstance(data, pd.DataFrame):
        source = _read_table(data, request)
    elif isinstance(data, str | os.PathLike):
        source = _read_path(Path(data), request)
    else:
        source = read_memory(data, request)
    if request.labelled and source.found.targets is None:
        raise NoLabels(f"{source.name} has no labels. Give {_FORMS}.")
    return source


def _read_path(path: Path, request: Request) -> ImageSource:
    if str(path) == "-":
        return _read_table(path, request)
    if not os.path.exists(path):  # noqa: PTH110
        return _read_public_set(path, request)
    if path.is_dir():
        return _read_folder(path, request)
    for fits, read in FILE_LAYOUTS.values():
        if fits(path.name):
            return read(path, request)
    return to_source(Catalogue.of_files(path.parent, [path.name]), shown(path), replace(request, labelled=False))


def _read_table(data: Path | pd.DataFrame, request: Request) -> ImageSource:
    catalogue = read_table(data, request)
    source = to_source(catalogue, catalogue.rows.attrs["source"], request)
    return replace(source, unlisted=pictures_beside(catalogue.rows["picture"], request.options.ignore))


def _read_public_set(path: Path, request: Request) -> ImageSource:
    name = str(path).lower().replace("_", "-").replace("cifar-10", "cifar10")
    if name not in PUBLIC_SETS:
        raise InputError(f"{shown(path)} does not exist. Give {_FORMS}.")
    folder = download(name)
    if name == "cifar10":
        return _read_archive(folder / next(iter(PUBLIC_SETS[name].md5_of_file)), request)
    return read_idx(folder, request, PUBLIC_SETS[name].classes)


def _read_archive(path: Path, request: Request) -> ImageSource:
    folder = unpacked(path, request.options.encoding)
    # Most archives hold one folder, whose name is no part of a picture's id.
    inside = [entry for entry in folder.iterdir() if entry.name != "__MACOSX" and not entry.name.startswith(".")]
    top = inside[0] if len(inside) == 1 and label_key(inside[0].name) not in map(label_key, request.classes) else folder
    try:
        source = _read_folder(top if top.is_dir() else folder, request)
    except InputError as error:
        raise InputError(error.message.replace(str(folder), shown(path))) from None
    unlisted = tuple(path / file.relative_to(folder) for file in source.unlisted)
    return replace(source, name=shown(path), unlisted=unlisted, honoured=source.honoured | {"encoding"})


def _refuse_detector_settings(path: Path, request: Request) -> ImageSource:
    raise DetectionExport(path)


def _read_folder(path: Path, request: Request) -> ImageSource:
    found, left_out = list_folder(path, request.options.ignore)
    if (arrays := _arrays_in(found, request)) is not None:
        return arrays
    if request.labelled and (masks := find_masks(path, found.pictures)):
        left_out += counted(masks, "of the photos beside them", "mask")
        found = replace(found, pictures=sorted(set(found.pictures) - set(masks)))
    catalogue = _catalogue(found, request)
    top = f"{path.as_posix()}/"
    read = [file for file in (*catalogue.files, *catalogue.rows["picture"].tolist()) if isinstance(file, Path)]
    used = {file.as_posix().removeprefix(top) for file in read}
    unlisted = [file for file in found.pictures if file not in used]
    if request.keep_unlabelled and unlisted:
        catalogue, unlisted = stacked([catalogue, Catalogue.of_files(path, unlisted, label=None)]), []
    source = to_source(catalogue, shown(path), request)
    others = [file for file in (*found.tables, *found.others) if file not in used]
    if request.labelled:
        _warn_of_unused_labels(others, catalogue)
    return replace(
        source,
        left_out=(*left_out, *source.left_out, *counted(others, "of other kinds")),
        unlisted=tuple(path / file for file in unlisted),
        honoured=source.honoured | {"ignore"},
    )


def _arrays_in(found: Listing, request: Request) -> ImageSource | None:
    """CIFAR batches or IDX files, in the folder or below a lone one."""
    names = [found.inside(file) for file in found.own([*found.pictures, *found.others])]
    if any(map(BATCH_NAME.fullmatch, names)):
        return read_cifar(found.path)
    if any(map(IMAGES_NAME.fullmatch, names)):
        return read_idx(found.path, request)
    folders = list(found.subfolders.values())
    return _arrays_in(folders[0], request) if len(folders) == 1 else None


def _catalogue(found: Listing, request: Request) -> Catalogue:
    for read in FOLDER_LAYOUTS.values():
        if (catalogue := read(found, request)) is not None:
            return catalogue
    if not found.pictures:
        raise InputError(f"{shown(found.path)} holds no pictures. {_HOW_TO_LAY_OUT}")
    if request.keep_unlabelled:
        return Catalogue.of_files(found.root, found.pictures, label=None)
    patterns = ", or ".join(offered_patterns(found)) or "--label-pattern REGEX"
    raise NoLabels(
        f"{shown(found.path)} has pictures but no class folders, so they have no labels. {_HOW_TO_LAY_OUT} "
        f"To label them in a browser, run `thetakit label`. If their names hold the labels, add {patterns}."
    )


def _any_pictures(found: Listing, request: Request) -> Catalogue | None:
    return Catalogue.of_files(found.root, found.pictures) if found.pictures and not request.labelled else None


def _warn_of_unused_labels(unused: list[str], catalogue: Catalogue) -> None:
    files = [file for file in unused if file.casefold().endswith((*LABEL_SUFFIXES, ".mat"))]
    suspects = [file for file in files if speaks_of_labels(Path(file).name)]
    if catalogue.files:
        suspects = [file for file in suspects if "split" in file.casefold()]
    elif len(files) >= max(10, len(catalogue.rows) / 2):
        suspects = files
    if suspects:
        warn(
            "unused-labels",
            f"{listing(map(shown, suspects), 3)} may hold labels or a split, and nothing was taken from there. To use "
            "them, give a table with a row for each picture as the data. To pass over them, use --ignore PATTERN.",
        )


def _ends_in(*suffixes: str) -> Callable[[str], bool]:
    return lambda name: name.casefold().endswith(suffixes)


# By the file's name.
FILE_LAYOUTS: dict[str, tuple[Callable[[str], object], Callable[[Path, Request], ImageSource]]] = {
    "a label table": (_ends_in(*LABEL_SUFFIXES), _read_table),
    "an archive": (_ends_in(*ARCHIVE_SUFFIXES), _read_archive),
    "NumPy arrays": (_ends_in(".npz"), read_npz),
    "CIFAR-10 batches": (BATCH_NAME.fullmatch, lambda path, _: read_cifar(path)),
    "IDX files": (IMAGES_NAME.fullmatch, read_idx),
    "boxes or outlines": (_ends_in(".yaml", ".yml"), _refuse_detector_settings),
}
# Each is a function from the folder's files to a catalogue, or to None if the folder is not laid out so.
FOLDER_LAYOUTS: dict[str, Callable[[Listing, Request], Catalogue | None]] = {
    "pictures to predict": _any_pictures,
    "label tables in a folder": read_own_tables,
    "boxes or outlines": refuse_regions,
    "label tables in a folder of their own": read_tables_below,
    "a second copy": lambda found, request: read_without_second_copy(found, request, _catalogue),
    "split folders": lambda found, request: read_split_folders(found, request, _catalogue),
    "labels in file names": read_file_names,
    "a lone folder": lambda found, request: read_lone_folder(found, request, _catalogue),
    "class folders": read_class_folders,
}
