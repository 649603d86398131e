"""Format-1 runs on sequences."""

from thetakit.runs.format1.parts import KindParts, OldRun


def upgrade(old: OldRun) -> KindParts:
    mistakes = []
    if shown := old.evidence.get("mistakes"):
        test = old.evidence["test"]
        for row, content, confidence in zip(shown["rows"], shown["content"], shown["confidence"], strict=True):
            labels = {"truth": test["truth"][row], "predicted": test["predicted"][row]}
            mistakes.append({"id": str(test["ids"][row]), "content": content, "confidence": confidence, **labels})
    details = {"roles": old.record["preprocessing"]["roles"]}
    return KindParts(details, {"mistakes": mistakes}, old.state, old.record["settings"])
