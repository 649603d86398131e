"""The folder RUN.unfinished, which holds a job's checkpoints and the draft of its run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from thetakit.core.errors import InputError, warn
from thetakit.core.progress import say
from thetakit.core.scratch import is_locked, remove_abandoned
from thetakit.core.state import Tree
from thetakit.runs.codec import as_json
from thetakit.runs.destination import held
from thetakit.runs.folder import check_destination, settle_replacement, unfinished_folder
from thetakit.runs.output import replacing
from thetakit.runs.trees import read_tree, verify_tree, write_tree

_JOB, _SUFFIX = "job.json", ".checkpoint"
# Written first. Nothing is deleted from a folder that lacks it.
_MARK = "made-by-thetakit"


class Unfinished:
    """A store for `thetakit.core.checkpoints`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._writable = folder, True
        # Whether the checkpoints are this job's, and whether it has got through its training.
        self.is_ours = self.trained = False

    def holds_progress(self) -> bool:
        return any(self.folder.glob(f"*{_SUFFIX}"))

    def begin(self, job: Tree, resume: bool) -> None:
        """`job` is everything that decides the result. What was kept is used only if that has not changed."""
        job = as_json(job)
        if resume and self.holds_progress():
            self._check_same(job)
            say(f"Resuming from {self.folder}.")
        else:
            if resume:
                say("There is no checkpoint to resume from, so training starts at the beginning.")
            for path in self.folder.glob(f"*{_SUFFIX}"):
                path.unlink()
            with replacing(self.folder / _JOB) as draft:
                draft.write_text(json.dumps(job, indent=1), encoding="utf-8")
        self.is_ours = True

    def read(self, name: str) -> Tree | None:
        path = self.folder / f"{name}{_SUFFIX}"
        if not path.exists():
            return None
        try:
            verify_tree(path)
            return read_tree(path)
        except (ValueError, KeyError, TypeError, SafetensorError):
            say(f"{path} is damaged, so that part starts again.")
            return None

    def write(self, name: str, tree: Tree) -> None:
        if not self._writable:
            return
        try:
            with replacing(self.folder / f"{name}{_SUFFIX}") as draft:
                write_tree(tree, draft, checksum=True)
        except OSError as error:
            self._writable = False
            problem = f"Cannot write a checkpoint in {self.folder.name} ({error.strerror or error})."
            warn("checkpoint", f"{problem} Training goes on without; free some disk space.")

    def discard(self, name: str) -> None:
        (self.folder / f"{name}{_SUFFIX}").unlink(missing_ok=True)

    def _check_same(self, job: Tree) -> None:
        afresh = "or start afresh with --overwrite and without --resume"
        try:
            kept = dict(json.loads((self.folder / _JOB).read_bytes()))
        except (OSError, ValueError, TypeError):
            raise InputError(f"{self.folder} is damaged, so it cannot be resumed. Delete it, {afresh}.") from None
        for name in (name for name in {**job, **kept} if kept.get(name) != job.get(name)):
            change = "has changed" if name == "the data" else f"was {kept.get(name)!r} and is now {job.get(name)!r}"
            raise InputError(f"Cannot resume {self.folder}: {name} {change}. Repeat the first command, {afresh}.")


def is_taken(run: Path) -> bool:
    """Whether a job is aimed at `run`, or has left there something worth keeping."""
    folder = unfinished_folder(run)
    return is_locked(run) or _is_foreign(folder) or Unfinished(folder).holds_progress()


@contextmanager
def reserved(run: Path, *, resume: bool, overwrite: bool) -> Iterator[Unfinished]:
    """Hold `run` for this job. The folder stays only if it holds progress that the job could go on from."""
    folder = unfinished_folder(run)
    store, spent = Unfinished(folder), False
    with held(run):
        if _is_foreign(folder):
            raise InputError(f"Checkpoints would go to {folder}, which holds something else. Choose another --out.")
        try:
            folder.mkdir(exist_ok=True)
            (folder / _MARK).touch()
            remove_abandoned(folder)
            settle_replacement(run)
            check_destination(run, overwrite)
            if store.holds_progress() and not (resume or overwrite):
                raise InputError(
                    f"{folder} holds an interrupted job. Add --resume to go on with it, or --overwrite to start afresh."
                )
            yield store
            spent = True
        except InputError:
            # A training that failed would only fail in the same way again.
            spent = store.is_ours and not store.trained
            raise
        finally:
            if spent or not store.holds_progress():
                with suppress(OSError):
                    _remove(folder)
            elif store.is_ours:
                say(f"The progress so far is in {folder}. To go on, repeat the command with --resume.")


def _is_foreign(folder: Path) -> bool:
    return folder.exists() and (not folder.is_dir() or (any(folder.iterdir()) and not (folder / _MARK).is_file()))


def _remove(folder: Path) -> None:
    """Delete what a job writes. Anything else stays, and so then does the folder."""
    for pattern in (f"*{_SUFFIX}", _JOB, _MARK):
        for path in folder.glob(pattern):
            path.unlink()
    folder.rmdir()
