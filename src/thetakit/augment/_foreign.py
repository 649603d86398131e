"""Runs an albumentations or torchvision pipeline image by image, seeded like our own operations."""

import sys
from typing import Any

import numpy as np

from thetakit.augment._draws import Draws
from thetakit.core.errors import InputError


def library_of(pipeline: object) -> str | None:
    libraries = {kind.__module__.partition(".")[0] for kind in type(pipeline).__mro__}
    return next((name for name in ("albumentations", "torchvision") if name in libraries), None)


def run_foreign(pipeline: Any, images: np.ndarray, draws: Draws) -> np.ndarray:
    """The pipeline's results as one N×H×W×C batch."""
    run = _albumentations if library_of(pipeline) == "albumentations" else _torchvision
    results = [_as_array(result) for result in run(pipeline, images, draws.below(2**32).astype(np.int64).tolist())]
    if len({result.shape for result in results}) > 1:
        raise InputError("The augmentation pipeline gives images of different sizes. End it with a crop or a resize.")
    return np.stack(results)


def _albumentations(pipeline: Any, images: np.ndarray, seeds: list[int]) -> list[Any]:
    results = []
    for image, seed in zip(images, seeds, strict=True):
        pipeline.set_random_seed(seed)
        results.append(pipeline(image=image.copy())["image"])
    return results


def _torchvision(pipeline: Any, images: np.ndarray, seeds: list[int]) -> list[Any]:
    import torch
    from PIL import Image

    parts = {type(part).__name__ for part in getattr(pipeline, "transforms", [pipeline])}
    starts_from_pillow = parts & {"ToTensor", "PILToTensor"} and "ToPILImage" not in parts
    results = []
    with torch.random.fork_rng(devices=[]):
        for image, seed in zip(images, seeds, strict=True):
            torch.default_generator.manual_seed(seed)
            if starts_from_pillow:
                results.append(pipeline(Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)))
            else:
                results.append(pipeline(torch.tensor(np.ascontiguousarray(image)).permute(2, 0, 1)))
    return results


def _as_array(image: Any) -> np.ndarray:
    """H×W×C. A tensor, which either library may give, has its channels first."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(image, torch.Tensor):
        image = image.permute(1, 2, 0)
    return np.atleast_3d(np.asarray(image))
