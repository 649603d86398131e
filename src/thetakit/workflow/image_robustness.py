"""The robustness of an image model, in full or on as many pictures as its speed allows."""

from dataclasses import replace
from typing import Any

import numpy as np

from thetakit.data.dataset import Dataset
from thetakit.evaluation import robustness
from thetakit.evaluation.calibration import Decision
from thetakit.evaluation.fitting import predict
from thetakit.runs.folder import SavedRun
from thetakit.workflow.held_out import label_text

# Roughly how many pixels each model predicts in a second on two cores. Constants, so that one command always gives
# one result. A model that is not listed gets the smallest sample.
_PIXELS_A_SECOND = {"hinge": 2e7, "mlp": 1e7, "lenet5": 1e7, "alexnet": 1e6, "vgg16": 1e6, "fastnet": 4e6}
# However slow the model, a large job can afford this many predictions for each picture that it read.
_SHARE_OF_JOB = 0.1


def add_robustness(run: SavedRun, estimator: Any, test: Dataset, *, in_full: bool = False) -> None:
    """`test` holds the pictures whose predictions are in the run's evidence."""
    if not len(test):
        return
    record, held_out = run.record, run.evidence["test"]
    seed, decision = record["options"]["seed"], Decision(**record["decision"])
    rows, strengths = np.arange(len(test)), robustness.STRENGTHS
    if not in_full:
        in_a_second = _PIXELS_A_SECOND.get(record["model"], 0) / test.inputs[0, ..., 0].size
        passes = max(in_a_second, _SHARE_OF_JOB * sum(record["rows"].values()))
        rows, strengths = robustness.sample(test.y, passes, seed)
    chosen = test if in_full else test.take(rows)

    def answer(pixels: np.ndarray) -> np.ndarray:
        batch = replace(chosen, inputs=pixels, ids=np.full(len(pixels), "a changed picture"))
        return predict(estimator, batch, record["task"], decision).predicted

    result, examples = robustness.measure(answer, chosen.inputs, chosen.y, held_out["predicted"][rows], strengths, seed)
    linear = "augment" not in record["settings"]
    result["advice"] = robustness.advice(result, linear=linear, augments=not linear and record["model"] != "pretrained")
    if len(rows) < len(test):
        result["advice"].append("This was a sample. To try every picture: thetakit evaluate RUN DATA --robustness")
    record["robustness"] = result
    run.evidence["robustness"] = [
        {
            "pixels": example["pixels"],
            "truth": label_text(chosen.y[[example["row"]]], held_out["classes"])[0],
            "predicted": label_text(example["predicted"], held_out["classes"]),
        }
        for example in examples
    ]
