"""Image augmentation on uint8 batches, in one fused pass."""

from thetakit.augment._compose import Compose
from thetakit.augment._geometry import Affine, CenterCrop, Flip, RandomCrop, Rotation, Translation, Zoom
from thetakit.augment._mixing import CutMix, Mixup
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

__all__ = [
    "Affine",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "CutMix",
    "Cutout",
    "Flip",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "Mixup",
    "MotionBlur",
    "Normalize",
    "RandomCrop",
    "RandomErasing",
    "Rotation",
    "Translation",
    "Zoom",
]
