"""Drawn pictures of metal parts with small defects, for trying the product without any data."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from thetakit.core.seeds import generator

CLASSES = ("good", "chipped", "cracked", "rusty")
_SIDE = 224
# Drawn larger and then reduced, which smooths the edges.
_CANVAS = 2 * _SIDE
_METALS = ((190, 194, 200), (205, 180, 110), (160, 170, 185), (215, 215, 210), (170, 170, 165))


def write_parts(folder: Path, count: int, wrong_labels: int, seed: int = 0) -> list[str]:
    """Fill a folder for each class. Returns the files, relative to `folder`, that lie in another class's folder."""
    misfiled = set(generator(seed, "misfiled").choice(count, wrong_labels, replace=False).tolist())
    names = []
    for number in range(count):
        rng, truth = generator(seed, "part", number), number % len(CLASSES)
        picture = draw_part(CLASSES[truth], rng)
        label = (truth + rng.integers(1, len(CLASSES))) % len(CLASSES) if number in misfiled else truth
        names.append(f"{CLASSES[label]}/part-{rng.integers(16**6):06x}.jpg")
        (folder / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        picture.save(folder / names[-1], quality=90)
    return [names[number] for number in sorted(misfiled)]


def draw_part(defect: str, rng: np.random.Generator) -> Image.Image:
    """A washer, a nut or a gear on a belt. `defect` is one of CLASSES."""
    centre, radius = _CANVAS * rng.uniform(0.42, 0.58, 2), _CANVAS * rng.uniform(0.3, 0.4)
    bore, facing = radius * rng.uniform(0.22, 0.42), rng.uniform(0, 2 * np.pi)

    def at(distances: np.ndarray | float, angles: np.ndarray) -> list[float]:
        return (centre + np.c_[distances * np.cos(angles), distances * np.sin(angles)]).ravel().tolist()

    around = np.linspace(0, 2 * np.pi, 360)
    mask, metal = Image.new("L", (_CANVAS, _CANVAS)), _surface(_METALS[rng.integers(len(_METALS))], 10, rng)
    cut, mark = ImageDraw.Draw(mask), ImageDraw.Draw(metal, "RGBA")
    cut.polygon(at(radius * _outline(around + rng.uniform(0, 2 * np.pi), rng), around), fill=255)
    cut.polygon(at(bore, around), fill=0)
    mark.line(at(bore * 1.12, around), fill=(255, 255, 255, 70), width=5)
    if defect == "chipped":
        depths = radius * np.r_[1.1, rng.uniform(0.6, 0.78, 4), 1.1]
        cut.polygon(at(depths, facing + np.linspace(-1, 1, 6) * rng.uniform(0.2, 0.3)), fill=0)
    elif defect == "cracked":
        reach = np.linspace(bore, radius * rng.uniform(0.8, 1), 9)
        mark.line(at(reach, facing + rng.normal(0, 0.05, 9).cumsum()), fill=(25, 25, 25, 230), width=4)
    elif defect == "rusty":
        for x, y in np.array(at(0.62 * radius, np.array([facing]))) + rng.normal(0, 0.06 * radius, (40, 2)):
            mark.circle((x, y), rng.uniform(2, 7), fill=(135, 68, 25, int(rng.integers(70, 170))))

    belt = _surface(tuple(rng.integers(35, 95) + rng.integers(0, 30, 3)), 14, rng)
    belt.paste(
        0, (7, 9), mask.reduce(4).filter(ImageFilter.BoxBlur(2)).resize(mask.size).point(lambda alpha: alpha // 2)
    )
    belt.paste(metal, mask=mask)
    return belt.reduce(_CANVAS // _SIDE)


def _outline(angles: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The distance of the edge from the centre, at most 1."""
    shape = rng.integers(3)
    if shape == 0:
        return np.ones(len(angles))
    if shape == 1:
        return np.cos(np.pi / 6) / np.cos(angles % (np.pi / 3) - np.pi / 6)
    return 0.94 + 0.06 * np.clip(2 * np.sin(angles * rng.integers(12, 25)), -1, 1)


def _surface(colour: tuple[int, ...], unevenness: float, rng: np.random.Generator) -> Image.Image:
    """A colour under uneven light, with a fine grain."""
    light = Image.fromarray(rng.normal(0, unevenness, (4, 4)).astype(np.float32))
    shade = np.asarray(light.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)) + rng.normal(0, 5, (_SIDE, _SIDE))
    pixels = (shade[..., None] + colour).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels).resize((_CANVAS, _CANVAS), Image.Resampling.NEAREST)
