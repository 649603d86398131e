"""The course's notebooks run from top to bottom at a small size, and show what their text says."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def notebook(monkeypatch, tmp_path, no_reports):
    """Runs a notebook with other values in its cell of parameters, and gives the names that it leaves."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))

    def run(number, **sizes):
        (file,) = EXAMPLES.glob(f"{number}-*.ipynb")
        names = {}
        for cell in json.loads(file.read_text(encoding="utf-8"))["cells"]:
            if cell["cell_type"] == "code":
                assert not cell["outputs"], "Notebooks are kept without their outputs."
                exec(compile("".join(cell["source"]), f"{file.name}, {cell['id']}", "exec"), names)
            if "parameters" in cell["metadata"].get("tags", ()):
                assert sizes.keys() <= names.keys()
                names |= sizes
        return names

    return run


def test_the_hinge_classifier(notebook):
    names = notebook(1, EPOCHS=3)
    assert names["right"] and not names["wrong"]
    assert names["accuracies"][2] > 0.9 > 0.6 > names["accuracies"][1]


def test_accuracy_and_cross_validation(notebook):
    names = notebook(2, MACHINES=1200, SPLITS=4)
    table, scores = names["table"], names["scores"]
    assert table.loc["never", "accuracy"] > table.loc["above 10%", "accuracy"]
    assert table.loc["above 10%", "recall"] > table.loc["above 50%", "recall"]
    assert scores.mean(axis=1).std() < scores[:, 0].std()


def test_logistic_regression_and_glms(notebook):
    names = notebook(3, ROWS=500)
    np.testing.assert_allclose(names["theta"], names["fitted"].coef_[0], atol=1e-3)
    assert names["poisson"].coef_[0] == pytest.approx(0.06, abs=0.006)


def test_factorisation(notebook):
    names = notebook(4, USERS=120)
    assert np.corrcoef(names["completed"].ravel(), names["truth"].ravel())[0, 1] > 0.9


def test_from_the_perceptron_to_vgg(notebook):
    names = notebook(5, STEPS=2)
    (with_and, both), (with_xor, either), _ = names["trials"].values()
    assert with_and.score(names["points"], both) == 1 > 0.8 > with_xor.score(names["points"], either)
    assert len(names["accuracies"]) == 6


@pytest.mark.hub
def test_style_transfer(notebook, hub):
    assert {picture.width for picture in notebook(6, SIZE=44, STEPS=1)["textures"].values()} == {33}


def test_recurrent_networks(notebook):
    assert notebook(7, LENGTH=20, SEQUENCES=32)["model"].gradients_["before"].shape == (21,)


def test_the_index_lists_every_notebook():
    index = (EXAMPLES / "README.md").read_text(encoding="utf-8")
    assert [file.name for file in EXAMPLES.glob("*.ipynb") if f"({file.name})" not in index] == []
