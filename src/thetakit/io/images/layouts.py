"""The one place that tells how a set of pictures is laid out. The manual shows `FILE_LAYOUTS` and `FOLDER_LAYOUTS`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import pandas as pd

from thetakit.core.errors import InputError
from thetakit.data.columns import label_key
from thetakit.io.images.archives import ARCHIVE_SUFFIXES, unpacked
from thetakit.io.images.arrays import read_memory, read_npz
from thetakit.io.images.cifar import BATCH_NAME, read_cifar
from thetakit.io.images.downloads import PUBLIC_SETS, download
from thetakit.io.images.folder_tables import read_folder_tables
from thetakit.io.images.folders import HOW_TO_LAY_OUT, read_class_folders
from thetakit.io.images.idx import IMAGES_NAME, read_idx
from thetakit.io.images.listing import TABLE_SUFFIXES, Listing, counted, list_folder, unused_files
from thetakit.io.images.masks import find_masks
from thetakit.io.images.request import Request
from thetakit.io.images.source import ImageSource, from_files, shown
from thetakit.io.images.split_folders import read_split_folders, split_folders
from thetakit.io.images.table import read_image_table

_Place = TypeVar("_Place", Path, Listing)
_FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_FORMS = "class folders, a table of paths and labels, an archive, CIFAR or IDX files, an .npz, cifar10 or fashion-mnist"


@dataclass(frozen=True)
class Layout(Generic[_Place]):
    """The first layout that `fits` is read. If `read` finds after all that it does not, it returns None."""

    name: str
    fits: Callable[[_Place, Request], object]
    read: Callable[[_Place, Request], ImageSource | None]


def open_images(data: object, request: Request | None = None) -> ImageSource:
    """`data` is a path, a data set's name, a DataFrame, whatever `as_pictures` takes, or (pictures, labels)."""
    request = request or Request()
    if isinstance(data, pd.DataFrame):
        source = read_image_table(data, request)
    elif isinstance(data, str | os.PathLike):
        source = _read_path(Path(data), request)
    else:
        source = read_memory(data, request)
    if request.labelled and source.found.targets is None:
        raise InputError(f"{source.name} has no labels. Give {_FORMS}.")
    return source


def _read_path(path: Path, request: Request) -> ImageSource:
    if str(path) == "-":
        return read_image_table(path, request)
    if not os.path.exists(path):  # noqa: PTH110
        return _read_public_set(path, request)
    if path.is_dir():
        return _read_folder(path, request)
    return _first_fit(FILE_LAYOUTS, path, request) or from_files(path, path.parent, [path.name])


def _first_fit(layouts: tuple[Layout[_Place], ...], place: _Place, request: Request) -> ImageSource | None:
    for layout in layouts:
        if layout.fits(place, request) and (source := layout.read(place, request)) is not None:
            return source
    return None


def _read_public_set(path: Path, request: Request) -> ImageSource:
    name = str(path).lower().replace("_", "-").replace("cifar-10", "cifar10")
    if name not in PUBLIC_SETS:
        raise InputError(f"{shown(path)} does not exist. Give {_FORMS}.")
    folder = download(name)
    if name == "cifar10":
        return _read_archive(folder / next(iter(PUBLIC_SETS[name].md5_of_file)), request)
    return read_idx(folder, request, _FASHION_CLASSES)


def _read_archive(path: Path, request: Request) -> ImageSource:
    folder = unpacked(path, request.options.encoding)
    # Most archives hold one folder, whose name is no part of a picture's id.
    inside = [entry for entry in folder.iterdir() if entry.name != "__MACOSX" and not entry.name.startswith(".")]
    top = inside[0] if len(inside) == 1 and label_key(inside[0].name) not in map(label_key, request.classes) else folder
    try:
        source = _read_path(top, request) if top.is_dir() else _read_folder(folder, request)
    except InputError as error:
        raise InputError(error.message.replace(str(folder), shown(path))) from None
    return replace(source, name=shown(path), honoured=source.honoured | {"encoding"})


def _read_folder(path: Path, request: Request) -> ImageSource:
    found, unused = list_folder(path, request.options.ignore)
    if request.labelled and (masks := find_masks(path, found.pictures)):
        unused += counted(masks, "of the photos beside them", "mask")
        found = replace(found, pictures=sorted(set(found.pictures) - set(masks)))
    source = _read_listing(found, request)
    return replace(source, unused=(*unused, *source.unused), honoured=source.honoured | {"ignore"})


def _read_listing(found: Listing, request: Request) -> ImageSource:
    source = _first_fit(FOLDER_LAYOUTS, found, request)
    if source is None:
        raise InputError(f"{shown(found.path)} holds no pictures. {HOW_TO_LAY_OUT}")
    return source


def _holds(found: Listing, matches: Callable[[str], object]) -> bool:
    files = found.own([*found.pictures, *found.others])
    return any(matches(file[len(found.folder) :]) for file in files)


def _lone_folder(found: Listing, request: Request) -> Listing | None:
    """The one folder that holds everything, unless it is a class."""
    folders = found.subfolders()
    if not folders and found.tables and not found.own(found.tables):
        # Parquet files with the pictures inside them.
        folders = replace(found, pictures=found.tables).subfolders()
        folders = {name: replace(folder, pictures=[]) for name, folder in folders.items()}
    if len(folders) != 1 or label_key(next(iter(folders))) in map(label_key, request.classes):
        return None
    (folder,) = folders.values()
    return folder if folder.subfolders() or folder.tables or _holds(folder, BATCH_NAME.fullmatch) else None


def _read_lone_folder(found: Listing, request: Request) -> ImageSource:
    folder = _lone_folder(found, request)
    assert folder is not None
    source = _read_listing(folder, request)
    outside = [file for file in (*found.tables, *found.others) if not file.startswith(folder.folder)]
    unused = [
        *counted(found.own(found.pictures), "outside any class folder", "picture"),
        *unused_files(outside, len(source)),
    ]
    return replace(source, unused=(*source.unused, *unused))


def _read_class_folders(found: Listing, request: Request) -> ImageSource:
    source = read_class_folders(found, request)
    return replace(source, unused=tuple(unused_files([*found.tables, *found.others], len(source))))


def _read_any_pictures(found: Listing, request: Request) -> ImageSource:
    source = from_files(found.path, found.root, found.pictures)
    return replace(source, unused=tuple(counted([*found.tables, *found.others], "of other kinds")))


def _ends_in(*suffixes: str) -> Callable[[Path, Request], bool]:
    return lambda path, _: path.name.casefold().endswith(suffixes)


FILE_LAYOUTS: tuple[Layout[Path], ...] = (
    Layout("a label table", _ends_in(*TABLE_SUFFIXES, ".txt"), read_image_table),
    Layout("an archive", _ends_in(*ARCHIVE_SUFFIXES), _read_archive),
    Layout("NumPy arrays", _ends_in(".npz"), read_npz),
    Layout("CIFAR-10 batches", lambda path, _: BATCH_NAME.fullmatch(path.name), lambda path, _: read_cifar(path)),
    Layout("IDX files", lambda path, _: IMAGES_NAME.fullmatch(path.name), read_idx),
)
FOLDER_LAYOUTS: tuple[Layout[Listing], ...] = (
    Layout(
        "CIFAR-10 batches",
        lambda found, _: _holds(found, BATCH_NAME.fullmatch),
        lambda found, _: read_cifar(found.path),
    ),
    Layout(
        "IDX files",
        lambda found, _: _holds(found, IMAGES_NAME.fullmatch),
        lambda found, asked: read_idx(found.path, asked),
    ),
    Layout("pictures to predict", lambda found, asked: found.pictures and not asked.labelled, _read_any_pictures),
    Layout("label tables in a folder", lambda found, _: found.own(found.tables), read_folder_tables),
    Layout("split folders", split_folders, lambda found, asked: read_split_folders(found, asked, _read_listing)),
    Layout("a lone folder", _lone_folder, _read_lone_folder),
    Layout("class folders", lambda found, _: found.pictures, _read_class_folders),
)
