"""Operations that mix each image with the one before it in the batch, and their labels in the same proportion."""

from dataclasses import dataclass

import numpy as np

from thetakit.augment._draws import Draws
from thetakit.augment._operation import Operation
from thetakit.augment._pixels import centred_box
from thetakit.augment._plan import Plan
from thetakit.core.errors import InputError


@dataclass(frozen=True)
class Mixing(Operation):
    alpha: float = 1.0
    p: float = 1.0

    def _plan(self, plan: Plan, draws: Draws) -> None:
        name = type(self).__name__
        raise InputError(f"{name} mixes the pictures of a batch and their labels. Use Compose([{name}()]) on those.")

    def _mix(self, images: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """The mixed batch, and the share of each image that came from its partner."""
        raise NotImplementedError

    def _shares(self, draws: Draws) -> np.ndarray:
        from scipy.special import betaincinv

        (alpha,) = self._numbers("alpha", (1,), 0.001, 1000)
        return betaincinv(alpha, alpha, draws.uniform()) * draws.chance(self._probability())


@dataclass(frozen=True)
class Mixup(Mixing):
    """With chance `p`, blend two images by a share drawn from Beta(alpha, alpha)."""

    def _mix(self, images: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        shares = self._shares(draws).astype(np.float32)
        mixed = np.roll(images, 1, axis=0).astype(np.float32, copy=False)
        mixed -= images
        mixed *= shares[:, None, None, None]
        mixed += images
        return np.rint(mixed, out=mixed).astype(np.uint8) if images.dtype == np.uint8 else mixed, shares


@dataclass(frozen=True)
class CutMix(Mixing):
    """With chance `p`, paste a box from another image. The label's share is the area that was really pasted."""

    def _mix(self, images: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        plan, side = Plan(images.shape), np.sqrt(self._shares(draws))
        boxes = np.array(centred_box(plan, draws, np.rint(side * plan.height), np.rint(side * plan.width)), int)
        mixed = images.copy()
        for n, (top, bottom, left, right) in enumerate(boxes.T.tolist()):
            mixed[n, top:bottom, left:right] = images[n - 1, top:bottom, left:right]
        return mixed, (boxes[1] - boxes[0]) * (boxes[3] - boxes[2]) / (plan.height * plan.width)
