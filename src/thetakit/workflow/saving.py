"""What surrounds every training: its ranks, its hold on the run folder, its checkpoints, and the writing of the run."""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

from thetakit._version import __version__
from thetakit.core import ranks
from thetakit.core.errors import InputError, recorded_warnings
from thetakit.core.launch import on_this_host
from thetakit.core.threads import thread_budget, thread_count
from thetakit.report.page import write_report
from thetakit.runs.folder import PREDICTIONS, REPORT, SavedRun, as_json, check_destination, write_run
from thetakit.runs.output import write_csv
from thetakit.runs.unfinished import Unfinished, reserved
from thetakit.workflow.held_out import held_out_table
from thetakit.workflow.options import TrainOptions
from thetakit.workflow.run import Run, load

_unfinished: ContextVar[Unfinished | None] = ContextVar("unfinished", default=None)


def train_and_save(
    data: Any, options: TrainOptions, train: Callable[[], SavedRun], table: Callable[[SavedRun], Any] = held_out_table
) -> Run:
    """Call `train` on every rank. Rank 0 then writes its run, with the warnings it gave, and the report."""
    with ranks.joined(), ExitStack() as stack:
        folder, writes, store = ranks.broadcast(options.destination(data)), ranks.rank() == 0, None
        with ranks.failing_together():
            if writes:
                check_destination(folder, options.overwrite)
                store = stack.enter_context(reserved(folder, resume=options.resume, overwrite=options.overwrite))
        stack.callback(_unfinished.reset, _unfinished.set(store))
        run = _recorded(train, data, options)

        def add_files(draft: Path) -> None:
            if run.record["metrics"]:
                write_csv(table(run), draft / PREDICTIONS)
            write_report(run, draft / REPORT)

        with ranks.failing_together():
            if store:
                store.trained = True
                write_run(run, folder, options.overwrite, add_files)
    # Another host may not see the folder.
    return load(folder) if writes else Run(folder, SavedRun(as_json(run.record), run.state, run.evidence))


def begin_fitting(identity: dict[str, Any], resume: bool) -> None:
    """Refuse a job that differs from one rank to another, or from the job that it resumes."""
    identity = as_json({"thetakit's version": __version__, **identity})
    first, *others = ranks.gather(identity)
    for rank, other in enumerate(others, start=1):
        for name in (name for name in first if first[name] != other.get(name)):
            raise InputError(f"On rank {rank}, {name} differs from rank 0's. Give every host the same files and flags.")
    with ranks.failing_together():
        if store := _unfinished.get():
            store.begin(identity, resume)


def _recorded(train: Callable[[], SavedRun], data: Any, options: TrainOptions) -> SavedRun:
    share_of_cores = max(1, thread_count() // on_this_host()[1]) if ranks.size() > 1 else None
    with thread_budget(options.threads or share_of_cores), recorded_warnings() as warnings:
        run = train()
        run.record |= {
            "data_name": Path(data).resolve().name if isinstance(data, str | Path) else None,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "threads": thread_count(),
            "ranks": ranks.size(),
            "versions": {
                "thetakit": __version__,
                "python": python_version(),
                **{name: version(name) for name in ("numpy", "scikit-learn", "torch")},
            },
            "warnings": warnings,
        }
    return run
