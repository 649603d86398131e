"""Segmentation masks that lie beside their photos, and would be taken for more photos."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from thetakit.core.threads import parallel_map
from thetakit.io.images.picture import UnreadablePicture, read_picture
from thetakit.io.naming import MASK_WORDS, PHOTO_WORDS, words_of

_MASK_IN_NAME = re.compile(rf"[-_ .]?(?:{'|'.join(MASK_WORDS)})(?:[-_ ]?\d\d?)?$|^(?:{'|'.join(MASK_WORDS)})[-_ .]")
_MOST_REGIONS = 16
_SIDE_CHECKED = 256


def find_masks(root: Path, files: list[str]) -> list[str]:
    """The files that pair with a photo by name, and that hold flat regions and no more."""
    namesakes: dict[tuple[str, ...], list[tuple[str, bool]]] = defaultdict(list)
    folders = {folder: _folder_key(folder) for folder in {file.rpartition("/")[0] for file in files}}
    for file in files:
        folder, _, name = file.rpartition("/")
        stem, renamed = _MASK_IN_NAME.subn("", name.casefold().rsplit(".", 1)[0], count=1)
        folder_key, in_mask_folder = folders[folder]
        namesakes[*folder_key, stem].append((file, in_mask_folder or renamed > 0))

    def masks_among(group: list[tuple[str, bool]]) -> list[str]:
        if len({named for _, named in group}) == 2:
            return [file for file, named in group if named and _is_flat(root / file, named=True)]
        flat = [file for file, _ in group if _is_flat(root / file, named=False)]
        return flat if len(flat) < len(group) else []

    pairs = [group for group in namesakes.values() if len(group) > 1]
    return sorted(file for masks in parallel_map(masks_among, pairs) for file in masks)


def names_masks(folder: str) -> bool:
    return _folder_key(folder)[1]


def _folder_key(folder: str) -> tuple[tuple[str, ...], bool]:
    """The path without words such as "images" and "masks", and whether it had one of the latter."""
    key, masks = [], False
    for name in folder.split("/"):
        words = words_of(name)
        masks = masks or (bool(words) and words[-1] in MASK_WORDS)
        if words and words[-1] in (*MASK_WORDS, *PHOTO_WORDS):
            key += words[:-1]
        elif name:
            key.append(name.casefold())
    return tuple(key), masks


def _is_flat(path: Path, *, named: bool) -> bool:
    """Whether it has up to four values. One that is called a mask may have more, or the blurred edges of a JPEG."""
    try:
        image = read_picture(path, _SIDE_CHECKED)
    except UnreadablePicture:
        return False
    if image.getcolors(_MOST_REGIONS if named else 4) is not None:
        return True
    counts = np.array(image.convert("L").histogram())
    return named and counts[:24].sum() + counts[-24:].sum() > 0.95 * counts.sum()
