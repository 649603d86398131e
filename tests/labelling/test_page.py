"""The whole job in a real browser, by keyboard, against the real command."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import httpx
from playwright.sync_api import expect

from tests.labelling.piles import saved_labels, saved_rows, tinted, truth, write_pile

NAMES = {"red": "=red", "green": "<img src=x>", "blue": "blue"}
KEYS = {"red": "1", "green": "2", "blue": "3"}


@contextmanager
def command(photos, backbone, port=0):
    """It ends as by kill -9."""
    arguments = ["-m", "thetakit", "label", photos, "--port", port, "--backbone", backbone, "--threads", 1]
    with subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.PIPE, cwd=photos.parent) as process:
        try:
            said = b""
            while not (address := re.search(rb"http://127\.0\.0\.1:\d+/", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            yield address[0].decode()
        finally:
            process.kill()


def settled(page):
    """Waits for the page's requests and pictures. Returns the ids of its cards."""
    page.locator(".card").first.wait_for()
    page.evaluate("import('/static/queue.js').then((queue) => queue.enqueue(() => {}))")
    page.evaluate("Promise.all([...document.querySelectorAll('.card img')].map((picture) => picture.decode()))")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return [card.get_attribute("title") for card in page.locator(".card").all()]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return settled(page)


def test_from_a_pile_to_a_model(browser, backbone, tmp_path):
    photos, errors = write_pile(tmp_path / "photos", 90), []
    file, context = photos / "labels.csv", browser.new_context(viewport={"width": 1280, "height": 720})
    context.on("weberror", lambda error: errors.append(error.error))
    page, other = context.new_page(), context.new_page()
    expect.set_options(timeout=60_000)
    with command(photos, backbone) as address:
        assert httpx.get(f"{address}api/next", headers={"Host": "example.test"}).status_code == 400
        assert httpx.post(f"{address}api/train", headers={"Origin": "http://example.test"}).status_code == 403
        page.goto(address)
        first = settled(page)
        for name in NAMES.values():
            page.keyboard.type(f"n{name}\n")
        expect(page.locator("#classes li span")).to_have_text(list(NAMES.values()))
        expect(page.locator("#embedding")).to_be_hidden()
        second = press(page, *(KEYS[truth(id)] for id in first), "Enter")
        given = saved_labels(file)
        assert given == {id: NAMES[truth(id)].replace("=red", "'=red") for id in first}

        # A second tab shows the same proposals. What it corrects, the first tab's Enter must not overwrite.
        other.goto(address)
        assert settled(other) == second
        other.locator(".card").last.click()
        press(other, "x")
        page.bring_to_front()
        checks = page.locator(".card", has_text="you decide").count()
        third = press(page, *(KEYS[truth(id)] for id in second[:checks]), "Enter")
        assert saved_labels(file).keys() == {*first, *second[:-1]}
        assert saved_rows(file)[second[-1]]["status"] == "excluded"
        assert press(page, "z") == second and saved_labels(file).keys() == {*first, *second[:checks]}
        assert press(page, "Enter") == third

        # A range, and its undoing after a reload.
        given = saved_labels(file)
        press(page, "Shift+ArrowRight", "Shift+ArrowRight", "3")
        assert saved_labels(file) == given | dict.fromkeys(third[:3], "blue")
        page.reload()
        settled(page)
        press(page, "z")
        assert saved_labels(file) == given

        # A save that fails: something else has taken the file's name.
        page.reload()
        assert settled(page) == third
        file.rename(tmp_path / "aside.csv")
        (file / "in the way").mkdir(parents=True)
        press(page, KEYS[truth(third[0])])
        expect(page.locator("#failure")).to_contain_text("That was not saved.")
        expect(page.locator(".card.labelled")).to_have_count(0)
        shutil.rmtree(file)
        press(page, "Enter", "Enter")
        expect(page.locator("#saved")).to_have_text("Saved")
    expect(page.locator("#failure")).to_contain_text("thetakit does not answer")
    assert saved_labels(file).keys() == {*given, third[0]}

    # Between days, a photo is renamed and a label is spoilt by hand.
    renamed, spoilt = [
        path for path, row in saved_rows(file).items() if (row["label"], row["split"]) == ("blue", "train")
    ][:2]
    (photos / renamed).rename(photos / f"new {renamed}")
    file.write_text(file.read_text().replace(f"{spoilt},blue", f"{spoilt},=red"))
    with command(photos, backbone) as address:
        page.goto(f"{address}#review")
        expect(page.locator("#notices")).to_contain_text(f"new {renamed}")
        assert settled(page)[0] == spoilt
        press(page, " ")
        expect(page.locator("#zoom-name")).to_have_text(spoilt)
        press(page, "3", "Escape")
        assert saved_labels(file)[spoilt] == saved_labels(file)[f"new {renamed}"] == "blue"
        page.set_viewport_size({"width": 390, "height": 800})
        page.click("#train-button")
        page.click("#training-start")
        expect(page.locator("#training-title")).to_have_text("The model is ready")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert "Confusion matrix" in httpx.get(f"{address}run/report").text
    assert errors == []


def test_related_pictures_are_seen_and_labelled_with_one_key(browser, backbone, tmp_path):
    photos = write_pile(tmp_path / "photos", 2)
    for number in range(2):
        tinted(number).save(photos / f"{number:03}.bmp")
    with command(photos, backbone) as address:
        page = browser.new_page()
        page.goto(address)
        settled(page)
        page.keyboard.type("nred\n")
        expect(page.locator("#embedding")).to_be_hidden()
        shown = press(page, "Enter")
        expect(page.locator(".card.cursor")).to_have_count(2)
        press(page, "1", " ", "1", "Escape")
    assert shown[0][:3] == shown[1][:3] and list(saved_labels(photos / "labels.csv")) == shown[:3]
