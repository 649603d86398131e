"""What the shared code does for every chart and verdict."""

import io
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.ticker import MaxNLocator

import thetakit
from thetakit.api.run import contents
from thetakit.core.library_warnings import silenced
from thetakit.core.wording import interval_text
from thetakit.evaluation.predictions import HeldOut, Predictions
from thetakit.evaluation.scores import Estimate, Scores
from thetakit.report import curves
from thetakit.report.blocks import Section
from thetakit.report.charts import chart, chart_style, colour_scale, name_ticks, new_axes, percent_ticks
from thetakit.report.figures import figure_named
from thetakit.report.verdict import how_good, run_page
from thetakit.report.wording import distinct, numbers, powers
from thetakit.runs.record import RecordedWarning

SAVED_RUN = Path(__file__).parents[1] / "saved_runs/format-2/table-logistic-classification/run"
UNITS = {"M": "e6", "B": "e9", "T": "e12", ",": "", "−": "-"}


@given(st.lists(st.text("ab _", max_size=14), max_size=8), st.sampled_from(["", "x" * 30]), st.integers(8, 24))
def test_shortened_names_differ_where_the_names_do(middles, ends, length):
    names = [ends + middle + ends for middle in middles]
    short = distinct(names, length)
    assert len(set(short)) == len(set(names)) == len(set(zip(names, short, strict=True)))
    assert all(len(name) <= length + 4 for name in short)


def test_shortened_names_keep_the_word_in_which_they_differ():
    names = [f"Warehouse of the north, depot {number}, weekly deliveries in pallets" for number in (17, 18)]
    assert distinct(names, 20) == ["…17…", "…18…"]


@given(st.floats(-9, 9), st.floats(0.01, 9), st.integers(-12, 16))
def test_ticks_share_one_notation_and_read_back_as_their_values(start, span, power):
    ticks = MaxNLocator(6).tick_values(start * 10.0**power, (start + span) * 10.0**power).tolist()
    texts = numbers(ticks)
    assert len({re.sub(r"\d", "0", re.sub(r"^−?[\d,]+", "", text)) for text in texts if text != "0"}) == 1
    read = [float(text.translate(str.maketrans(UNITS))) for text in texts]
    assert read == pytest.approx(ticks, rel=0, abs=(ticks[1] - ticks[0]) / 19)


def test_ticks_as_people_write_them():
    assert numbers([0, 400_000, 800_000, 1_200_000]) == ["0", "0.4M", "0.8M", "1.2M"]
    assert numbers([1990, 2000]) == ["1990", "2000"]
    assert powers([1e-6, 1e-3, 1]) == ["1e−6", "1e−3", "1e0"]


def labels(axis):
    return [text for label in axis.get_ticklabels() if (text := label.get_text())]


def test_shares_stop_at_100_percent_and_a_narrow_colour_scale_has_distinct_ticks():
    with chart_style():
        axes = new_axes()
        colour_scale(axes.imshow([[-0.02, 0.02]]), math.exp)
        axes.set_ylim(0.9, 1.03)
        percent_ticks(axes.yaxis)
        chart(axes, "any").layout.figure(4.8)
        assert labels(axes.yaxis)[-1] == "100%"
        scale = labels(axes.child_axes[0].yaxis)
        assert len(set(scale)) == len(scale) >= 3 and len(set(map(len, scale))) == 1


@settings(max_examples=5)
@given(st.lists(st.text(min_size=1), min_size=1, max_size=4), st.sampled_from([1, 500]))
def test_any_name_can_be_drawn_on_a_page_and_in_the_callers_own_style(names, repeats):
    def sections():
        axes = new_axes(names[0], names[0] * repeats, title=names[-1] * repeats)
        axes.plot([0, 1], label=names[0] * repeats)
        name_ticks(axes.xaxis, ["$a_{$", "not \udcff UTF-8", *(name * repeats for name in names)])
        name_ticks(axes.yaxis, names)
        drawn = chart(axes, "any")
        assert drawn.layout.svg(4.8, "").startswith("<svg")
        return [Section("", [drawn])]

    figure = figure_named("any", sections)
    with silenced("Glyph"):
        figure.savefig(io.BytesIO(), format="svg")
    assert labels(figure.axes[0].xaxis)[0] == "$a_{$"


def test_no_point_of_the_reliability_chart_lies_where_no_prediction_does():
    chances = np.r_[np.linspace(0.01, 0.3, 30), np.linspace(0.7, 0.99, 30)]
    classes = np.array(["no", "yes"])
    truth = classes[(chances > 0.5).astype(int)]
    held = HeldOut(np.arange(60), truth, Predictions(truth, np.c_[1 - chances, chances], classes))
    with chart_style():
        reliability = curves.confidence(Scores({}, "f1", "", {}, positive="yes"), held).blocks[0]
        stated, observed = reliability.layout.figure(4.8).axes[0].collections[-1].get_offsets().T
    assert all(np.abs(chances - point).min() < 0.01 for point in stated)
    assert set(observed) == {0, 1}


@pytest.mark.parametrize(
    ("mae", "mase", "phrase"),
    [
        (4, 0.9, "which is better than the 5.000 of a simple rule (naive)."),
        (6, 1.2, "which is worse than the 5.000 of a simple rule (naive)."),
        (4, 1.2, "(naive). But in MASE it is worse than that rule: 1.200 against 1.000."),
    ],
)
def test_the_verdict_says_which_way_the_comparison_goes(mae, mase, phrase):
    scores = Scores({"mae": Estimate(mae), "mase": Estimate(mase)}, "mae", "naive", {"mae": 5, "mase": 1})
    assert how_good(scores, 100).endswith(phrase)


def test_the_ends_of_an_interval_have_the_same_decimals():
    assert interval_text("rmse", 0, 309_525.2) == "0 to 309,525"
    assert interval_text("roc_auc", 0.91244, 1) == "0.912 to 1.000"
    assert interval_text("mae", -0.0001234, 5) == "-0.0001234 to 5.000"


def test_the_interval_of_an_error_does_not_start_at_zero():
    shops = np.repeat([1, 2, 3, 1000], 20)
    table = pd.DataFrame({"truth": 0.5, "guess": shops * np.linspace(1, 2, 80), "shop": shops})
    metrics = thetakit.score(table, truth="truth", prediction="guess", group="shop", task="regression")["metrics"]
    assert 0 < metrics["rmse"]["low"] < 10 and 0 < metrics["mae"]["low"] < 10


def test_what_would_improve_the_model_is_advised_before_more_test_samples():
    record = contents(thetakit.load(SAVED_RUN)).record
    small = replace(record, warnings=[RecordedWarning("small-test-set", "")])
    assert run_page(small, [], None).opening[1:] == ["Before you rely on its score, test it on more samples."]
    first, then = run_page(small, [], "Check the labels.").opening[1:]
    assert first == "Check the labels." and "test it on more samples" in then


@pytest.mark.parametrize(("mae", "advice"), [(4, "Its lead may be chance"), (6, "Do not rely on it")])
def test_a_lead_that_is_not_clear_is_told_from_a_loss(mae, advice):
    scores = Scores({"mae": Estimate(mae)}, "mae", "naive", {"mae": 5})
    doubts = [RecordedWarning("no-better-than-baseline", "")]
    opening = run_page(
        replace(contents(thetakit.load(SAVED_RUN)).record, scores=scores, warnings=doubts), [], None
    ).opening
    assert ("not clearly better" in opening[0]) == (mae == 4) and opening[-1].startswith(advice)
