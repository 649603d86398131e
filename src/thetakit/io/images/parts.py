"""The names by which folders, files and cells say that they belong to training, validation or the test."""

import re

from thetakit.data.dataset import TEST, TRAIN, VALIDATION

PART_OF_NAME = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval"), VALIDATION),
    **dict.fromkeys(("test", "testing", "t10k", "holdout"), TEST),
}
_JOINED_WORDS = re.compile(r"(?:set|data|dataset|split|images|imgs)$")


def words_of(name: str) -> list[str]:
    """The words of seg_train, TrainImages or val2017, in lower case."""
    return [word.casefold() for word in re.findall(r"t10k|[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def part_in(name: str) -> int | None:
    """The one part that `name` mentions, if there is one."""
    parts = {PART_OF_NAME.get(_JOINED_WORDS.sub("", word)) for word in words_of(name)} - {None}
    return parts.pop() if len(parts) == 1 else None
