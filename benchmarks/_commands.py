"""`thetakit train images` as a whole command."""

import json
import os
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.harness import run_python


def train_images(*arguments, cache=None):
    """With an empty cache, unless one is given. A data set that is downloaded by name stays in the usual one."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "thetakit", "train", "images", *arguments, "--json", "--out", Path(folder, "run")]
        empty = {"THETAKIT_CACHE": str(cache or Path(folder, "cache"))}
        with mock.patch.dict(os.environ, empty if Path(arguments[0]).exists() else {"THETAKIT_CACHE_LIMIT": "0"}):
            seconds, megabytes, output = run_python(command)
    return seconds, megabytes, json.loads(output)


def accuracy_of(result):
    return result["metrics"]["accuracy"]["value"]
