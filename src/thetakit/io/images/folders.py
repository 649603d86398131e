"""Pictures whose folders say what they are: a folder for each class, for each part of the split, or a second copy."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import label_key
from thetakit.data.dataset import TRAIN
from thetakit.io.images.catalogue import SUBFOLDERS, Catalogue, stacked
from thetakit.io.images.file_names import offered_patterns
from thetakit.io.images.folder_tables import read_tables, warn_of_unlabelled_part
from thetakit.io.images.listing import Listing, may_be_a_class
from thetakit.io.images.picture import content_key
from thetakit.io.images.request import NoLabels, Request
from thetakit.io.images.source import shown
from thetakit.io.naming import PART_OF_NAME, part_in, words_of

# Reads a folder inside, in whatever layout it has.
Reader = Callable[[Listing, Request], Catalogue]

_FILES_COMPARED = 20


def read_class_folders(found: Listing, request: Request) -> Catalogue | None:
    choice = request.options.subfolders
    depth = 1 if choice == "classes" else 0
    files = [(file, found.inside(file).split("/")) for file in found.pictures]
    labelled = [(file, names) for file, names in files if len(names) > depth + 1]
    if not labelled:
        return None
    if choice is None:
        _refuse_classes_inside_a_class(found)
    if not request.keep_unlabelled and (loose := [shown(file) for file, names in files if len(names) <= depth + 1]):
        warn("unlabelled", f"Skipped {len(loose):,} files outside any class folder: {listing(loose, 3)}.", ids=loose)
    # An order that ignores class names, so that renaming a class changes nothing.
    namesakes = Counter(names[-1] for _, names in labelled)
    sizes = {file: _size(found.root / file) for file, names in labelled if namesakes[names[-1]] > 1}
    labelled.sort(key=lambda item: (item[1][depth + 1 :], sizes.get(item[0], 0), item[1]))
    classes = [shown(names[depth]) for _, names in labelled]
    catalogue = Catalogue.of_files(found.root, [file for file, _ in labelled], label=classes)
    below = [names[:1] if depth else names[1:-1] for _, names in labelled]
    # As in cats/train and cats/test.
    parts = [PART_OF_NAME.get(names[0].casefold()) if names else None for names in below]
    if None not in parts and TRAIN in parts and len(set(parts)) > 1:
        catalogue, below = catalogue.with_fields(split=parts), [names[1:] for names in below]
    catalogue = catalogue.with_fields(group=[shown("/".join(names)) or None for names in below])
    return replace(catalogue, grouped_by=None if choice == "ignore" else SUBFOLDERS, honoured=frozenset({SUBFOLDERS}))


def read_split_folders(found: Listing, request: Request, read: Reader) -> Catalogue | None:
    """Folders such as train, val and test, each of which is laid out like a data set of its own."""
    parts = _split_folders(found, request)
    catalogues: list[Catalogue] = []
    for name in sorted(parts, key=parts.__getitem__):
        if catalogues and parts[name] != TRAIN:
            catalogue = _held_out_folder(found, name, catalogues[0], request, read)
        else:
            catalogue = read(found.subfolders[name], request)
        if catalogue is None:
            warn_of_unlabelled_part(found.subfolders[name].path)
        elif parts[name] == TRAIN and "split" in catalogue.rows:
            catalogues.append(catalogue)
        else:
            catalogues.append(catalogue.with_fields(split=parts[name]))
    return stacked(catalogues) if catalogues else None


def read_lone_folder(found: Listing, request: Request, read: Reader) -> Catalogue | None:
    """The one folder that holds everything, unless it is a class."""
    if len(found.subfolders) != 1 or label_key(*found.subfolders) in map(label_key, request.classes):
        return None
    ((name, folder),) = found.subfolders.items()
    try:
        return read(folder, request)
    except NoLabels:
        if folder.subfolders or folder.tables or not may_be_a_class(name) or offered_patterns(folder):
            raise
        return None


def read_without_second_copy(found: Listing, request: Request, read: Reader) -> Catalogue | None:
    """A download may hold all its pictures twice. The copy that lies deeper is left out."""
    suspects = [folder for name, folder in found.subfolders.items() if _may_be_a_copy(name, found)]
    namesakes = defaultdict(list)
    for file in found.pictures if suspects else ():
        namesakes[file.rpartition("/")[2]].append(file)
    for folder in sorted(suspects, key=lambda folder: -min(file.count("/") for file in folder.pictures)):
        if _repeats(folder, namesakes):
            say(f"The folder {shown(folder.folder[:-1])!r} is a second copy of pictures beside it, and is left out.")
            return read(found.without(folder), request)
    return None


def _may_be_a_copy(name: str, found: Listing) -> bool:
    """A part of the split or a class that repeats others is a fault to be named, and no copy."""
    folder = found.subfolders[name]
    if folder.subfolders:
        return len(found.subfolders) > 1 and (part_in(name) is None or name == found.path.name)
    holds_all = len(found.subfolders) > 2 and 2 * len(folder.pictures) == len(found.pictures)
    return (holds_all and part_in(name) is None) or "copy" in words_of(name)


def _repeats(folder: Listing, namesakes: dict[str, list[str]]) -> bool:
    """Whether each of its pictures has a namesake outside it, and a sample of them has the same content too."""

    def twins(file: str) -> Iterator[Path]:
        # Pictures may be numbered anew in each class, so in a tree the folder's name must match as well.
        names = file.split("/")[-2 if folder.subfolders else -1 :]
        others = (other for other in namesakes[names[-1]] if other.split("/")[-len(names) :] == names)
        return (folder.root / other for other in others if not other.startswith(folder.folder))

    sample = folder.pictures[:: len(folder.pictures) // _FILES_COMPARED + 1]
    return all(any(twins(file)) for file in folder.pictures) and all(
        content_key(folder.root / file) in map(content_key, twins(file)) for file in sample
    )


def _split_folders(found: Listing, request: Request) -> dict[str, int]:
    """The part of each folder that is a split. A folder called train that lies among other classes is a class."""
    folders = found.subfolders
    parts = {name: part for name in folders if (part := part_in(name)) is not None}
    if not parts or {label_key(name) for name in parts} <= set(map(label_key, request.classes)):
        return {}
    distinct = set(parts.values())
    exact = [name for name in parts if name.casefold() in PART_OF_NAME]
    if len(parts) == len(folders) and (len(distinct) > 1 or len(exact) == len(parts)):
        return parts
    classes = Counter(key for name in parts for key in _class_keys(folders[name]))
    if (len(distinct) > 1 and max(classes.values(), default=0) > 1) or sum(bool(folders[n].tables) for n in exact) > 1:
        return parts
    is_doubtful = len({parts[name] for name in exact}) > 1 or any(
        folders[name].subfolders or folders[name].tables for name in exact
    )
    if is_doubtful and request.options.subfolders is None:
        raise InputError(
            f"{found.path} has {listing(sorted(set(folders) - set(parts)))} beside {listing(parts)}, so it is "
            "unclear which folders are classes. Leave the others out with --ignore PATTERN, or give the training "
            "folder itself, with --test. If all are classes, add --subfolders ignore."
        )
    return {}


def _held_out_folder(
    found: Listing, name: str, training: Catalogue, request: Request, read: Reader
) -> Catalogue | None:
    """None if it has no labels, of its own or from a table such as test.csv beside it."""
    known = request.classes or tuple(training.rows["label"].dropna().astype(str).unique())
    folder, request = found.subfolders[name], replace(request, held_out=True, classes=known)
    try:
        catalogue = read(folder, request)
    except NoLabels:
        tables = [file for file in found.own(found.label_files) if part_in(Path(file).name) == part_in(name)]
        return read_tables(folder, request, tables)
    # A folder such as test/unknown is only there because loaders want one.
    return catalogue if catalogue.files or _any_known(catalogue.rows["label"].unique(), known) else None


def _any_known(classes: Iterable[str], known: Iterable[str]) -> bool:
    """Several classes are labels in any case. Should they not be those of training, that is refused later."""
    keys = {label_key(name).lstrip("0") for name in classes}
    return len(keys) > 1 or not keys.isdisjoint(label_key(name).lstrip("0") for name in known)


def _refuse_classes_inside_a_class(found: Listing) -> None:
    classes = set(map(label_key, found.subfolders))
    for name, folder in found.subfolders.items():
        inner = _class_keys(folder) & classes - {label_key(name)}
        # Where classes and their subfolders are both numbered, the names repeat by chance.
        if len(inner) > max(1, (len(classes) - 1) / 2) and not all(map(str.isdigit, inner)):
            raise InputError(
                f"{shown(folder.path)} holds the class folders {listing(sorted(inner), 3)} again, and is no plain "
                f"copy. Move its pictures to the classes beside it, or leave it out with --ignore '{name}'. If it is "
                "a class, add --subfolders ignore."
            )


def _class_keys(folder: Listing) -> set[str]:
    """The names that may be classes: those of the subfolders, and under a lone subfolder those of its own."""
    folders = folder.subfolders
    names = {label_key(name) for name in folders if part_in(name) is None or len(folders) > 1}
    return names | _class_keys(*folders.values()) if len(folders) == 1 else names


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # A broken link, which decoding will name.
        return 0
