"""The Gram matrix and the two losses, for arrays or tensors.

A layer's features are N×M (channels by positions), N×H×W, or a batch B×N×H×W. Tensors give tensors that can be
differentiated; anything else gives NumPy values.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError

Features: TypeAlias = ArrayLike | torch.Tensor


def gram_matrix(features: Features) -> np.ndarray | torch.Tensor:
    """G = FFᵀ: N×N, or B×N×N for a batch."""
    flat = _by_position(*_alike(features))
    return flat @ flat.mT


def content_loss(features: Features, content_features: Features) -> float | torch.Tensor:
    """½‖f(X) − f(C)‖²."""
    ours, theirs = _alike(features, content_features)
    if ours.shape != theirs.shape:
        raise InputError(f"The content loss needs equal shapes, not {tuple(ours.shape)} and {tuple(theirs.shape)}.")
    return ((ours - theirs) ** 2).sum() / 2


def style_loss(
    features: Features | Sequence[Features],
    style_features: Features | Sequence[Features],
    weights: Sequence[float] | None = None,
) -> float | torch.Tensor:
    """Σ wᵢ‖G_X − G_S‖² / (4N²M²) over one layer or a list of layers; each weight is 1 unless given.

    Each Gram matrix is divided by its own M, so the two pictures may differ in size. A batch is summed.
    """
    ours, theirs = _layers(features), _layers(style_features)
    weights = [1.0] * len(ours) if weights is None else np.atleast_1d(weights).tolist()
    if not len(ours) == len(theirs) == len(weights):
        raise InputError(
            f"Got {len(ours)} layers, {len(theirs)} style layers and {len(weights)} weights. Give as many of each."
        )
    for weight in weights:
        check_number("A layer's weight", weight, at_least=0)
    return sum(weight * _layer_loss(one, other) for weight, one, other in zip(weights, ours, theirs, strict=True))


def gram_distance(gram: torch.Tensor, style_gram: torch.Tensor) -> torch.Tensor:
    """One layer's style loss, from Gram matrices that are already divided by their M."""
    return ((gram - style_gram) ** 2).sum() / (4 * gram.shape[-1] ** 2)


def _layer_loss(features: Features, style_features: Features) -> torch.Tensor:
    ours, theirs = map(_by_position, _alike(features, style_features))
    if ours.shape[-2] != theirs.shape[-2] or theirs.shape[:-2] not in ((), (1,), ours.shape[:-2]):
        raise InputError(
            f"Features of shape {tuple(ours.shape)} and style features of shape {tuple(theirs.shape)} "
            "differ in channels or in batch size. Take both from the same layer."
        )
    return gram_distance(ours @ ours.mT / ours.shape[-1], theirs @ theirs.mT / theirs.shape[-1])


def _layers(features: Any) -> list[Any]:
    """A list of matrices is several layers; a list of rows is one."""
    if isinstance(features, list | tuple) and features and _alike(features[0])[0].ndim >= 2:
        return list(features)
    return [features]


def _alike(*values: Features) -> list[Any]:
    """All as tensors if one is, else as arrays; in at least float32, since sums of squares overflow anything less."""
    tensor = next((value for value in values if isinstance(value, torch.Tensor)), None)
    try:
        if tensor is None:
            return [np.asarray(value, dtype=np.float64) for value in values]
        dtype = torch.promote_types(tensor.dtype, torch.float32)
        return [
            (value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))).to(tensor.device, dtype)
            for value in values
        ]
    except (TypeError, ValueError):
        raise InputError("Features must be an array or tensor of numbers.") from None


def _by_position(features: Any) -> Any:
    if not 2 <= features.ndim <= 4 or 0 in features.shape:
        raise InputError(f"Features must be shaped N×M, N×H×W or B×N×H×W, not {tuple(features.shape)}.")
    return features if features.ndim == 2 else features.reshape(*features.shape[:-2], -1)
