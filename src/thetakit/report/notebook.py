"""Results that a notebook shows as a small table or a picture. Each is still a dict, a path or a DataFrame."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from thetakit.core.arguments import with_arguments
from thetakit.report.blocks import Block, Gallery, Picture

_MOST_ROWS = 10


def as_html(blocks: Sequence[Block]) -> str:
    """Texts, tables and galleries, in the notebook's own style."""
    from jinja2 import Environment, PackageLoader

    environment = Environment(loader=PackageLoader("thetakit.report"), autoescape=True, trim_blocks=True)
    environment.filters["with_arguments"] = with_arguments
    return environment.get_template("notebook.html").render(blocks=[(type(one).__name__, one) for one in blocks])


class Result(dict[str, Any]):
    """What a command's `--json` prints. `blocks` are what it prints otherwise, and what a notebook shows."""

    def __init__(self, values: Mapping[str, Any], blocks: Sequence[Block] = ()) -> None:
        super().__init__(values)
        self.blocks = blocks

    def _repr_html_(self) -> str | None:
        return as_html(self.blocks) if self.blocks else None


class PictureFile(type(Path())):  # type: ignore[misc]
    """The path of a picture that was written."""

    def _repr_html_(self) -> str | None:
        # Paths that are derived from this one, such as its parent, have this class too.
        if self.suffix.lower() not in Image.registered_extensions() or not self.is_file():
            return None
        with Image.open(self) as image:
            return as_html([Gallery([Picture(np.asarray(image.convert("RGB")), note=str(self))], large=True)])


class _ShownFrame(pd.DataFrame):
    """What is derived from it is a plain DataFrame."""

    _metadata = ["_shown"]  # noqa: RUF012
    _shown: Sequence[Block] = ()

    def _repr_html_(self) -> str:
        return as_html(self._shown) + self.to_html(max_rows=_MOST_ROWS, notebook=True)


def shown_with(table: pd.DataFrame, blocks: Sequence[Block]) -> pd.DataFrame:
    """The table, which a notebook shows below `blocks`."""
    frame = _ShownFrame(table)
    frame._shown = blocks
    return frame
