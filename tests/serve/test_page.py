"""The server's page, in a browser."""

import shutil
import threading
from contextlib import contextmanager

import pandas as pd
import pytest
import uvicorn
from PIL import Image

import thetakit
from tests.samples import policies
from thetakit.serve import create_app
from thetakit.serve.hosting import listen, url_of


@contextmanager
def opened(browser, run, **options):
    server = uvicorn.Server(uvicorn.Config(create_app(run, **options), log_level="warning", ws="none"))
    with listen("127.0.0.1", 0) as listener, browser.new_page(viewport={"width": 390, "height": 800}) as page:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        try:
            page.goto(url_of(listener))
            yield page
            assert not errors
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
        finally:
            page.close()
            server.should_exit = True
            thread.join()


def choose(page, path, count=1):
    page.locator("input").nth(int(path.is_dir())).set_input_files(path)
    page.get_by_text(f"Done: {count} of {count}.").wait_for()


def test_every_row_can_be_seen_and_downloaded_beside_its_own_columns(browser, tmp_path, no_reports):
    table = policies(1200)[["age", "region"]].dropna()
    run = thetakit.train_table(table, "age", model="linear", validation_fraction=0.2, out=tmp_path / "run")
    new = pd.DataFrame({"id": range(1, 1003), "region": "north", "note": "<i>x</i>"})
    new.to_csv(tmp_path / "new.csv", index=False)
    with opened(browser, run) as page:
        choose(page, tmp_path / "new.csv")
        assert page.locator("th").all_inner_texts()[:4] == ["id", "prediction", "low", "high"]
        assert "95% interval" in page.locator("article").text_content()
        assert page.locator("tbody tr").count() == 1000
        page.get_by_role("button", name="Next").click()
        last = page.locator("tbody tr").last.locator("td").all_inner_texts()
        assert (last[0], last[-1]) == ("1002", "<i>x</i>")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        saved = pd.read_csv(download.value.path())
    pd.testing.assert_frame_equal(saved[list(new)], new)
    assert saved["prediction"].tolist() == pytest.approx(run.predict(new)["prediction"].tolist())


def test_a_dropped_folder_gets_a_card_for_each_picture_with_its_doubts(browser, image_run, photos, tmp_path):
    (folder := tmp_path / "new" / "deeper").mkdir(parents=True)
    shutil.copy(next(photos.glob("*/*.png")), folder / "clear.png")
    Image.new("RGB", (8, 8), "grey").save(folder / "grey.png")
    (folder / "torn.png").write_text("no picture")
    (folder / "notes.txt").write_text("")
    confidence = image_run.predict(folder / "grey.png")["confidence"].iloc[0]
    assert confidence < 0.8
    with opened(browser, image_run) as page:
        session, drag = (
            page.context.new_cdp_session(page),
            {"items": [], "files": [str(folder.parent)], "dragOperationsMask": 1},
        )
        for step in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": step, "x": 100, "y": 100, "data": drag})
        page.get_by_text("Done: 3 of 3. Files of other kinds, which were skipped: 1.").wait_for()
        clear, grey, torn = page.locator("article").all_inner_texts()
    assert "new/deeper/clear.png" in clear and "Unsure" not in clear
    assert "Unsure: perhaps" in grey and f"only {confidence:.1%} sure" in grey
    assert "cannot be read as a picture" in torn


def test_the_limit_and_the_threshold_are_said_in_words(browser, image_run, photos, tmp_path):
    positive = min(folder.name for folder in photos.iterdir())
    Image.new("RGB", (8, 8), "grey").save(grey := tmp_path / "grey.png")
    with opened(browser, image_run, min_confidence=0.999) as page:
        choose(page, grey)
        assert page.locator("h2").inner_text() == "No prediction"
        assert "this server answers from 99.9% up" in page.locator("article").inner_text()
    with opened(browser, image_run, threshold=0.001, positive=positive) as page:
        choose(page, grey)
        assert page.locator("h2").inner_text() == positive
        assert "which reaches the threshold of 0.1%" in page.locator("article").inner_text()
        page.get_by_role("button", name="Show the evidence").click()
        page.locator("img.map").wait_for()
