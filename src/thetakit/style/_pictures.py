"""Pictures as 1×3×H×W tensors in 0-1: conversion, size and colour."""

import os
from collections.abc import Sequence
from typing import IO, TypeAlias

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from thetakit.io.images.picture import as_picture, read_picture
from thetakit.style._objective import Moments

PictureLike: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | np.ndarray | Tensor
Size = tuple[int, int]  # Width and height, as in Pillow.

# Added to each colour's variance, so that recolouring a grey photo does not magnify its noise.
_COLOUR_NOISE = 2e-4


def decoded(picture: PictureLike, least_side: int) -> Image.Image:
    """Upright RGB. A large file may be decoded at a smaller size, down to `least_side`."""
    return read_picture(as_picture(picture.detach().cpu() if isinstance(picture, Tensor) else picture), least_side)


def scaled(size: Size, factor: float) -> Size:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def to_tensor(picture: Image.Image, size: Size, device: torch.device) -> Tensor:
    pixels = np.array(picture.resize(size, Image.Resampling.LANCZOS, reducing_gap=3))
    return torch.from_numpy(pixels).to(device)[None].permute(0, 3, 1, 2) / 255


def to_picture(picture: Tensor) -> Image.Image:
    return Image.fromarray((picture[0].permute(1, 2, 0) * 255).round().byte().cpu().numpy())


def enlarged(picture: Tensor, size: Size) -> Tensor:
    return functional.interpolate(picture, size[::-1], mode="bicubic").clamp(0, 1)


def palette(pictures: Sequence[Tensor], shares: Sequence[float] = (1,)) -> Moments:
    """The mean and spread of the pictures' colours. In float64, where a flat picture's variance is not lost."""
    return Moments.blend([Moments.of(picture.cpu().double()[0].flatten(1).T) for picture in pictures], shares)


def recoloured(picture: Tensor, wanted: Moments) -> Tensor:
    """`picture` under the linear map of colours that gives it the wanted mean and covariance."""
    own = palette([picture])
    mapping = matrix_power(wanted.covariance, 0.5, _COLOUR_NOISE) @ matrix_power(own.covariance, -0.5, _COLOUR_NOISE)
    offset = (wanted.mean - mapping @ own.mean).view(3, 1, 1)
    return (mix_colours(mapping.to(picture), picture) + offset.to(picture)).clamp(0, 1)


def matrix_power(covariance: Tensor, exponent: float, ridge: float) -> Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * (values.clamp_min(0) + ridge) ** exponent @ vectors.T


def mix_colours(matrix: Tensor, picture: Tensor) -> Tensor:
    return (picture.permute(0, 2, 3, 1) @ matrix.T).permute(0, 3, 1, 2)


def with_colours_of(photo: Image.Image, picture: Image.Image) -> Image.Image:
    """The brightness of `picture` with the hue and saturation of `photo`."""
    return Image.merge("YCbCr", (picture.convert("L"), *photo.convert("YCbCr").split()[1:])).convert("RGB")
