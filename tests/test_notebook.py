"""One notebook, run in a real kernel, and what each of its cells shows."""

import json
import os
import pickle
import re

import nbclient
import nbformat
import numpy as np
import pytest
from PIL import Image

import thetakit
from tests.samples import coloured_images, policies, write_class_folders
from thetakit import InputError
from thetakit.augment import Flip, Mixup, Rotation
from thetakit.linear import HingeClassifier
from thetakit.neural import ImageClassifier

CELLS = {
    "setup": """
import time, pandas as pd, thetakit.pipeline.saving
from thetakit.core.progress import progress
thetakit.pipeline.saving.write_report = lambda kind, run, path: path.touch()
table = pd.read_csv("policies.csv")""",
    "train": "run = thetakit.train_table(table[:200], 'renewed', model='logistic', cv=2, out='one')\nrun",
    "bar": """
with progress("<b>Working", 2) as advance:
    time.sleep(0.3)
    advance(note="halfway")""",
    "other": "other = thetakit.train_table(table[:200], 'renewed', model='logistic', drop='age', out='two')",
    "evaluate": "run.evaluate(table[200:])",
    "metrics": "run.metrics",
    "compare": "thetakit.compare(run, other)",
    "score": "thetakit.score(pd.DataFrame({'a': [0, 1, 1], 'b': [0, 1, 0]}), truth='a', prediction='b')",
    "describe": "thetakit.describe_model('logistic')",
    "plot": "run.plot('roc')",
    "sheet": "thetakit.contact_sheet('photo.png', 'sheet.png', augment='none')",
    "warning": "predictions = run.predict(table[:1].assign(region='moon'))",
    "error": "thetakit.train_images('photos', epochs=8)",
}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """Each cell's outputs, and under "updates" all that was ever drawn in them."""
    folder = tmp_path_factory.mktemp("notebook")
    policies(300)[["age", "region", "renewed"]].dropna().to_csv(folder / "policies.csv", index=False)
    Image.new("RGB", (16, 16), "red").save(folder / "photo.png")
    write_class_folders(folder / "photos", 6, side=8)
    notebook, drawn = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values()))), []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, cell, index):
            drawn.append(message["content"].get("data", {}).get("text/html", ""))
            return super().process_message(message, cell, index)

    Client(notebook, allow_errors=True).execute(cwd=folder, env=os.environ | {"IPYTHONDIR": str(folder)})
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)} | {"updates": drawn}


def result(outputs, form="text/html"):
    assert outputs[-1].output_type == "execute_result", outputs[-1]
    return outputs[-1].data[form]


def test_progress_shows_in_one_output_that_is_redrawn(shown):
    (status,) = [output.data["text/plain"] for output in shown["train"] if output.output_type == "display_data"]
    assert "Samples:" in status and "2 of 2" in status
    assert any('<progress value="0.500"></progress> &lt;b&gt;Working: 50%' in html for html in shown["updates"])
    assert re.fullmatch(r"<b>Working: done in [\d.]+ s\.", shown["bar"][0].data["text/plain"])


@pytest.mark.parametrize(
    ("cell", "phrase"),
    [
        ("train", "95% interval</th>"),
        ("evaluate", "Scored on"),
        ("metrics", "ROC AUC</td>"),
        ("compare", "Differ</th>"),
        ("score", "66.7%</td>"),
        ("describe", "`settings` takes alpha"),
        ("sheet", '<img src="data:image/'),
    ],
)
def test_results_show_as_tables_or_pictures(shown, cell, phrase):
    assert phrase in result(shown[cell])


def test_a_chart_shows_without_pyplot(shown):
    assert len(result(shown["plot"], "image/png")) > 1000


def test_a_warning_does_not_repeat_the_cell(shown):
    (warning,) = shown["warning"]
    assert "moon" in warning.text and "run.predict" not in warning.text


def test_an_error_gives_the_line_and_the_fix_and_nothing_else(shown):
    lines = "\n".join(shown["error"][-1].traceback).splitlines()
    assert len(lines) <= 4 and "epochs=8" in lines[1] and 'settings={"epochs": ...}' in lines[-1]


def test_results_stay_the_types_that_they_were(tmp_path):
    described = thetakit.describe_model("logistic")
    assert described == json.loads(json.dumps(described)) == pickle.loads(pickle.dumps(described))
    Image.new("RGB", (16, 16)).save(tmp_path / "photo.png")
    sheet = thetakit.contact_sheet(tmp_path / "photo.png", tmp_path / "sheet.png", augment="none")
    assert sheet == tmp_path / "sheet.png" and sheet.parent._repr_html_() is None


def test_an_operation_can_be_called_on_one_picture():
    picture = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    np.testing.assert_array_equal(Flip(p=1)(picture), picture[:, ::-1])
    np.testing.assert_array_equal(Flip(p=1)(picture[..., 0]), picture[:, ::-1, 0])
    assert Flip(p=1)(Image.fromarray(picture)) == Image.fromarray(picture[:, ::-1])
    np.testing.assert_array_equal(Rotation(30)(picture, seed=1), Rotation(30)(picture, seed=1))
    assert len({Rotation(30)(picture).tobytes() for _ in range(5)}) > 1
    with pytest.raises(InputError, match=r"Compose\(\[Flip"):
        Flip()(picture[None])
    with pytest.raises(InputError, match="mixes the pictures of a batch"):
        Mixup()(picture)


@pytest.mark.parametrize("model", [HingeClassifier(epochs=2), ImageClassifier("mlp", steps=2)])
def test_an_estimator_takes_one_picture_as_a_batch_of_one(model):
    pixels, codes = coloured_images(30)
    model.fit(pixels, codes)
    np.testing.assert_array_equal(model.predict_proba(pixels[0]), model.predict_proba(pixels[:1]))


def test_a_linear_estimator_that_is_given_files_names_the_call_that_reads_them(tmp_path):
    for paths in (["a.jpg", "b.jpg"], [tmp_path / "a.jpg", tmp_path / "b.jpg"], np.array(["a.jpg", "b.jpg"])):
        with pytest.raises(InputError, match="train_images"):
            HingeClassifier().fit(paths, [0, 1])
