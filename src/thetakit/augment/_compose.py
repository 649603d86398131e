"""A list of operations, applied to a batch."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thetakit.augment._draws import Draws, sample_keys
from thetakit.augment._foreign import library_of, run_foreign
from thetakit.augment._mixing import Mixing
from thetakit.augment._operation import Operation
from thetakit.augment._plan import Plan
from thetakit.augment.notation import Operations, parse, spell
from thetakit.core.errors import InputError
from thetakit.core.pixels import as_pixels
from thetakit.core.seeds import resolve_seed


class Compose:
    """Applies operations, in order, to a uint8 N×H×W×C batch.

    `operations` is a list of this package's operations, text such as "light, flip", an albumentations or torchvision
    pipeline, or a list that mixes these. `str(compose)` spells out every operation.
    """

    def __init__(self, operations: Operations, seed: int | None = 0) -> None:
        self.operations = tuple(_flattened(operations))
        self.seed = resolve_seed(seed)
        self._unnumbered = 0

    @property
    def mixes_labels(self) -> bool:
        """Whether Mixup or CutMix is among the operations."""
        return any(isinstance(operation, Mixing) for operation in self.operations)

    def __call__(
        self,
        images: ArrayLike,
        labels: ArrayLike | None = None,
        *,
        epoch: int | None = None,
        indices: ArrayLike | None = None,
        num_classes: int | None = None,
    ) -> Any:
        """A new N×H×W×C batch, uint8 or after Normalize float32; with `labels`, the pair (images, labels).

        An image's draws depend only on the seed, `epoch` and its entry in `indices`, its number in the data set
        (by default 0 to N − 1). With neither, images are numbered as they arrive, so every call draws afresh.
        Mixup and CutMix turn class numbers into N×`num_classes` shares, and also mix labels that are a matrix already.
        Tensors in give tensors out.
        """
        batch = _checked(images)
        keys = self._keys(len(batch), epoch, indices)
        mixed_labels = _label_matrix(labels, len(batch), num_classes) if self.mixes_labels else None
        plan: Plan | None = None
        for position, operation in enumerate(self.operations):
            draws = Draws(keys, position)
            if isinstance(operation, Operation) and not isinstance(operation, Mixing):
                plan = plan or Plan(_require_uint8(batch, operation).shape)
                operation._plan(plan, draws)
                continue
            batch, plan = plan.run(batch) if plan else batch, None
            if isinstance(operation, Mixing):
                batch, shares = operation._mix(batch, draws)
                assert mixed_labels is not None
                mixed_labels += shares[:, None] * (np.roll(mixed_labels, 1, axis=0) - mixed_labels)
            else:
                batch = run_foreign(operation, _require_uint8(batch, operation), draws)
        if plan is not None:
            batch = plan.run(batch)
        elif not self.operations:
            batch = batch.copy()
        if labels is None:
            return _as_type_of(images, batch)
        return _as_type_of(images, batch), labels if mixed_labels is None else _as_type_of(labels, mixed_labels)

    def __str__(self) -> str:
        spelt = (spell(op) if isinstance(op, Operation) else " ".join(repr(op).split()) for op in self.operations)
        return ", ".join(spelt) or "none"

    def __repr__(self) -> str:
        return f"Compose({str(self)!r}, seed={self.seed})"

    def _keys(self, count: int, epoch: int | None, indices: ArrayLike | None) -> np.ndarray:
        if indices is None:
            indices = np.arange(count)
            if epoch is None:
                indices += self._unnumbered
                self._unnumbered += count
        indices = np.asarray(indices)
        if indices.shape != (count,) or indices.dtype.kind not in "iu" or (indices < 0).any():
            raise InputError(f"indices must be {count} whole numbers from 0 up, one for each image of the batch.")
        if not isinstance(epoch, int | np.integer | None) or (epoch or 0) < 0:
            raise InputError(f"epoch must be a whole number from 0 up, not {epoch!r}.")
        return sample_keys(self.seed, epoch or 0, indices)


def _flattened(item: object) -> list[Any]:
    if isinstance(item, Operation) or library_of(item):
        return [item]
    if isinstance(item, str):
        return parse(item)
    if isinstance(item, Compose):
        return list(item.operations)
    if isinstance(item, Iterable):
        return [operation for part in item for operation in _flattened(part)]
    raise InputError(
        f"{item!r} is not an augmentation. Give operations such as Flip(), text such as 'light, flip', "
        "or an albumentations or torchvision pipeline."
    )


def _checked(images: ArrayLike) -> np.ndarray:
    shape: Any = getattr(images, "shape", ())
    if len(shape) == 3 and shape[2] <= 4:
        raise InputError(f"The shape {tuple(shape)} looks like one image, not a batch of N×H×W×C. Pass image[None].")
    return as_pixels(images)


def _require_uint8(batch: np.ndarray, operation: object) -> np.ndarray:
    if batch.dtype != np.uint8:
        raise InputError(f"{type(operation).__name__} needs pixels from 0 to 255 here. Put it before normalisation.")
    return batch


def _label_matrix(labels: ArrayLike | None, count: int, num_classes: int | None) -> np.ndarray:
    labels = np.asarray(labels)
    if labels.ndim not in (1, 2) or len(labels) != count:
        raise InputError(f"Mixup and CutMix mix the labels too. Pass {count} of them: compose(images, labels).")
    if labels.ndim == 2:
        return labels.astype(np.float32)
    if num_classes is None or labels.dtype.kind not in "iu" or ((labels < 0) | (labels >= num_classes)).any():
        raise InputError("Mixup and CutMix need num_classes and labels from 0 to num_classes − 1, or one-hot labels.")
    return (labels[:, None] == np.arange(num_classes)).astype(np.float32)


def _as_type_of(given: object, result: np.ndarray) -> ArrayLike:
    torch = sys.modules.get("torch")
    return torch.from_numpy(result) if torch and isinstance(given, torch.Tensor) else result
