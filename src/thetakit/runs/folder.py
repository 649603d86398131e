"""Writing and reading a run folder. The format is described in docs/runs.md."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from safetensors import SafetensorError

from thetakit.core.errors import InputError
from thetakit.core.exhaustion import raise_if_out_of_memory, writing_to
from thetakit.core.scratch import remove_abandoned, scratch_folder
from thetakit.core.state import Tree
from thetakit.runs.codec import as_json, from_tree, to_tree
from thetakit.runs.destination import check_not_read_only, flush_to_disk, keep_permissions, real_path
from thetakit.runs.record import AnyRun, Artefacts, Details, RunRecord, Samples, SavedRun
from thetakit.runs.trees import read_tree, write_tree

FORMAT_VERSION = 3
RECORD, MODEL, ARTEFACTS = "run.json", "model.safetensors", "artefacts.safetensors"
PREDICTIONS, REPORT = "predictions.csv", "report.html"
_REPLACED = "replaced-run"
_ABOUT_THE_FOLDER = ("format_version", "written_by", "files")
# What a file manager leaves behind in any folder that it shows.
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True, eq=False)
class StoredRun:
    """A run in the current format, before its kind has given its parts their types."""

    folder: Path
    record: Tree
    state: Tree
    samples: Tree
    artefacts: Tree

    @property
    def kind(self) -> str:
        return self.record["kind"]

    def typed(self, details: type[Details], artefacts: type[Artefacts]) -> SavedRun[Details, Artefacts]:
        with _damage_named(self.folder):
            record = from_tree(RunRecord, self.record)
            record = replace(record, details=from_tree(details, record.details))
            return SavedRun(record, self.state, from_tree(Samples, self.samples), from_tree(artefacts, self.artefacts))


def files_of_run(folder: Path) -> set[str] | None:
    """The names that thetakit wrote into `folder`. None unless its run.json carries thetakit's own mark."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if record["format_version"] == 1:
            from thetakit.runs import format1

            return format1.files_of_run(record)
        return {RECORD, *record["files"]} if record["written_by"] == "thetakit" else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def check_destination(folder: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work is done, a folder that cannot be replaced or whose contents would be lost."""
    if real_path(folder).exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder that does not exist yet.")
    for path in (Path(given) for given in inputs if isinstance(given, str | os.PathLike)):
        if os.path.exists(path) and path.resolve().is_relative_to(folder.resolve()):  # noqa: PTH110
            raise InputError(f"The run would replace {path}, which it reads. Choose another --out.")
    remove_abandoned(folder)
    if names := ({entry.name for entry in folder.iterdir()} - _LITTER if folder.exists() else set()):
        own = files_of_run(folder)
        if own is None:
            raise InputError(f"{folder} holds files and is not a run of thetakit. Give --out a new or empty folder.")
        if not overwrite:
            raise InputError(f"{folder} already holds a run. Choose another --out, or add --overwrite to replace it.")
        if others := sorted(name for name in names if name not in own or not (folder / name).is_file()):
            raise InputError(f"Replacing {folder} would lose {others[0]}. Move it out, or choose another --out.")
    if folder.resolve() == Path.cwd():
        raise InputError("A run cannot replace the current folder. Give --out a folder inside it.")
    if os.path.ismount(folder.resolve()):
        raise InputError(f"A run cannot replace {folder}, where a disk is mounted. Give --out a folder inside it.")
    check_not_read_only(folder)


def unfinished_folder(run: Path) -> Path:
    run = real_path(run)
    return run.with_name(f"{run.name}.unfinished")


def write_run(run: AnyRun, folder: Path, overwrite: bool, add_files: Callable[[Path], bool]) -> Path:
    """Build the folder inside RUN.unfinished, which the caller has reserved, and rename it: it is whole or absent.

    `add_files` says whether the run is complete. One that is not never replaces another, and is put beside it.
    Returns where the run is.
    """
    real, unfinished = folder.resolve(), unfinished_folder(folder)
    with writing_to(folder), scratch_folder(unfinished) as scratch:
        (draft := scratch / "run").mkdir()
        write_tree(run.state, draft / MODEL)
        write_tree({"samples": to_tree(run.samples), "artefacts": to_tree(run.artefacts)}, draft / ARTEFACTS)
        is_complete = add_files(draft)
        _write_record(run, draft)
        for path in draft.iterdir():
            flush_to_disk(path)
            # safetensors makes its files private to their owner.
            keep_permissions(draft / RECORD, path)
        for path in (*draft.iterdir(), draft):
            keep_permissions(real / path.relative_to(draft), path)
        if not is_complete and (real / RECORD).exists():
            return draft.rename(_free_name_beside(real if folder.is_symlink() or folder.name == ".." else folder))
        # Something else may have taken the name while this job trained.
        check_destination(folder, overwrite)
        try:
            if real.exists():
                real.rename(unfinished / _REPLACED)
            draft.rename(real)
        finally:
            settle_replacement(real)
    return folder


def _free_name_beside(folder: Path) -> Path:
    names = (f"{folder.name}-interrupted" + (f"-{number}" if number > 1 else "") for number in count(1))
    return next(path for path in map(folder.with_name, names) if not os.path.lexists(path))


def settle_replacement(folder: Path) -> None:
    """Delete the run that `write_run` moved aside, or put it back if the new one never took its place."""
    replaced = unfinished_folder(folder) / _REPLACED
    if replaced.exists() and not folder.exists():
        replaced.rename(folder.resolve())
    shutil.rmtree(replaced, ignore_errors=True)


def read_run(folder: Path) -> StoredRun:
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not a run: it has no {RECORD}. Give the folder that `thetakit train` wrote.")
    with _damage_named(folder):
        record = json.loads(_own_file(folder, RECORD).read_bytes())
        version = record["format_version"]
        if version > FORMAT_VERSION:
            raise InputError(
                f"{folder} has run format {version}, and this thetakit reads up to {FORMAT_VERSION}. Upgrade thetakit."
            )
        checksums = record.pop("checksums")
        if version == 1:
            from thetakit.runs import format1

            _verify(checksums, record, folder, format1.ARRAY_FILES)
            parts = format1.upgraded(record, folder)
        else:
            _verify(checksums, record, folder, (MODEL, ARTEFACTS))
            arrays = read_tree(folder / ARTEFACTS)
            record = {name: value for name, value in record.items() if name not in _ABOUT_THE_FOLDER}
            parts = record, read_tree(folder / MODEL), arrays["samples"], arrays["artefacts"]
        if version <= 2:
            from thetakit.runs import format2

            parts = format2.upgraded(*parts)
        return StoredRun(folder, *parts)


@contextmanager
def _damage_named(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RecursionError, SafetensorError) as error:
        raise_if_out_of_memory(error)
        raise InputError(f"The run in {folder} is damaged or edited ({error}). Restore it or train again.") from error


def _own_file(folder: Path, name: str) -> Path:
    path = folder / name
    if path.is_symlink() or not path.is_file():
        state = "is a link, which a run never follows" if path.is_symlink() else "is missing"
        raise InputError(f"The run in {folder} is damaged or edited: {name} {state}. Copy the file itself there.")
    return path


def _write_record(run: AnyRun, folder: Path) -> None:
    files = sorted(path.name for path in folder.iterdir())
    record = {"written_by": "thetakit", "format_version": FORMAT_VERSION, **as_json(run.record), "files": files}
    checksums = _checksums(record, folder, (MODEL, ARTEFACTS))
    text = json.dumps({**record, "checksums": checksums}, indent=1, ensure_ascii=False)
    (folder / RECORD).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def _verify(checksums: dict[str, str], record: Tree, folder: Path, names: Iterable[str]) -> None:
    for name, checksum in _checksums(record, folder, names).items():
        if checksums[name] != checksum:
            raise ValueError(f"{name} is not as it was saved")


def _checksums(record: Tree, folder: Path, names: Iterable[str]) -> dict[str, str]:
    # The record is hashed by value, so other line endings or indentation do no harm.
    checksums = {RECORD: hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()}
    for name in names:
        with _own_file(folder, name).open("rb") as file:
            checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums
