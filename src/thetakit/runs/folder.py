"""Writing and reading a run folder. The format is described in docs/runs.md."""

import hashlib
import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from thetakit.core.errors import InputError
from thetakit.core.state import Tree
from thetakit.runs.trees import read_tree, write_tree

FORMAT_VERSION = 1
RECORD, MODEL, EVIDENCE = "run.json", "model.safetensors", "evidence.safetensors"
PREDICTIONS, REPORT = "predictions.csv", "report.html"
_OWN_FILES = {RECORD, MODEL, EVIDENCE, PREDICTIONS, REPORT}


@dataclass
class SavedRun:
    """What a run folder holds."""

    # run.json: settings, scores, history and warnings.
    record: dict[str, Any]
    # The estimator's state.
    state: Tree = field(default_factory=dict)
    # Held-out predictions under "test", and whatever else the report shows.
    evidence: Tree = field(default_factory=dict)


def as_json(value: Any) -> Any:
    """Strict JSON values: NumPy types unwrapped, and NaN or infinity as null."""
    if isinstance(value, np.ndarray | np.generic):
        return as_json(value.tolist())
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse, before any work is done, a folder that cannot be written or whose contents would be lost."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder that does not exist yet.")
    names = {entry.name for entry in folder.iterdir()} if folder.exists() else set()
    if names and RECORD not in names:
        raise InputError(f"{folder} holds files and is not a run. Give --out a new or empty folder.")
    if names and not overwrite:
        raise InputError(f"{folder} already holds a run. Choose another --out, or add --overwrite to replace it.")
    if others := sorted(name for name in names - _OWN_FILES if name != ".DS_Store"):
        raise InputError(f"Replacing {folder} would lose {others[0]}. Move it out, or choose another --out.")
    if folder.resolve() == Path.cwd():
        raise InputError("A run cannot replace the current folder. Give --out a folder inside it.")
    parent = next(parent for parent in folder.resolve().parents if parent.exists())
    try:
        Path(tempfile.mkdtemp(prefix=".thetakit-", dir=parent)).rmdir()
    except OSError as error:
        raise InputError(f"Cannot write under {parent}: {error.strerror}. Choose another --out.") from None


def write_run(run: SavedRun, folder: Path, overwrite: bool, add_files: Callable[[Path], None]) -> None:
    """Build the folder under a hidden name, then rename it, so that it is whole or absent."""
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".thetakit-", dir=folder.parent))
    draft, replaced = scratch / "new", scratch / "old"
    try:
        draft.mkdir()
        _write_files(run, draft)
        add_files(draft)
        for path in draft.iterdir():
            # safetensors makes its files private to their owner.
            shutil.copymode(draft / RECORD, path)
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        # Another job may have taken the name while this one trained.
        check_destination(folder, overwrite)
        if folder.exists():
            folder.rename(replaced)
        draft.rename(folder)
    finally:
        if replaced.exists() and not folder.exists():
            replaced.rename(folder)
        shutil.rmtree(scratch, ignore_errors=True)


def read_run(folder: Path) -> SavedRun:
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not a run: it has no {RECORD}. Give the folder that `thetakit train` wrote.")
    for name in (RECORD, MODEL, EVIDENCE):
        if (folder / name).is_symlink() or not (folder / name).is_file():
            state = "is a link, which a run never follows" if (folder / name).is_symlink() else "is missing"
            raise InputError(f"The run in {folder} is damaged or edited: {name} {state}. Copy the file itself there.")
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has run format {record['format_version']}, and this thetakit reads up to "
                f"{FORMAT_VERSION}. Upgrade thetakit."
            )
        checksums = record.pop("checksums")
        for name, checksum in _checksums(record, folder).items():
            if checksums[name] != checksum:
                raise ValueError(f"{name} is not as it was saved")
        return SavedRun(record, read_tree(folder / MODEL), read_tree(folder / EVIDENCE))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RecursionError, SafetensorError) as error:
        raise InputError(f"The run in {folder} is damaged or edited ({error}). Restore it or train again.") from None


def _write_files(run: SavedRun, folder: Path) -> None:
    try:
        write_tree(run.state, folder / MODEL)
        write_tree(run.evidence, folder / EVIDENCE)
    except SafetensorError as error:
        raise OSError(f"Cannot save the run: {error}") from None
    record = {"format_version": FORMAT_VERSION, **as_json(run.record)}
    text = json.dumps({**record, "checksums": _checksums(record, folder)}, indent=1, ensure_ascii=False)
    (folder / RECORD).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def _checksums(record: dict[str, Any], folder: Path) -> dict[str, str]:
    # The record is hashed by value, so other line endings or indentation do no harm.
    checksums = {RECORD: hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()}
    for name in (MODEL, EVIDENCE):
        with (folder / name).open("rb") as file:
            checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums
