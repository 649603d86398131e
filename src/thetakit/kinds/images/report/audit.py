"""The page of an audit."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from thetakit.kinds.images.report.pictures import gallery, suspect_labels
from thetakit.kinds.images.review.audit import Findings
from thetakit.kinds.images.review.examples import LARGE, SMALL, label_name, place, shown_pixels
from thetakit.report.blocks import Block, Gallery, Picture, Section, Table, Text
from thetakit.report.page import Page, write_page
from thetakit.runs.record import RecordedWarning

_MOST_PICTURES, _MOST_SETS, _MOST_OF_A_SET, _MOST_ROWS = 12, 8, 7, 200
_FEW_PICTURES = 20
# These have sections of their own.
_WARNINGS_SHOWN_BELOW = ("unreadable", "related", "shortcut", "conflicting-labels")


def write_audit_page(findings: Findings, name: str | None, warnings: Sequence[RecordedWarning], path: Path) -> None:
    classes = findings.class_counts()
    facts = [f"{len(findings.source):,} readable pictures"]
    if classes:
        facts.append(f"{len(classes):,} classes")
    others = [warning for warning in warnings if warning.code not in _WARNINGS_SHOWN_BELOW]
    page = Page(f"Audit of {name}" if name else "Audit", facts, opening(findings), warnings=others)
    write_page(page, lambda: _sections(findings), path)


def opening(findings: Findings) -> list[str]:
    """What was found, and what to do first."""
    conflicts = findings.conflicting(findings.copies)
    counts = [
        (len(findings.shortcuts), "shortcut", "shortcuts"),
        (findings.suspects.likely, "label that looks wrong", "labels that look wrong"),
        (conflicts, "set of copies whose labels disagree", "sets of copies whose labels disagree"),
        (len(findings.unreadable), "unreadable file", "unreadable files"),
        (len(findings.blank), "blank picture", "blank pictures"),
        (len(findings.blurred), "blurred picture", "blurred pictures"),
        (len(findings.outliers), "outlier", "outliers"),
        (len(findings.copies) - conflicts, "set of copies", "sets of copies"),
        (len(findings.related), "set of related pictures", "sets of related pictures"),
    ]
    found = [f"{count:,} {one if count == 1 else many}" for count, one, many in counts if count]
    if not found:
        return ["The audit found nothing to mend.", "Go on to thetakit train images."]
    listed = found[0] if len(found) == 1 else f"{', '.join(found[:-1])} and {found[-1]}"
    if findings.shortcuts:
        advice = "See to the shortcuts first, since a test score cannot reveal them."
    elif findings.suspects.likely or conflicts or findings.conflicting(findings.related):
        advice = "Check the labels first, with thetakit label DATA, and then train."
    elif len(findings.blank) or len(findings.blurred) or len(findings.outliers):
        advice = "Remove any picture that does not belong, and then train."
    else:
        advice = "You can train as it is: unreadable files are skipped, and each set stays on one side of the split."
    return [f"The audit found {listed}.", advice]


def _sections(findings: Findings) -> list[Section]:
    together = "Training keeps each set on one side of the split, so you need not remove them."
    copies, related = findings.copies, findings.related
    odd_copies, odd_related = findings.conflicting(copies), findings.conflicting(related)
    return [
        _shortcuts(findings),
        suspect_labels(findings.suspects),
        _sets(
            "Copies whose labels disagree",
            "Each set is one picture, so at most one of its labels is right. Correct or remove the others.",
            findings,
            copies[:odd_copies],
        ),
        _sets(
            "Related pictures whose labels disagree",
            "They seem to show one object or scene. If they do, and it did not change, a label is wrong.",
            findings,
            related[:odd_related],
        ),
        _unreadable(findings),
        _pictures(
            "Blank pictures",
            "Each is of one even colour. Remove them unless that is what you expect.",
            findings,
            findings.blank,
        ),
        _pictures(
            "Blurred pictures",
            "They are much softer than the rest. Keep them if the model will meet such pictures in use.",
            findings,
            findings.blurred,
        ),
        _pictures(
            "Outliers",
            "They are the least like the others. Remove those that do not belong, and keep those that are only rare.",
            findings,
            findings.outliers,
        ),
        _sets("Copies", f"The same picture, perhaps resized or saved again. {together}", findings, copies, odd_copies),
        _sets("Related pictures", f"They seem to show one object or scene. {together}", findings, related, odd_related),
        _classes(findings),
    ]


def _shortcuts(findings: Findings) -> Section:
    if not findings.shortcuts:
        return Section("Shortcuts", [])
    note = (
        "These classes can be told apart without a look at their subject. A model may learn that instead, and still "
        "score well on its test set. Unless the same will hold in use, collect every class in the same way."
    )
    rows = [[one.label, one.property, f"{one}."] for one in findings.shortcuts[:_MOST_ROWS]]
    return Section("Shortcuts", [Text(note), Table(["Class", "Told by", "How"], rows, left=3)])


def _unreadable(findings: Findings) -> Section:
    rows = [[place(name), cause] for name, cause in findings.unreadable.items()]
    if not rows:
        return Section("Unreadable files", [])
    note = f"Training skips them. {_shown(min(len(rows), _MOST_ROWS), len(rows))}"
    return Section("Unreadable files", [Text(note), Table(["File", "Why"], rows[:_MOST_ROWS], left=2)])


def _pictures(title: str, note: str, findings: Findings, rows: np.ndarray) -> Section:
    if not len(rows):
        return Section(title, [])
    shown = rows[:_MOST_PICTURES]
    return Section(
        title, [Text(f"{note} {_shown(len(shown), len(rows))}"), gallery(_shown_pictures(findings, shown, LARGE))]
    )


def _sets(title: str, note: str, findings: Findings, sets: Sequence[np.ndarray], skipped: int = 0) -> Section:
    """The sets keep their numbers of findings.csv, though the first are `skipped`."""
    sets = sets[skipped:]
    if not sets:
        return Section(title, [])
    blocks: list[Block] = [Text(f"{note} {_shown(min(len(sets), _MOST_SETS), len(sets))}")]
    for number, rows in enumerate(sets[:_MOST_SETS], start=skipped + 1):
        pictures = _shown_pictures(findings, rows[:_MOST_OF_A_SET], SMALL)
        blocks.append(Gallery(pictures, f"Set {number}: {len(rows):,} pictures"))
    return Section(title, blocks)


def _classes(findings: Findings) -> Section:
    counts, total = findings.class_counts(), len(findings.source)
    if not counts:
        numbers = np.quantile(findings.source.found.y, [0, 0.25, 0.5, 0.75, 1])
        headings = ["Least", "Lower quartile", "Median", "Upper quartile", "Greatest"]
        return Section("The numbers", [Table(headings, [[label_name(number) for number in numbers]], left=0)])
    rows = [
        [name, f"{counts[name]:,}", f"{counts[name] / total:.1%}"] for name in sorted(counts, key=counts.__getitem__)
    ]
    caption = "The smallest first."
    if few := sum(count < _FEW_PICTURES for count in counts.values()):
        caption += f" Classes with fewer than {_FEW_PICTURES} pictures, which leaves under four to test on: {few:,}."
    return Section("Classes", [Table(["Class", "Pictures", "Share"], rows, caption)])


def _shown_pictures(findings: Findings, rows: np.ndarray, side: int) -> list[Picture]:
    source, labels = findings.source, findings.labels
    return [
        Picture(shown_pixels(source, row, side), label_name(labels[row]), place(source.found.ids[row])) for row in rows
    ]


def _shown(shown: int, count: int) -> str:
    return "" if shown == count else f"These are the first {shown} of {count:,}; findings.csv lists them all."
