"""No dependency reports home, from a command or from Python."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.samples import coloured_images, write_tiny_dinov2

# Ends the process before a library loads with its telemetry on, so that a failing test sends nothing either.
GUARD = """
import atexit, os, sys
SWITCHES = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "huggingface_hub": "HF_HUB_DISABLE_TELEMETRY"}
def check(event, arguments):
    if event == "import" and arguments[0] in SWITCHES and os.environ.get(SWITCHES[arguments[0]]) != "1":
        os._exit(9)
sys.addaudithook(check)
atexit.register(lambda: print("loaded:", "onnxruntime" in sys.modules))
"""
WAYS_IN = {
    "command": """
from thetakit.cli import main
main(["train", "images", "pictures.npz", "--model", "pretrained", "--set", "backbone=backbone", "--out", "run"])
""",
    "estimator": """
import numpy as np
from thetakit.neural import ImageEmbedder
ImageEmbedder(backbone="backbone").fit_transform(np.load("pictures.npz")["images"])
from huggingface_hub import constants
assert constants.HF_HUB_DISABLE_TELEMETRY
""",
    "export": """
import thetakit
thetakit.load(sys.argv[1]).export("model.onnx")
""",
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_telemetry_is_off_before_the_runtime_loads_and_no_device_id_is_written(way, tmp_path, request):
    pixels, labels = coloured_images(30)
    np.savez(tmp_path / "pictures.npz", images=pixels, labels=labels)
    write_tiny_dinov2(tmp_path / "backbone")
    (home := tmp_path / "home").mkdir()
    # Without the variables by which the runtime knows a CI system, and keeps quiet by itself.
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "SYSTEMROOT") if name in os.environ}
    environment = kept | dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA", "XDG_CACHE_HOME"), str(home))
    saved = request.path.parent / "saved_runs/format-2/table-linear-regression/run"
    program = [sys.executable, "-c", GUARD + WAYS_IN[way], str(saved)]
    done = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "loaded: True" in done.stdout
    assert not [path for path in tmp_path.rglob("*") if path.name in ("deviceid", "onnxruntime.db", "Microsoft")]
