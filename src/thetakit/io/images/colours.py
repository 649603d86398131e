"""Colours as a viewer shows them: to sRGB from an ICC profile, or from the code points of ITU-T H.273 in a HEIF."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms, ImageFilter

# From linear light under other primaries to sRGB's, by code point: BT.2020 and Display P3.
_TO_SRGB = {
    9: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0983)),
}
_LINEAR, _PQ, _HLG = 8, 16, 18
# Paper white in an HDR picture, in cd/m², by ITU-R BT.2408. Whatever is brighter becomes white too.
_HDR_WHITE = 203
_TABLE_SIDE = 52


def from_profile(image: Image.Image, profile: bytes, *, tone_curves: bool = True) -> Image.Image:
    """Without `tone_curves`, profiles that change no more than the brightness are passed over: grey and linear sRGB."""
    if image.mode == "P":
        image = image.convert("RGBA")
    mode = image.mode.removesuffix("A")
    if mode not in ("L", "RGB", "CMYK") or (transform := _transform(profile, mode, tone_curves)) is None:
        return image
    converted = transform.apply(image.convert(mode))
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    return converted


def from_code_points(image: Image.Image, primaries: int, transfer: int) -> Image.Image:
    if image.mode not in ("RGB", "RGBA") or (primaries not in _TO_SRGB and transfer not in (_LINEAR, _PQ, _HLG)):
        return image
    return image.filter(_lookup_table(primaries, transfer))


@lru_cache(32)
def _transform(profile: bytes, mode: str, tone_curves: bool) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to convert, or where the profile is damaged, which viewers also pass over."""
    try:
        stored = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not tone_curves and (mode == "L" or "srgb" in ImageCms.getProfileDescription(stored).casefold()):
            return None
        transform = ImageCms.buildTransform(stored, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, OSError):
        return None
    # A profile's name proves nothing, so sRGB is known by its effect on a cube of colours.
    cube = Image.fromarray(np.rint(255 * _cube(6)).astype(np.uint8)[None]).convert(mode)
    change = np.asarray(transform.apply(cube), int) - np.asarray(cube.convert("RGB"))
    return transform if np.abs(change).max() > 3 else None


@lru_cache(4)
def _lookup_table(primaries: int, transfer: int) -> ImageFilter.Color3DLUT:
    light = _linear_light(_cube(_TABLE_SIDE), transfer)
    light = (light @ np.transpose(_TO_SRGB.get(primaries, np.eye(3)))).clip(0, 1)
    table = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(_TABLE_SIDE, table.astype(np.float32).ravel())


def _linear_light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """With white at 1. PQ and HLG are those of ITU-R BT.2100, and viewers take the ordinary curves for sRGB's."""
    if transfer == _LINEAR:
        return signal
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        return 10_000 / _HDR_WHITE * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578)
    if transfer == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        return 1000 / _HDR_WHITE * scene * (scene @ (0.2627, 0.6780, 0.0593))[:, None] ** 0.2
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _cube(side: int) -> np.ndarray:
    """Evenly spaced colours from 0 to 1, with red changing fastest."""
    return np.indices((side,) * 3).reshape(3, -1)[::-1].T / (side - 1)
