"""Format-1 runs on tables."""

from thetakit.core.state import Tree
from thetakit.runs.codec import to_tree
from thetakit.runs.format1.parts import KindParts, OldRun
from thetakit.runs.format1.schema import upgrade_schema


def upgrade(old: OldRun) -> KindParts:
    preprocessing, evidence = old.record["preprocessing"], old.evidence
    details = {
        "schema": to_tree(upgrade_schema(preprocessing["schema"], preprocessing["header"])),
        "baseline": preprocessing["baseline"],
        "coefficients": old.record.get("coefficients"),
        "statistics": old.record.get("statistics"),
    }
    artefacts = {
        # Format 1 knew a row by its inputs alone.
        "input_digests": evidence["training_digests"] if preprocessing["find_copies"] else None,
        "coefficients": _coefficients(evidence["coefficients"]) if "coefficients" in evidence else None,
        "fit": _fit(evidence["fit"]),
        "regions": evidence.get("regions"),
    }
    return KindParts(details, artefacts, old.state, old.record["settings"])


def _coefficients(table: Tree) -> Tree:
    return {"cells" if name == "rows" else name: value for name, value in table.items()}


def _fit(fit: Tree) -> Tree:
    errors = {"observed_errors": fit["errors"]["observed"], "residual_errors": fit["errors"]["residual"]}
    return {name: value for name, value in fit.items() if name != "errors"} | errors
