"""Format-1 runs on sequences."""

from dataclasses import asdict

from thetakit.data.columns import UNRECORDED
from thetakit.runs.format1.parts import KindParts, OldRun


def upgrade(old: OldRun) -> KindParts:
    mistakes = []
    if shown := old.evidence.get("mistakes"):
        test = old.evidence["test"]
        for row, content, confidence in zip(shown["rows"], shown["content"], shown["confidence"], strict=True):
            labels = {"truth": test["truth"][row], "predicted": test["predicted"][row]}
            mistakes.append({"id": str(test["ids"][row]), "content": content, "confidence": confidence, **labels})
    # Format 1 recorded no units, took an array's second axis for time, and ignored the case of labels.
    roles = old.record["preprocessing"]["roles"]
    formats = [asdict(UNRECORDED) for _ in roles["channels"]]
    details = {"schema": {"roles": {**roles, "time_axis": 1}, "number_formats": formats, "letter_case": "ignore"}}
    return KindParts(details, {"mistakes": mistakes}, old.state, old.record["settings"])
