"""The changes that make vision hard, each at three strengths, under which a model's robustness is measured."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from thetakit.augment import Affine, ColorJitter, Compose, MotionBlur, RandomErasing, Rotation, Zoom
from thetakit.core.seeds import generator

# (pictures, amount, each picture's number, seed) -> changed pictures
_Apply = Callable[[np.ndarray, float, np.ndarray, int], np.ndarray]


@dataclass(frozen=True)
class Change:
    name: str
    # What an amount means.
    wording: str
    amounts: tuple[float, float, float]
    apply: _Apply
    # For pictures like these, add to the training data ...
    examples: str
    # ... or train with this augmentation.
    augmentation: str | None

    def at_each_strength(self, pixels: np.ndarray, numbers: np.ndarray, seed: int) -> np.ndarray:
        """All the pictures at the first amount, then at the second and the third."""
        return np.concatenate([self.apply(pixels, amount, numbers, seed) for amount in self.amounts])

    def describe(self, amount: float, side: int) -> str:
        """`side` is the pictures' shorter one."""
        return self.wording.format(amount) or f"{_streak(amount, side).kernel_size}-pixel streak"


def _by(
    operation: Callable[[float, int], Affine | ColorJitter | MotionBlur | RandomErasing | Rotation | Zoom],
) -> _Apply:
    """The change made by `operation(amount, shorter side)`."""

    def apply(pixels: np.ndarray, amount: float, numbers: np.ndarray, seed: int) -> np.ndarray:
        return Compose([operation(amount, min(pixels.shape[1:3]))], seed)(pixels, indices=numbers)

    return apply


def _streak(share: float, side: int) -> MotionBlur:
    # On small pictures the three shares still give 3, 5 and 7 pixels.
    return MotionBlur(2 * max(round(share * side / 2), round(share / 0.05)) + 1)


def _new_background(pixels: np.ndarray, share: float, numbers: np.ndarray, seed: int) -> np.ndarray:
    """The `share` of each picture farthest from its centre, where the background usually is, in a random colour."""
    _, height, width, channels = pixels.shape
    distance = np.hypot(*np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)))
    outside = distance > np.quantile(distance, 1 - share)
    palette = generator(seed, "background").integers(256, size=(1024, 1, 1, channels), dtype=np.uint8)
    return np.where(outside[..., None], palette[numbers % len(palette)], pixels)


CHANGES = (
    Change(
        "viewpoint",
        "turned {:g}°",
        (10, 25, 45),
        _by(lambda degrees, _: Rotation((degrees, degrees), padding_mode="edge")),
        "pictures from other angles",
        "rotation(degrees=30)",
    ),
    Change(
        "lighting",
        "{:.0%} as bright",
        (0.75, 0.5, 0.25),
        _by(lambda factor, _: ColorJitter(brightness=(factor, factor))),
        "darker and brighter pictures",
        "jitter(brightness=0.6)",
    ),
    Change(
        "occlusion",
        "{:.0%} hidden",
        (0.1, 0.25, 0.5),
        _by(lambda share, _: RandomErasing(1, (share, share), (0.5, 2), 128)),
        "partly hidden subjects",
        "erasing",
    ),
    Change(
        "deformation",
        "sheared {:g}°",
        (10, 20, 35),
        _by(lambda degrees, _: Affine(shear=(degrees, degrees), padding_mode="edge")),
        "subjects in other poses",
        "affine(shear=25)",
    ),
    Change(
        "scale",
        "{:.0%} the size",
        (0.85, 0.7, 0.5),
        _by(lambda factor, _: Zoom((factor, factor), padding_mode="edge")),
        "subjects from farther away",
        "zoom(scale=(0.5, 1.2))",
    ),
    Change(
        "motion blur",
        "",
        (0.05, 0.1, 0.15),
        _by(_streak),
        "blurred pictures",
        "motion_blur(p=0.3)",
    ),
    Change(
        "background",
        "outer {:.0%} replaced",
        (0.2, 0.35, 0.5),
        _new_background,
        "each class on several backgrounds",
        None,
    ),
)
