"""The manual's examples run as printed, on small made-up files, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.cases import Case
from tests.forecast.samples import last_days_emptied, shops
from tests.samples import coloured_images, policies, write_class_folders, write_parquet_parts

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:torchrun .*-m )?thetakit (.*)", re.MULTILINE)


def examples(page):
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            yield code
        else:
            yield from (shlex.split(line, comments=True) for line in COMMAND.findall(code))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for seed, name in enumerate(("photos", "new-photos", "held-out")):
        write_class_folders(folder / name, 45, side=8, seed=seed)
    for pixels, name in zip(coloured_images(2, side=64)[0], ("photo.jpg", "painting.jpg"), strict=True):
        Image.fromarray(pixels).save(folder / name)
    names = {"claims": "ClaimNb", "years": "Exposure", "age": "Age", "region": "Region", "renewed": "Renewed"}
    claims = policies(400).rename(columns=names)[list(names.values())]
    write_parquet_parts(claims, folder / "policies", [100])
    ratings = Case("ratings", "mf", "regression").samples().set_axis(["userId", "movieId", "rating"], axis=1)
    words = np.random.default_rng(0).choice(["fine", "good", "poor", "bad"], (40, 3))
    grams = np.arange(300, 3000, 45)
    orders = {"weight": [f"{gram} g" for gram in grams], "price": [f"{20 + gram // 100},50 €" for gram in grams]}
    tables = {
        "orders": pd.DataFrame(orders),
        "claims": claims,
        "ratings": ratings,
        "invoices": pd.DataFrame(
            {"CustomerID": ratings["userId"], "StockCode": 22380 + ratings["movieId"], "Quantity": ratings["rating"]}
        ).assign(InvoiceDate=pd.date_range("2024-01-01", periods=len(ratings))),
        "movies": pd.DataFrame({"movieId": range(15), "title": [f"Film {number}" for number in range(15)]}),
        "recordings": Case("sequences", "gru", "classification").samples(),
        "reviews": pd.DataFrame({"review": map(" ".join, words), "label": np.isin(words[:, 0], ["fine", "good"])}),
        "temperatures": Case("forecast", "gru", "regression").samples(),
        "shops": last_days_emptied(shops(3, 70), 7),
        "sales": Case("forecast", "gru", "regression").samples().set_axis(["Date", "Sales"], axis=1),
        "results": pd.DataFrame({"label": [0, 1, 1, 0] * 5, "predicted": [0, 1] * 10, "probability": [0.2, 0.7] * 10}),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


def cases():
    for page in PAGES:
        text = str(list(examples(page)))
        if text != "[]":
            yield pytest.param(
                page, id=page.name, marks=[pytest.mark.hub] * bool(re.search("stylize|pretrained", text))
            )


@pytest.mark.parametrize("page", list(cases()))
def test_examples_run(page, files, cli, tmp_path, no_reports):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    names = {}
    for example in examples(page):
        if isinstance(example, str):
            exec(example, names)
        else:
            shorter = ["--size=64", "--steps=4"] * (example[0] == "stylize")
            shorter += ["--set=steps=2", "--set=batch_size=4"] * ("fine_tune=true" in example)
            outcome = cli(*example, *shorter)
            assert outcome.code == 0, (example, outcome.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text(encoding="utf-8"))
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
