"""Training off the CPU. torch's meta device holds no values, so a step that read one back would fail on it."""

import numpy as np
import pytest
import torch

from tests.cases import CASES, Case
from tests.samples import coloured_images
from thetakit import InputError
from thetakit.neural import ImageClassifier, MLPClassifier, MLPRegressor, SequenceClassifier, _device
from thetakit.neural._recipes import from_pixels
from thetakit.neural._training.log import Log

NETWORKS = [case for case in CASES if case.model in ("fastnet", "pretrained", "mlp", "vgg16", "gru", "lstm")]
PIXELS, CLASSES = coloured_images(24, side=32)
ROWS = PIXELS[:, :4, 0].astype(float)


class StepsTaken(Exception):
    pass


@pytest.mark.parametrize(
    ("estimator", "X"),
    [
        (ImageClassifier(size="gpu", steps=4, class_weight="balanced"), PIXELS),
        (ImageClassifier("lenet5", steps=4, optimiser="sgd", augment="light, mixup"), PIXELS),
        (MLPClassifier(steps=4), ROWS[:, 0]),
        (MLPRegressor(steps=4), ROWS[:, 0]),
        (SequenceClassifier(max_steps=4), ROWS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_step_keeps_to_its_device_and_reads_nothing_back(estimator, X, monkeypatch):
    step = Log.step

    def stop_at_the_third(log, loss):
        assert loss.is_meta
        step(log, loss)
        if len(log._unread) == 3:
            raise StepsTaken

    monkeypatch.setattr(Log, "step", stop_at_the_third)
    monkeypatch.setattr(_device, "_first_that_works", lambda kind: torch.device("meta"))
    # The first loss is read once, and the weights cannot come back from nowhere.
    monkeypatch.setattr(from_pixels, "_first_loss", lambda *given: {})
    move = torch.nn.Module.to
    monkeypatch.setattr(
        torch.nn.Module, "to", lambda net, *to, **named: net if to == ("cpu",) else move(net, *to, **named)
    )
    with pytest.raises(StepsTaken):
        estimator.fit(X, CLASSES)


def test_shifts_are_the_same_on_a_device():
    for epoch in range(1, 6):
        shifted = [
            from_pixels._shifted(3, 0, pixels, CLASSES, [5], epoch)[0] for pixels in (PIXELS, torch.tensor(PIXELS))
        ]
        assert np.array_equal(*shifted)


def test_a_device_that_cannot_be_used_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for model, message in (("hinge", "CPU only"), ("fastnet", "finds no cuda")):
        case = Case("images", model, "classification")
        with pytest.raises(InputError, match=message):
            case.train(case.write(case.samples(), tmp_path), tmp_path / "run", device="cuda")


@pytest.mark.parametrize("case", NETWORKS, ids=str)
@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_run_trained_on_a_gpu_predicts_on_the_cpu(device, case, tmp_path):
    if not (torch.cuda if device == "cuda" else torch.backends.mps).is_available():
        pytest.skip(f"no {device} device")
    data = case.write(case.samples(), tmp_path)
    run, usual = (case.train(data, tmp_path / name, device=name) for name in (device, "cpu"))
    assert all(parameter.is_cpu for parameter in run.estimator.network_.parameters())
    ours, theirs = (each.predict(data).select_dtypes("float").to_numpy() for each in (run, usual))
    assert np.abs(ours - theirs).mean() < 0.2 * np.abs(theirs).mean()
