"""Pictures as 1×3×H×W tensors in 0-1: conversion, size and colour."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

from thetakit.core.errors import InputError
from thetakit.core.pixels import as_pixels, as_rgb
from thetakit.style._objective import Moments

Size = tuple[int, int]  # Width and height, as in Pillow.

# Added to each colour's variance, so that recolouring a grey photo does not magnify its noise.
_COLOUR_NOISE = 2e-4


def as_picture(value: Any, what: str) -> Image.Image:
    """Upright RGB from a PIL image or an array."""
    if isinstance(value, str | os.PathLike):
        raise InputError(f"The {what} must be an array or a PIL image. For files, call thetakit.stylize.")
    if isinstance(value, Image.Image):
        if 0 in value.size:
            raise InputError(f"The {what} has no pixels.")
        upright = ImageOps.exif_transpose(value)
        upright.format = value.format
        return as_rgb(upright)
    array = np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value)
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim not in (2, 3) or (pixels := as_pixels(array[None])[0]).shape[2] > 4:
        raise InputError(f"The {what} must be one picture, H×W or H×W×C with up to 4 channels, not {array.shape}.")
    return as_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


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
