"""A small command of each kind on an idle machine, and beside one busy process a core, where its fair share is half."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import data_path, show, timed
from thetakit.core.threads import thread_count

MOST_SLOWDOWN = 2.5
# Ends with its parent, even one that is killed.
_BUSY_LOOP = "import os, sys, threading\nthreading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()\n"
_BUSY_LOOP += "while True: pass"


@contextmanager
def busy_machine() -> Iterator[None]:
    loops = [subprocess.Popen([sys.executable, "-c", _BUSY_LOOP], stdin=subprocess.PIPE) for _ in range(thread_count())]
    try:
        yield
    finally:
        for loop in loops:
            loop.communicate()


def _seconds(arguments: tuple[object, ...], out: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "thetakit", *map(str, arguments), "--out", str(Path(folder, out))]
        # A cache of its own, or the second run would find the pictures decoded and embedded.
        environment = os.environ | {"THETAKIT_CACHE": str(Path(folder, "cache"))}
        return timed(lambda: subprocess.run(command, env=environment, check=True, capture_output=True))[0]


def _compare(work: str, *arguments: object, out: str = "run") -> None:
    # The busy run is between two idle ones, of which the first may compile kernels or download.
    first = _seconds(arguments, out)
    with busy_machine():
        busy = _seconds(arguments, out)
    idle = min(first, _seconds(arguments, out))
    measured = f"{idle:.1f} s idle, {busy:.1f} s busy: {busy / idle:.2f}×"
    show(work, measured, f"at most {MOST_SLOWDOWN}×", busy <= MOST_SLOWDOWN * idle)


def demo() -> None:
    _compare("The demo", "demo")


def photos() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("daisy", "roses", "tulips"):
            Path(folder, name).mkdir()
            for photo in sorted(data_path(f"photos/flowers/{name}").glob("*.jpg"))[:25]:
                Path(folder, name, photo.name).write_bytes(photo.read_bytes())
        _compare("75 photos, pretrained", "train", "images", folder, "--model=pretrained")


def fastnet() -> None:
    job = data_path("photos/flowers"), "--model=fastnet", "--image-size=32", "--set=steps=100"
    _compare("fastnet, 100 steps on the flowers at 32 px", "train", "images", *job)


def table() -> None:
    _compare("Wine quality", "train", "table", data_path("tables/winequality-red.csv"), "--target=quality")


def ratings() -> None:
    _compare("MovieLens small", "train", "ratings", data_path("ratings/movielens-small/ratings.csv"), "--model=pmf")


def sequences() -> None:
    _compare("JapaneseVowels", "train", "sequences", data_path("sequences/JapaneseVowels_TRAIN.ts"))


def forecast() -> None:
    series = data_path("sequences/daily-min-temperatures.csv")
    _compare("Daily temperatures", "train", "forecast", series, "--target=Temp", "--horizon=7")


def style() -> None:
    files = data_path("style/rocket.jpg"), data_path("style/starry_night.jpg")
    _compare("Style transfer, 40 steps at 256 px", "stylize", *files, "--size=256", "--steps=40", out="painted.png")


BENCHMARKS = [demo, photos, fastnet, table, ratings, sequences, forecast, style]
