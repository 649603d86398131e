"""Classification losses on class numbers, mixed labels, or several labels a sample."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from thetakit.neural._training.placement import to_device_of

LOSSES = ("cross_entropy", "hinge")


@dataclass(frozen=True)
class ClassLoss:
    name: str
    multilabel: bool = False
    smoothing: float = 0.0

    def __call__(self, scores: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """The mean over samples. `targets` are class numbers, or N×C shares; `weights` average 1 over the data."""
        losses = self._each(scores.float(), to_device_of(scores, targets))
        return losses.mean() if weights is None else (losses * to_device_of(losses, weights)).mean()

    def untrained(self, classes: int) -> float:
        """The loss of equal scores."""
        if self.multilabel:
            return 2.0 if self.name == "hinge" else math.log(2)
        return classes - 1.0 if self.name == "hinge" else math.log(classes)

    def _each(self, scores: Tensor, targets: Tensor) -> Tensor:
        if self.name == "hinge":
            return _multilabel_hinge(scores, targets) if self.multilabel else _hinge(scores, targets)
        if self.multilabel:
            return functional.binary_cross_entropy_with_logits(scores, targets, reduction="none").mean(dim=1)
        return functional.cross_entropy(scores, targets, reduction="none", label_smoothing=self.smoothing)


def _hinge(scores: Tensor, targets: Tensor) -> Tensor:
    if targets.ndim == 1:
        # Written out, since torch's multi_margin_loss has no kernel for MPS.
        margins = (1 + scores - scores.gather(1, targets[:, None])).relu()
        return margins.scatter(1, targets[:, None], 0).sum(dim=1)
    # Mixup and CutMix give two classes a share, and the loss mixes as the labels do.
    shares, classes = targets.topk(2)
    return shares[:, 0] * _hinge(scores, classes[:, 0]) + shares[:, 1] * _hinge(scores, classes[:, 1])


def _multilabel_hinge(scores: Tensor, targets: Tensor) -> Tensor:
    """The mean over pairs of a true and a false label, plus that of each label against a fixed score of 0.

    The pairs only rank a sample's labels; the second part teaches where to cut.
    """
    pairs = targets[:, :, None] * (1 - targets[:, None, :])
    margins = (scores[:, None, :] - scores[:, :, None] + 1).relu()
    ranking = (pairs * margins).sum((1, 2)) / pairs.sum((1, 2)).clamp(min=1)
    return ranking + torch.lerp((1 + scores).relu(), (1 - scores).relu(), targets).mean(dim=1)
