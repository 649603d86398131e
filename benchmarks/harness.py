"""What the benchmarks share: finding data, timing, and one way to print a result."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any


def data_path(relative: str) -> Path:
    """A path under the folder that THETAKIT_DATA names."""
    if "THETAKIT_DATA" not in os.environ:
        sys.exit("Set THETAKIT_DATA to the folder of real data; docs/benchmarks.md lists what it holds.")
    return Path(os.environ["THETAKIT_DATA"], relative)


def more_data_path(relative: str) -> Path:
    """A path under the folder that THETAKIT_MORE_DATA names, which holds the larger sets."""
    if "THETAKIT_MORE_DATA" not in os.environ:
        sys.exit("Set THETAKIT_MORE_DATA to the folder of larger data; docs/benchmarks.md lists what it holds.")
    return Path(os.environ["THETAKIT_MORE_DATA"], relative)


def image_set(name: str) -> tuple[Any, Any]:
    """Training and test Datasets, from THETAKIT_CIFAR10, THETAKIT_FASHION_MNIST or the web."""
    import numpy as np

    from thetakit.data.dataset import TEST
    from thetakit.io.images.layouts import open_images

    source = open_images(image_set_source(name))
    dataset = source.load(source.natural_shape())
    return dataset.take(np.flatnonzero(dataset.parts != TEST)), dataset.take(np.flatnonzero(dataset.parts == TEST))


def image_set_source(name: str) -> str:
    return os.environ.get(f"THETAKIT_{name.upper().replace('-', '_')}", name)


def timed(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median seconds of `repeats` calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), result


# A child's peak memory starts at its parent's, so a small process in between starts the command and measures it.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_python(arguments: Sequence[object]) -> tuple[float, float, str]:
    """Seconds, peak megabytes and stdout of `python ARGUMENTS` in a fresh process."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    *output, figures = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    seconds, peak = map(float, figures.split())
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), "\n".join(output)


def peer(package: str) -> str:
    return f"{package} {version(package)}"


def show(work: str, measured: str, target: str, met: bool) -> None:
    print(f"{'met   ' if met else 'MISSED'} {work}: {measured} (target: {target})", flush=True)
