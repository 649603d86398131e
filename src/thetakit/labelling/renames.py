"""Finding the photos again that were renamed or moved since they were labelled, by their content."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from thetakit.core.progress import progress
from thetakit.core.threads import parallel_map
from thetakit.io.images.picture import content_key
from thetakit.labelling.labels_file import Row


@dataclass(frozen=True)
class Followed:
    rows: list[Row]
    # The old path, by the new one.
    renamed: dict[str, str]
    # Paths whose content is new, and whose old content is nowhere. They keep their labels.
    edited: list[str]
    # Paths that now belong to other photos, while their own are gone. Their rows go.
    replaced: list[str]
    # Paths of photos that are gone. Their rows stay, since the photos may come back.
    missing: list[str]


def digest_of(file: Path) -> str:
    """Empty if it is not there. The letter in front keeps a spreadsheet from taking a digest for a number."""
    return f"s{content_key(file)[:8].hex()}" if os.path.isfile(file) else ""  # noqa: PTH113


def _digests(folder: Path, paths: Sequence[str]) -> dict[str, str]:
    """Of those that are there."""
    with progress("Checking the photos", len(paths)) as advance:

        def digest(path: str) -> str:
            advance()
            return digest_of(folder / path)

        return {path: found for path, found in zip(paths, parallel_map(digest, paths), strict=True) if found}


def follow_renames(rows: Mapping[str, Row], folder: Path, pictures: Sequence[str]) -> Followed:
    """A label stays with the content, not with the name: renumbering a folder gives old names to other photos."""
    decided = [path for path, row in rows.items() if row.label or row.status]
    digests = _digests(folder, decided)
    stale = {path for path in decided if rows[path].digest and rows[path].digest != digests.get(path)}
    new_path_of: dict[str, str] = {}
    if stale:
        unclaimed = sorted(set(pictures) - (set(decided) - stale))
        digests |= _digests(folder, [path for path in unclaimed if path not in digests])
        paths_of = defaultdict(list)
        for path in reversed(unclaimed):
            paths_of[digests.get(path)].append(path)
        for path in sorted(stale):
            if candidates := paths_of[rows[path].digest]:
                new_path_of[path] = candidates.pop()
    renamed = {new: old for old, new in new_path_of.items()}
    unmatched = sorted(stale - new_path_of.keys())
    # Where names have passed from one photo to another, new content under an old name is no mere edit.
    is_renumbered = any(old in digests for old in new_path_of)
    replaced = {path for path in unmatched if path in renamed or (is_renumbered and path in digests)}
    followed = []
    for path, row in rows.items():
        if path in new_path_of or not (path in renamed or path in replaced):
            path = new_path_of.get(path, path)
            followed.append(replace(row, path=path, digest=digests.get(path, row.digest)))
    return Followed(
        followed,
        renamed,
        edited=[path for path in unmatched if path in digests and path not in replaced],
        replaced=sorted(replaced),
        missing=[path for path in decided if path not in digests and path not in new_path_of],
    )
