import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import thetakit
from tests.cases import Case
from tests.public_surface import DOCS, PROMISED, REFERENCES, surface
from tests.samples import coloured_images
from thetakit import factor, linear, neural

PIXELS, CLASSES = coloured_images(60, side=8)
ROWS = PIXELS.mean(axis=(1, 2))
RATINGS = Case("ratings", "mf", "regression").samples()


def test_whatever_was_promised_is_still_there():
    assert set(PROMISED.read_text().splitlines()) - set(surface()) == set()


def test_what_is_new_is_promised_and_documented():
    fix = "Run `python -m tests.public_surface`."
    assert set(surface()) <= set(PROMISED.read_text().splitlines()), fix
    for name, write in REFERENCES.items():
        assert (DOCS / name).read_text(encoding="utf-8") == write(), fix


@pytest.mark.parametrize(
    ("estimator", "X", "y", "setting", "poor", "good"),
    [
        (linear.HingeClassifier(), ROWS, CLASSES, "alpha", 1e9, 1e-3),
        (linear.LogisticRegression(), ROWS, CLASSES, "alpha", 1e9, 1e-3),
        (linear.GLM("poisson"), ROWS, ROWS[:, 0].round(), "alpha", 1e9, 1e-3),
        (factor.FMRegressor(2), ROWS, ROWS[:, 0], "learning_rate", 1e-9, 0.3),
        (factor.ProbabilisticMF(2), RATINGS[["user", "item"]], RATINGS["rating"], "biases", False, True),
        (neural.MLPClassifier(steps=40), ROWS, CLASSES, "learning_rate", 1e-9, 0.01),
        (neural.ImageClassifier("mlp", steps=30), PIXELS, CLASSES, "hidden", [1], [32]),
        (neural.SequenceClassifier(epochs=8), PIXELS[:, :, 0] / 1.0, CLASSES, "learning_rate", 1e-9, 0.02),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_grid_search_over_a_pipeline_finds_the_better_setting(estimator, X, y, setting, poor, good):
    pipeline = make_pipeline(StandardScaler() if X is ROWS else FunctionTransformer(), estimator)
    name = f"{pipeline.steps[-1][0]}__{setting}"
    search = GridSearchCV(
        pipeline, {name: [poor, good]}, cv=KFold(3, shuffle=True, random_state=0), error_score="raise"
    )
    assert search.fit(X, y).best_params_ == {name: good}


def test_a_run_shows_its_scores_in_a_notebook_and_labels_stay_text(tmp_path):
    frame = pd.DataFrame(
        {"<i>id</i>": [f"row {number}" for number in range(60)], "x": ROWS[:, 0], "y": np.sign(CLASSES)}
    )
    run = thetakit.train_table(frame, "y", out=tmp_path / "run")
    page = run._repr_html_()
    assert f"{run.metrics['accuracy']['value']:.1%}" in page
    assert "&lt;i&gt;id" in page and "<i>" not in page
