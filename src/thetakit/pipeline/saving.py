"""Writing a run with its tables and its report."""

import os
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from platform import python_version

import pandas as pd

from thetakit._version import __version__
from thetakit.core import ranks
from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.core.severity import severity
from thetakit.core.state import Tree
from thetakit.core.threads import thread_count
from thetakit.pipeline.kind import Kind, Request
from thetakit.runs.folder import PREDICTIONS, REPORT, write_run
from thetakit.runs.portable import message_without_folders, without_folders
from thetakit.runs.record import SIDE_NAMES, Artefacts, Details, Provenance, RecordedWarning, SavedRun
from thetakit.runs.tables import write_table


def data_name(data: object) -> str | None:
    return Path(data).resolve().name if isinstance(data, str | os.PathLike) else None


def provenance(data: object) -> Provenance:
    libraries = {name: version(name) for name in ("numpy", "scikit-learn", "onnxruntime")}
    if find_spec("torch"):
        libraries["torch"] = version("torch")
    return Provenance(
        data_name=data_name(data),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        threads=thread_count(),
        ranks=ranks.size(),
        versions={"thetakit": __version__, "python": python_version(), **libraries},
    )


def with_warnings(
    run: SavedRun[Details, Artefacts], warnings: Iterable[Tree], inputs: Iterable[object]
) -> SavedRun[Details, Artefacts]:
    """`warnings` are those of `recorded_warnings`. They name `inputs` as typed, but a run holds no absolute path."""
    paths = [Path(given) for given in inputs if isinstance(given, str | os.PathLike) and Path(given).is_absolute()]
    folders = {f"{path.parent}{os.sep}" for path in paths if path.parent.name}
    recorded = [
        RecordedWarning(each.code, message_without_folders(each.message, folders), without_folders(each.details))
        for each in map(RecordedWarning.from_json, warnings)
    ]
    recorded.sort(key=lambda warning: severity(warning.code))
    return replace(run, record=replace(run.record, warnings=recorded))


def write_report(kind: Kind[Request, Details, Artefacts], run: SavedRun[Details, Artefacts], path: Path) -> None:
    from thetakit.report.page import write_page
    from thetakit.report.verdict import run_page

    write_page(run_page(run.record, kind.facts(run), kind.advice(run)), lambda: kind.sections(run), path)


def save(
    kind: Kind[Request, Details, Artefacts],
    run: SavedRun[Details, Artefacts],
    folder: Path,
    overwrite: bool,
    failure: BaseException | None,
) -> BaseException | None:
    """The model is saved even if a table or the report fails. Returns the first failure, which may be the given one."""

    def add_files(draft: Path) -> bool:
        nonlocal failure
        try:
            for name, table in _tables(kind, run).items():
                write_table(table, draft / name)
            if failure is None:
                write_report(kind, run, draft / REPORT)
        except (Exception, KeyboardInterrupt) as error:
            (draft / REPORT).unlink(missing_ok=True)
            failure = failure or error
        return failure is None

    saved_in = write_run(run, folder, overwrite, add_files)
    if failure is None:
        return None
    note = f"The fitted model is saved in {saved_in}, without a report; `predict` and `evaluate` can use it."
    if saved_in != folder:
        note += f" The earlier run in {folder} is unchanged."
    if isinstance(failure, InputError):
        return InputError(f"{failure.message} {note}")
    if isinstance(failure, KeyboardInterrupt):
        say(note)
    failure.add_note(note)
    return failure


def _tables(kind: Kind[Request, Details, Artefacts], run: SavedRun[Details, Artefacts]) -> dict[str, pd.DataFrame]:
    samples, tables = run.samples, {}
    for name, held in ((PREDICTIONS, samples.test), ("out_of_fold.csv", samples.out_of_fold)):
        if held is not None:
            tables[name] = kind.evaluator(run.record).table(held, run.record.label_type)
    if samples.ids is not None and samples.sides is not None:
        sides = pd.Categorical.from_codes(samples.sides.astype(int), list(SIDE_NAMES))
        tables["split.csv"] = pd.DataFrame({"id": samples.ids, "side": sides})
    return tables | kind.tables(run)
