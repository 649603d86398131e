"""Format-1 runs on ratings. They have no ranker, so their lists still come from the predicted ratings."""

from thetakit.core.state import Tree
from thetakit.runs.format1.parts import KindParts, OldRun


def upgrade(old: OldRun) -> KindParts:
    record, evidence = old.record, old.evidence
    details = {
        "log": {"columns": record["preprocessing"]},
        "split": "time" if record["preprocessing"]["time"] else "random",
        "features": record["features"],
    }
    # The old example lists named users and their favourites, and are not carried over.
    artefacts = {
        "titles": {"items": old.state["items_"], "titles": evidence["titles"]} if "titles" in evidence else None,
        "biases": evidence["biases_only"],
        "unlearnt": _unlearnt(evidence["held_out"]) if "held_out" in evidence else None,
        "by_activity": [
            {"band": band["band"], "size": band["ratings"], "model": band["model"], "baseline": band["biases"]}
            for band in evidence.get("by_activity", [])
        ],
        "lists": {"users": evidence["lists"]["users"]} if "lists" in evidence else None,
        "neighbours": [{"item": item, "nearest": nearest} for item, nearest in evidence.get("neighbours", [])],
    }
    return KindParts(details, artefacts, old.state, record["settings"])


def _unlearnt(held_out: Tree) -> Tree:
    (user_codes, users), (item_codes, items) = held_out["user"], held_out["item"]
    codes = {"user_codes": user_codes, "item_codes": item_codes}
    return {"users": users, "items": items, **codes, "ratings": held_out["ratings"]}
