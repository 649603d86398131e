"""A contract for import-linter, which has none for modules that a leading underscore makes private."""

from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    """A module whose name starts with an underscore is imported only from within the package that holds it."""

    def check(self, graph, verbose):
        intrusions = [
            f"{importer} -> {module}"
            for module in sorted(graph.modules)
            if (owner := _owner(module))
            for importer in sorted(graph.find_modules_that_directly_import(module))
            if not f"{importer}.".startswith(f"{owner}.")
        ]
        return ContractCheck(kept=not intrusions, metadata={"intrusions": intrusions})

    def render_broken_contract(self, check):
        for intrusion in check.metadata["intrusions"]:
            output.print_error(intrusion, bold=False)


def _owner(module):
    """The package above the last private part of the name, or None if no part is private."""
    parts = module.split(".")
    private = [place for place, part in enumerate(parts) if part.startswith("_")]
    return ".".join(parts[: private[-1]]) if private and parts[0] == "thetakit" else None
