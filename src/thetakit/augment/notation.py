"""Operations written as text, as `--augment` takes them: "light, flip, rotation(degrees=10)"."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import fields
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from thetakit.augment._geometry import Affine, CenterCrop, Flip, RandomCrop, Rotation, Translation, Zoom
from thetakit.augment._mixing import CutMix, Mixup
from thetakit.augment._operation import Operation
from thetakit.augment._pixels import (
    ColorJitter,
    Cutout,
    GaussianBlur,
    GaussianNoise,
    Grayscale,
    MotionBlur,
    Normalize,
    RandomErasing,
)
from thetakit.core.errors import InputError, unknown_name

# Text, one of our operations, a pipeline of albumentations or torchvision, or a list of any of these.
Operations: TypeAlias = str | Operation | Callable[..., object] | Iterable[object]

_MAX_LENGTH = 10_000

# What each bare name means. Arguments in brackets start from the class's own defaults instead.
OPERATIONS: dict[str, Operation] = {
    "crop": RandomCrop(padding_mode="reflect"),
    "center_crop": CenterCrop(),
    "flip": Flip(),
    "rotation": Rotation(),
    "zoom": Zoom(),
    "translation": Translation(),
    "affine": Affine(10, (0.1, 0.1), (0.9, 1.1), 10),
    "jitter": ColorJitter(0.3, 0.3, 0.3, 0.05),
    "grayscale": Grayscale(p=0.1),
    "noise": GaussianNoise(sigma=(0, 0.08)),
    "blur": GaussianBlur(p=0.5),
    "motion_blur": MotionBlur(p=0.5),
    "erasing": RandomErasing(),
    "cutout": Cutout(),
    "mixup": Mixup(alpha=0.2),
    "cutmix": CutMix(p=0.5),
    "normalize": Normalize(),
}

# A flip or a change of colour can change the class (digits, text, stained tissue), so no preset has one.
PRESETS = {
    "none": "",
    "light": "crop",
    "medium": "crop, erasing(p=0.25, value='random')",
    "strong": "affine(10, 0.125, (0.85, 1.15), 5, padding_mode='reflect'), jitter(0.2, 0.2), erasing(value='random')",
}


def _folded(name: str) -> str:
    return name.casefold().replace("_", "").replace("grey", "gray").replace("centre", "center").replace("ise", "ize")


_BY_NAME = {_folded(alias): op for name, op in OPERATIONS.items() for alias in (name, type(op).__name__)}


def parse(text: str) -> list[Operation]:
    if len(text) > _MAX_LENGTH:
        raise InputError(f"The list of augmentations has {len(text):,} characters; the limit is {_MAX_LENGTH:,}.")
    try:
        items = ast.parse(f"[{text}]", mode="eval").body
        if not isinstance(items, ast.List):
            raise SyntaxError
        return [operation for item in items.elts for operation in _operations(item)]
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"Cannot read the augmentations {text!r}. Separate presets and operations by commas, "
            "with arguments in brackets: 'light, flip, rotation(degrees=10)'."
        ) from None


def spell(operation: Any) -> str:
    """Text that `parse` reads back as the same operation."""
    changed = (field.name for field in fields(operation) if _plain(getattr(operation, field.name)) != field.default)
    arguments = ", ".join(f"{name}={_plain(getattr(operation, name))!r}" for name in changed)
    return f"{type(operation).__name__}({arguments})"


def _plain(value: object) -> object:
    if isinstance(value, Enum):
        value = value.value
    elif not isinstance(value, str | list | tuple | None):
        value = np.asarray(value).tolist()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _operations(item: ast.expr) -> list[Operation]:
    name = ast.unparse(item.func if isinstance(item, ast.Call) else item)
    if name.casefold() in PRESETS and not isinstance(item, ast.Call):
        return parse(PRESETS[name.casefold()])
    operation: Any = _BY_NAME.get(_folded(name))
    if operation is None:
        raise unknown_name("augmentation", name, [*PRESETS, *OPERATIONS])
    if not isinstance(item, ast.Call):
        return [operation]
    known = [field.name for field in fields(operation)]
    named = {str(keyword.arg): _literal(keyword.value) for keyword in item.keywords}
    for key in sorted(named.keys() - known):
        raise unknown_name(f"argument of {name} called", key, known)
    try:
        return [type(operation)(*map(_literal, item.args), **named)]
    except TypeError:
        raise InputError(f"{ast.unparse(item)} has too many arguments. Name them: {', '.join(known)}.") from None


def _literal(node: ast.expr) -> Any:
    # A shell eats the quotes in flip(axis='vertical'), so a bare word is text.
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)
