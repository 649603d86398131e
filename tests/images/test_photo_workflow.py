"""The manual's way from a pile of photos to a served model runs as printed, on made-up pictures."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image, ImageDraw

PAGE = Path(__file__).parents[2] / "docs" / "photo-workflow.md"
PETALS = {"daisy": "white", "dandelion": "grey", "roses": "red", "sunflowers": "yellow", "tulips": "purple"}


def flower(name, rng):
    picture = Image.fromarray(rng.integers((0, 80, 0), (70, 170, 70), (6, 6, 3), np.uint8)).resize((48, 48))
    left, top, size = rng.integers((0, 0, 11), 16).tolist()
    ImageDraw.Draw(picture).regular_polygon((16 + left, 16 + top, size), 3 + list(PETALS).index(name), 0, PETALS[name])
    return picture


def write_pile():
    """Returns what each picture shows."""
    rng, names = np.random.default_rng(0), {f"{number:03}.jpg": name for number, name in enumerate(list(PETALS) * 10)}
    for folder, files in (("photos", list(names)), ("new", list(names)[1:7])):
        Path(folder).mkdir()
        for file in files:
            flower(names[file], rng).save(f"{folder}/{file}")
    return names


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
def test_each_step_runs_and_prints_what_the_page_shows(cli, monkeypatch, no_reports):
    names, clients = write_pile(), []

    def visit(server, sockets):
        """In place of the two steps that would never end. The servers have tests of their own."""
        clients.append(client := TestClient(server.config.app, "http://127.0.0.1"))
        for _ in range(4 if len(clients) == 1 else 0):
            shown = [picture["id"] for picture in client.get("/api/next?n=10").json()["pictures"]]
            client.post("/api/labels", json={"labels": {id: names[id] for id in shown}}).raise_for_status()

    monkeypatch.setattr("uvicorn.Server.run", visit)
    for (program, *arguments), shown in steps():
        if program == "thetakit":
            outcome = cli(*arguments, *(["--port", 0] if arguments[0] in ("label", "serve") else []))
            assert outcome.code == 0, outcome.stderr
            printed = outcome.stderr + outcome.stdout
        elif program == "curl":
            picture = Path(arguments[1].removeprefix("file=@"))
            printed = clients[-1].post(arguments[2], files={"file": (picture.name, picture.read_bytes())}).text
        else:
            printed = subprocess.run([program, *arguments], check=True, capture_output=True, text=True).stdout
        for line in shown:
            assert wording(line) in [wording(line) for line in printed.splitlines()], (line, printed)
    header, *rows = Path("photos/labels.csv").read_text().splitlines()
    assert header in PAGE.read_text(encoding="utf-8") and len(rows) == 40
    assert len(clients) == 2 and len(list(Path("sorted").glob("*/*.jpg"))) == 6
