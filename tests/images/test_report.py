import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

import thetakit
from tests.samples import coloured_images

MARKUP = '<img src=x onerror="document.title=1">'
NAMES = np.array(["玫瑰", MARKUP, "=1+1 $a_b$"])


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": 1200, "height": 900})
        browser.close()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    pixels, codes = coloured_images(150)
    codes[::6] = 1
    return thetakit.train_images((pixels, NAMES[codes]), model="hinge", out=tmp_path_factory.mktemp("report") / "run")


def test_the_report_stands_alone_and_keeps_labels_as_text(page, run, tmp_path):
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(uri := shutil.copy(run.report_path, tmp_path / "sent.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [uri]
    assert errors == []
    headings = page.locator("h2").all_inner_texts()
    assert headings[:2] == ["Verdict", "Each class"]
    wanted = {
        "Confusion matrix",
        "Learning curves",
        "Where the model looked",
        "Most confident mistakes",
        "Class templates",
    }
    assert wanted <= set(headings)
    assert page.inner_text(".headline") == f"{run.metrics['accuracy']['value']:.1%}"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("[onerror]").count() == 0
    # A long name is shortened, and shown whole when pointed at.
    assert [name.get_attribute("title") for name in page.locator(".matrix tbody th").all()] == sorted(NAMES)
    assert page.locator(".matrix tbody th").first.inner_text().startswith("<img src=x")


def test_the_matrix_has_true_classes_as_rows(page, run):
    page.goto(run.report_path.as_uri())
    table = pd.read_csv(run.path / "predictions.csv")
    assert "'=1+1 $a_b$" in set(table["truth"])
    expected = confusion_matrix(table["truth"].str.lstrip("'"), table["prediction"].str.lstrip("'"))
    assert not np.array_equal(expected, expected.T)
    shown = [int(text or 0) for text in page.locator(".matrix tbody td").all_inner_texts()]
    assert shown == expected.ravel().tolist()


def test_a_hundred_classes_fit_the_page(page, tmp_path):
    rng = np.random.default_rng(0)
    codes = np.arange(1000) % 100
    pixels = (rng.integers(0, 90, (100, 6, 6, 3))[codes] + rng.integers(0, 160, (1000, 6, 6, 3))).astype(np.uint8)
    labels = np.char.add("class ", codes.astype(str))
    run = thetakit.train_images((pixels, labels), model="hinge", out=tmp_path / "run")
    page.goto(run.report_path.as_uri())
    assert page.locator(".matrix tbody th").count() == 100
    assert (
        page.locator(".matrix").bounding_box()["width"] <= page.locator(".scroll:has(.matrix)").bounding_box()["width"]
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 1200
