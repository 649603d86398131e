"""The groups of pictures: by a column of their table, by their subfolders, or by their files' names."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from thetakit.core.progress import say
from thetakit.data.dataset import Grouping
from thetakit.data.group_search import find_grouping
from thetakit.data.groups import groups_in, spelt, with_groups
from thetakit.io.images.picture import objects
from thetakit.io.images.request import Request
from thetakit.io.images.source import ImageSource

# What Roboflow puts between the name of a photo and the hash of each variant that it makes.
_VARIANT_MARK = ".rf."


def grouping_of(source: ImageSource, request: Request) -> Grouping | None:
    """How the training pictures fall into individuals, if they do."""
    found, letter_case = source.found, request.options.letter_case
    if request.group is not None:
        return Grouping("column", (str(source.grouped_by),), given=True, letter_case=letter_case)
    if found.groups is not None:
        folders = set(found.groups[found.groups != found.ids])
        say(f"Each of the {len(folders):,} subfolders stays on one side of the split; --subfolders ignore mixes them.")
        return Grouping("subfolders", letter_case=letter_case, depth=max(name.count("/") for name in folders) + 1)
    targets = found.y if found.y.dtype.kind == "f" else objects([str(target) for target in found.y])
    cells, by_time = _cells(source, with_names=request.options.subfolders is None), request.time is not None
    if grouping := find_grouping(cells, targets, inputs=False, by_time=by_time, letter_case=letter_case):
        return grouping
    counts = [count for name, count in Counter(variant_names(found.ids)).items() if name is not None and count > 1]
    if not counts:
        return None
    say(f"{sum(counts):,} files are variants of {len(counts):,} photos, by their names. Each photo's stay together.")
    return Grouping("variants", letter_case=letter_case)


def with_picture_groups(source: ImageSource, grouping: Grouping | None) -> ImageSource:
    """`source`, which has keys, with the groups that `grouping` tells in place of those that its reader gave."""
    found, groups = source.found, None
    if grouping is None:
        return replace(source, found=with_groups(found, None, None))
    if grouping.by == "variants":
        groups = spelt(pd.Series(variant_names(found.ids), dtype=object), grouping)
    elif grouping.by != "subfolders" and not grouping.given:
        groups = groups_in(_cells(source, with_names=True), grouping)
    elif found.groups is not None:
        # The reader names a picture outside the subfolders by its own id, which another file may have later.
        groups = spelt(pd.Series(found.groups, dtype=object).mask(found.groups == found.ids), grouping)
    return replace(source, found=with_groups(found, grouping, groups))


def variant_names(ids: np.ndarray) -> list[str | None]:
    """For each id such as photo07_jpg.rf.<hash>.jpg, the name of the photo that it was made from."""
    names = [str(name).rpartition("/")[2].partition(_VARIANT_MARK) for name in ids]
    return [photo if mark else None for photo, mark, _ in names]


def _cells(source: ImageSource, *, with_names: bool) -> pd.DataFrame:
    """All that is written about each picture, but for its label."""
    cells = pd.DataFrame(index=range(len(source))) if source.columns is None else source.columns.reset_index(drop=True)
    if not with_names or not isinstance(source.found.inputs[0], Path):
        return cells
    paths = [str(name).split("/") for name in source.found.ids]
    names = {"file name": [parts[-1] for parts in paths], "folder": ["".join(parts[-2:-1]) for parts in paths]}
    return cells.assign(
        **{name: pd.Series(values, dtype=object) for name, values in names.items() if name not in cells}
    )
