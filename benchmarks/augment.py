"""Crop, flip, affine, jitter, erase and normalise, from a uint8 batch to a float32 one, with per-image randomness."""

import multiprocessing
import os
import statistics
import time
import tracemalloc

import numpy as np

from benchmarks.harness import peer, show
from thetakit import augment
from thetakit.core.threads import thread_count

MEAN, STD = (0.49, 0.48, 0.45), (0.25, 0.24, 0.26)
AFFINE = (15, (0.1, 0.1), (0.9, 1.1), 10)
JITTER = (0.3, 0.3, 0.3, 0.05)
# Side: (batch size, target ratio).
CASES = {32: (256, 8), 224: (32, 2.5)}
ROUNDS, SECONDS = 3, 0.7


def ours(side):
    geometry = [augment.RandomCrop(side, side // 8), augment.Flip(), augment.Affine(*AFFINE)]
    pixels = [augment.ColorJitter(*JITTER), augment.RandomErasing(), augment.Normalize(MEAN, STD)]
    return augment.Compose(geometry + pixels)


def albumentations(side):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A
    import cv2

    cv2.setNumThreads(1)
    affine = A.Affine((0.9, 1.1), (-0.1, 0.1), None, (-15, 15), {"x": (-10, 10), "y": (0, 0)}, keep_ratio=True, p=1)
    geometry = [A.Pad(side // 8), A.RandomCrop(side, side), A.HorizontalFlip(), affine]
    pipeline = A.Compose([*geometry, A.ColorJitter(*JITTER, p=1), A.Erasing(), A.Normalize(MEAN, STD)])
    return lambda batch: np.stack([pipeline(image=image)["image"] for image in batch])


def torchvision(side):
    import torch
    from torchvision.transforms import v2

    affine = v2.RandomAffine(*AFFINE, interpolation=v2.InterpolationMode.BILINEAR)
    geometry = [v2.RandomCrop(side, side // 8), v2.RandomHorizontalFlip(), affine]
    pixels = [v2.ColorJitter(*JITTER), v2.RandomErasing(), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)]
    pipeline = v2.Compose(geometry + pixels)
    return lambda batch: torch.stack([pipeline(image) for image in torch.from_numpy(batch).permute(0, 3, 1, 2)])


def kornia(side):
    import kornia.augmentation as K
    import torch

    geometry = [K.RandomCrop((side, side), side // 8), K.RandomHorizontalFlip(), K.RandomAffine(*AFFINE, p=1)]
    pipeline = torch.nn.Sequential(*geometry, K.ColorJitter(*JITTER), K.RandomErasing(), K.Normalize(MEAN, STD))
    return lambda batch: pipeline(torch.from_numpy(batch).permute(0, 3, 1, 2).contiguous() / 255)


def batch_of(side):
    return np.random.default_rng(0).integers(0, 256, (CASES[side][0], side, side, 3), dtype=np.uint8)


def images_a_second(make, side, barrier=None):
    pipeline, batch = make(side), batch_of(side)
    pipeline(batch[:4])
    if barrier is not None:
        import torch

        torch.set_num_threads(1)
        barrier.wait()
    started, done = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < SECONDS:
        pipeline(batch)
        done += len(batch)
    return done / elapsed


def speed():
    """Each peer gets one process a core, like DataLoader workers but with nothing sent back."""
    context, cores = multiprocessing.get_context("fork"), thread_count()
    with context.Manager() as manager, context.Pool(cores) as pool:
        barrier = manager.Barrier(cores)
        for side, (_, target) in CASES.items():
            rates = {make: [] for make in (ours, albumentations, kornia, torchvision)}
            for _ in range(ROUNDS):
                for make, own in rates.items():
                    jobs = [(make, side, barrier)] * cores
                    in_workers = make is not ours
                    own.append(
                        sum(pool.starmap(images_a_second, jobs, 1)) if in_workers else images_a_second(ours, side)
                    )
            own, *others = (statistics.median(rounds) for rounds in rates.values())
            listed = ", ".join(
                f"{peer(make.__name__)} {rate:,.0f}" for make, rate in zip([*rates][1:], others, strict=True)
            )
            ratio = own / max(others)
            show(f"{side} px", f"{own:,.0f} images/s, {ratio:.1f}× the best of {listed}", f"{target}×", ratio >= target)


def memory():
    for side in CASES:
        pipeline, batch = ours(side), batch_of(side)
        pipeline(batch)
        tracemalloc.start()
        size = pipeline(batch).nbytes
        ratio = tracemalloc.get_traced_memory()[1] / size
        tracemalloc.stop()
        show(f"{side} px", f"peak memory {ratio:.2f}× the output batch", "one batch", ratio < 1.25)


BENCHMARKS = (speed, memory)
