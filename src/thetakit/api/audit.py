"""Auditing labelled pictures before any training."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from thetakit.core.errors import recorded_warnings
from thetakit.core.severity import grouped_warnings
from thetakit.core.threads import thread_budget
from thetakit.io.options import PICTURE_OPTIONS, TABLE_OPTIONS, ReadOptions
from thetakit.kinds.images.reading import read_training
from thetakit.kinds.images.report.audit import opening, write_audit_page
from thetakit.kinds.images.report.pictures import suspect_labels
from thetakit.kinds.images.review.audit import examine
from thetakit.kinds.images.review.outputs import SUSPECTS, suspects_table
from thetakit.pipeline.saving import data_name
from thetakit.report.blocks import Block, Text
from thetakit.report.notebook import as_html
from thetakit.runs.codec import as_json
from thetakit.runs.folder import REPORT
from thetakit.runs.output_folder import replacing_files, reserved_folder
from thetakit.runs.record import RecordedWarning
from thetakit.runs.tables import write_table


@dataclass(frozen=True, eq=False)
class Audit:
    """What `audit` found. The two tables are those of suspects.csv and findings.csv."""

    suspects: pd.DataFrame
    findings: pd.DataFrame
    # The object that `--json` prints.
    summary: dict[str, Any]
    # Two sentences: what was found, and what to do first.
    verdict: str
    report_path: Path | None
    # What a notebook shows below the verdict.
    _blocks: Sequence[Block] = field(default=(), repr=False)

    def _repr_html_(self) -> str:
        return as_html([Text(self.verdict), *self._blocks])

    def __repr__(self) -> str:
        return f"<Audit: {self.verdict}>"


def audit(
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    target: str | None = None,
    group: str | None = None,
    regression: bool | None = None,
    backbone: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Audit:
    """Find wrong labels, copies, related pictures, outliers, bad files and shortcuts, without training a run.

    `data` is what `train_images` takes. The folder `out` gets report.html, suspects.csv and findings.csv.
    """
    options, folder = ReadOptions.of(reading), None if out is None else Path(out)
    options.refuse_all_but((*TABLE_OPTIONS, *PICTURE_OPTIONS), "pictures")
    with reserved_folder(folder, overwrite, inputs=[data]), thread_budget(threads):
        with recorded_warnings() as warnings, grouped_warnings():
            source = read_training(data, options, target=target, group=group, regression=regression).source
            findings = examine(source, None if backbone is None else str(backbone))
        suspects, table = suspects_table(findings.suspects), findings.table()
        if folder is not None:
            with replacing_files(folder) as draft:
                write_table(suspects, draft / SUSPECTS)
                write_table(table, draft / "findings.csv")
                recorded = [RecordedWarning.from_json(warning) for warning in warnings]
                write_audit_page(findings, data_name(data), recorded, draft / REPORT)
    summary = {
        "pictures": len(findings.source),
        "classes": findings.class_counts(),
        "suspects": findings.suspects.likely,
        "unreadable": len(findings.unreadable),
        "blank": len(findings.blank),
        "blurred": len(findings.blurred),
        "outliers": len(findings.outliers),
        "copies": len(findings.copies),
        "related": len(findings.related),
        "shortcuts": findings.shortcuts,
        "warnings": warnings,
    }
    verdict, shown = " ".join(opening(findings)), suspect_labels(findings.suspects).blocks
    return Audit(suspects, table, as_json(summary), verdict, folder and folder / REPORT, shown)
