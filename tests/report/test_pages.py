"""Each kind's report, with long names that differ only in the middle, in a browser and through `Run.plot`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import thetakit
from tests.samples import coloured_images
from thetakit import InputError

LEGIBILITY = Path(__file__).with_name("legibility.js").read_text(encoding="utf-8")
NAMES = np.array(
    [f"Warehouse_of_the_northern_district_{place}_weekly_deliveries_in_whole_pallets" for place in ("07", "08", "北京")]
)
AMOUNT = "Total amount that the customer paid, in the local currency, before taxes and after all discounts"


def images(out):
    pixels, codes = coloured_images(90, side=8)
    codes[::6] = 1
    return thetakit.train_images((pixels, NAMES[codes]), model="hinge", settings={"epochs": 3}, out=out)


def _customers():
    rng = np.random.default_rng(0)
    codes, size = rng.integers(3, size=240), rng.normal(size=240)
    return pd.DataFrame({NAMES[0]: NAMES[codes], NAMES[1]: size, AMOUNT: 1e6 * (5 + codes + size * (1 + codes))})


def table_of_classes(out):
    return thetakit.train_table(_customers(), NAMES[0], model="logistic", out=out)


def table_of_amounts(out):
    return thetakit.train_table(_customers(), AMOUNT, model="gam", out=out)


def forecast(out):
    days = pd.date_range("2024-01-01", periods=70)
    noise = np.random.default_rng(0).normal(size=(3, 70))
    values = 1e5 * (9 + np.sin(np.arange(70) * 2 * np.pi / 7) + 0.2 * noise)
    frame = pd.DataFrame({"day": np.tile(days, 3), "shop": NAMES.repeat(70), AMOUNT: values.ravel()})
    return thetakit.train_forecast(frame, AMOUNT, horizon=3, time="day", series="shop", out=out)


def ratings(out):
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((30, 20)) < 0.6)
    names = [NAMES[0].replace("07", str(item)) for item in items]
    log = pd.DataFrame({"user": users, "item": names, "rating": 1 + (users + items) % 5})
    return thetakit.train_ratings(log, model="mf", out=out)


def sequences(out):
    codes = np.arange(45) % 3
    steps = np.random.default_rng(0).normal(codes[:, None, None], size=(45, 12, 1))
    return thetakit.train_sequences((steps, NAMES[codes]), model="gru", settings={"epochs": 2}, out=out)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    runs = {}

    def run_of(train):
        if train not in runs:
            runs[train] = train(tmp_path_factory.mktemp(train.__name__) / "run")
        return runs[train]

    return run_of


@pytest.mark.parametrize("train", [images, table_of_classes, table_of_amounts, forecast, ratings, sequences])
def test_no_text_is_cut_tiny_or_overprinted_on_a_laptop_or_a_phone(browser, trained, train):
    with browser.new_page() as page:
        page.goto(trained(train).report_path.as_uri())
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            page.evaluate("new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
            assert page.locator("svg:visible").count()
            assert page.evaluate(LEGIBILITY) == [], width


def test_a_chart_comes_as_a_figure_with_the_runs_own_numbers(trained):
    run = trained(images)
    predictions = pd.read_csv(run.path / "predictions.csv")
    (axes,) = run.plot("confusion_matrix").axes
    drawn = {text.get_position(): int(text.get_text()) for text in axes.texts}
    counts = predictions.groupby(["prediction", "truth"]).size()
    assert drawn == {tuple(np.searchsorted(NAMES, pair)): count for pair, count in counts.items()}
    assert len({label.get_text() for label in axes.get_yticklabels()}) == 3
    assert len(run.plot("class_templates").axes) == 3
    assert len({text.get_text() for text in run.plot("roc").legends[0].texts}) == 3


def test_a_missing_or_unknown_name_lists_the_charts(trained):
    run = trained(ratings)
    with pytest.raises(InputError, match="Name the chart") as refusal:
        run.plot()
    names = re.findall(r"'(.*?)'", str(refusal.value))
    assert len(names) == run.report_path.read_text(encoding="utf-8").count("<svg")
    assert isinstance(run.plot(names[0]), Figure)
    with pytest.raises(InputError, match=r"Did you mean 'user_activity'"):
        run.plot("user activity")
