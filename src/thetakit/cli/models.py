"""The `models` command."""

from thetakit.catalog import MODELS
from thetakit.cli.output import print_table


def models() -> None:
    """List the models and the data that each takes."""
    rows = [("auto", "all", "Picks a model from the data, and says why.")]
    rows += [(model.name, ", ".join(model.kinds), model.summary) for model in MODELS]
    print_table(("Model", "Data", "What it is"), rows, left=3)
