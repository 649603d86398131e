"""What the name of a folder, a file or a column says: a part of the split, or that it holds photos, masks or labels."""

import re

from thetakit.data.dataset import TEST, TRAIN, VALIDATION

PART_OF_NAME = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval", "publictest"), VALIDATION),
    **dict.fromkeys(("test", "testing", "t10k", "holdout", "privatetest"), TEST),
}
PHOTO_WORDS = ("images", "image", "imgs", "img", "photos", "pictures")
MASK_WORDS = (
    *("masks", "mask", "segmentations", "segmentation", "seg", "groundtruth", "gt"),
    *("labels", "label", "roi", "annotations", "trimaps"),
)
_LABEL_WORDS = {"label", "annotation", "groundtruth", "truth", "split", "imagelabel", "metadata", "meta", "list"}
_JOINED_WORDS = re.compile(r"(?:set|data|dataset|split|images|imgs|list)$")


def words_of(name: str) -> list[str]:
    """The words of seg_train, TrainImages or val2017, in lower case."""
    return [word.casefold() for word in re.findall(r"t10k|[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def part_in(name: str) -> int | None:
    """The one part that `name` mentions, if there is one."""
    parts = {PART_OF_NAME.get(_JOINED_WORDS.sub("", word)) for word in words_of(name)} - {None}
    return parts.pop() if len(parts) == 1 else None


def speaks_of_labels(name: str) -> bool:
    """Whether a file or a folder is named like one that holds labels or a split."""
    return part_in(name) is not None or any(word.removesuffix("s") in _LABEL_WORDS for word in words_of(name))
