"""The manual's way from a messy folder to a served model runs as printed, on made-up pictures."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image, ImageDraw, ImageOps

PAGE = Path(__file__).parents[2] / "docs" / "photo-workflow.md"
PETALS = {"daisy": "white", "dandelion": "grey", "roses": "red", "sunflowers": "yellow", "tulips": "purple"}
# Where the page finds a wrongly filed picture, and what it shows.
MISFILED = {"dandelion/059": "daisy", "roses/005": "daisy", "dandelion/240": "tulips", "tulips/180": "sunflowers"}


def flower(name, rng):
    picture = Image.fromarray(rng.integers((0, 80, 0), (70, 170, 70), (6, 6, 3), np.uint8)).resize((48, 48))
    left, top, size = rng.integers((0, 0, 11), 16).tolist()
    ImageDraw.Draw(picture).regular_polygon((16 + left, 16 + top, size), 3 + list(PETALS).index(name), 0, PETALS[name])
    return picture


def write_messy_folder():
    rng = np.random.default_rng(0)
    for name in ("new", *(f"photos/{name}" for name in PETALS)):
        Path(name).mkdir(parents=True)
    for number, name in enumerate(list(PETALS) * 8):
        flower(name, rng).save(f"photos/{name}/{300 + number}.jpg")
    for number, name in enumerate([*PETALS, "roses"], start=1):
        flower(name, rng).save(f"new/{number:03}.jpg")
    for place, name in MISFILED.items():
        flower(name, rng).save(f"photos/{place}.jpg")
    Image.new("RGB", (48, 48)).save("photos/tulips/282.jpg")
    Path("photos/daisy/283.jpg").touch()
    ImageOps.invert(flower("roses", rng)).save("photos/roses/284.jpg")


def steps():
    """Each command of the page, with the lines that it shows as its output."""
    for block in re.findall(r"^```console\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            yield shlex.split(command), [line for line in shown if line.strip("…")]


def wording(line):
    """How a line starts, without the numbers and names that follow from the data."""
    masked = re.sub(rf"\d[\d.]*|{'|'.join(PETALS)}|True|False", "#", line.replace(".jpg", ""))
    return masked.split(',"confidence"')[0].split()[:3]


@pytest.mark.hub
def test_each_step_runs_and_prints_what_the_page_shows(cli, monkeypatch):
    # The one step that would never end hands over its app instead. The server has tests of its own.
    served, client = [], None
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets=None: served.append(server.config.app))
    write_messy_folder()
    for (program, *arguments), shown in steps():
        if program == "thetakit":
            outcome = cli(*arguments, *(["--port", 0] if arguments[0] == "serve" else []))
            assert outcome.code == 0, outcome.stderr
            printed = outcome.stderr + outcome.stdout
        elif program == "curl":
            picture, client = Path(arguments[1].removeprefix("file=@")), TestClient(served[0], "http://127.0.0.1")
            printed = client.post(arguments[2], files={"file": (picture.name, picture.read_bytes())}).text
        else:
            printed = subprocess.run([program, *arguments], check=True, capture_output=True, text=True).stdout
        for line in shown:
            assert wording(line) in [wording(line) for line in printed.splitlines()], (line, printed)
    assert client is not None
    suspects = Path("audit/suspects.csv").read_text().splitlines()[1:7]
    assert set(MISFILED) <= {line.split(".")[0] for line in suspects}
    assert len(list(Path("sorted").glob("*/*.jpg"))) == 6 and Path("why.png").exists()
