import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from tests.samples import coloured_images
from thetakit import InputError
from thetakit.linear import hinge_loss
from thetakit.neural import ImageClassifier
from thetakit.neural._training.losses import ClassLoss
from thetakit.neural._training.optimisers import Nesterov, orthogonalised
from thetakit.neural._training.schedule import shuffled_batches


def test_fastnet_learns_digits_with_honest_confidences():
    digits = load_digits()
    X, y = digits.images / 16, digits.target
    model = ImageClassifier(steps=80, size="small").fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.96
    assert model.predict_proba(X[1::2]).max(axis=1).mean() > 0.9
    assert model.history_["train_loss"][0] == pytest.approx(np.log(10), abs=1e-4)


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 9, 1), (7, 5, 2), (28, 28, 1), (20, 45, 6), (100, 100, 3)])
def test_any_size_and_channel_count(shape):
    y = np.arange(12) % 2
    X = np.random.default_rng(0).integers(0, 60, (12, *shape), dtype=np.uint8)
    X[y == 1] += 150
    assert ImageClassifier(steps=12, size="small").fit(X, y).score(X, y) == 1


def test_a_timed_run_can_be_repeated_exactly():
    X, y = coloured_images(65)
    timed = ImageClassifier(time_budget=1, batch_size=64).fit(X, y)
    again = ImageClassifier(batch_size=64, **timed.repeat_)
    if timed.history_["epoch"][-1] * 2 != timed.steps_:
        pytest.skip("the machine slowed down, and the budget cut the run short")
    assert np.array_equal(again.fit(X, y).predict_proba(X), timed.predict_proba(X))


def test_the_best_epoch_is_the_one_kept():
    X, y = coloured_images(90)
    best_epochs = []
    # Labels that have nothing to do with the pictures put the best check anywhere, however the recipe is tuned.
    for seed in range(6):
        labels = np.random.default_rng(seed).integers(0, 3, 30)
        model = ImageClassifier(epochs=8, size="small", random_state=seed)
        history = model.fit(X[:60], y[:60], X_val=X[60:], y_val=labels).history_
        checks = zip(history["validation_accuracy"], history["validation_loss"], history["epoch"], strict=True)
        accuracy, loss, epoch = max(
            (check for check in checks if np.isfinite(check[1])), key=lambda check: (check[0], -check[1])
        )
        assert model.best_epoch_ == epoch
        assert model.score(X[60:], labels) == accuracy
        scores = torch.from_numpy(model.decision_function(X[60:]))
        kept = torch.nn.functional.cross_entropy(scores, torch.from_numpy(labels), label_smoothing=0.2)
        assert kept.item() == pytest.approx(loss, rel=1e-5)
        best_epochs.append(epoch)
    assert min(best_epochs) < 8


def test_several_labels_an_image():
    rng = np.random.default_rng(0)
    labels = rng.random((160, 3)) < 0.5
    X = (rng.integers(0, 100, (160, 8, 8, 3)) + 120 * labels[:, None, None]).astype(np.uint8)
    model = ImageClassifier(steps=60, size="small").fit(X[:120], labels[:120])
    assert np.mean(model.predict(X[120:]) == labels[120:]) > 0.97


def test_fitting_leaves_the_callers_random_state_alone():
    X, y = coloured_images(12)
    before = torch.get_rng_state()
    ImageClassifier(steps=2).fit(X, y)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "resnet18"}, "backbone does not apply to fastnet"),
        ({"model": "fastnett"}, "Did you mean 'fastnet'"),
        ({"steps": 3, "epochs": 2}, "only one"),
        ({"steps": 0}, "steps must be"),
        ({"steps": 40, "learning_rate": 1e37}, "diverged"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        ImageClassifier(**settings).fit(*coloured_images(12))


def test_images_of_another_size_are_refused():
    X, y = coloured_images(12)
    with pytest.raises(InputError, match="16×16×3, and these are 8×16×3"):
        ImageClassifier(steps=1).fit(X, y).predict(X[:, :8])


@given(st.integers(2, 300), st.integers(2, 70), st.integers(0, 5))
def test_batches_hold_every_sample_once_and_none_alone(samples, batch_size, epoch):
    batches = shuffled_batches(samples, batch_size, 0, epoch)
    assert sorted(np.concatenate(batches)) == list(range(samples))
    assert all(2 <= len(batch) <= max(batch_size, 3) for batch in batches)


def test_nesterov_agrees_with_torch():
    ours, theirs = (torch.linspace(-1, 2, 5, requires_grad=True) for _ in range(2))
    optimisers = Nesterov([ours], 0.05, 0.8), torch.optim.SGD([theirs], 0.05, 0.8, nesterov=True)
    for _ in range(6):
        for weights, optimiser in zip((ours, theirs), optimisers, strict=True):
            weights.grad = weights.detach() ** 3
            optimiser.step()
    assert torch.allclose(ours, theirs)


def test_newton_schulz_approaches_the_polar_factor():
    matrix = torch.randn(24, 6, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalised(matrix) @ right.T
    assert torch.allclose(core, core.diag().diag(), atol=1e-4)
    assert ((core.diag() - 1).abs() < 0.35).all()


def test_the_networks_hinge_is_the_linear_models():
    scores, y = np.random.default_rng(0).normal(size=(9, 4)), np.arange(9) % 4
    loss = ClassLoss("hinge")(torch.from_numpy(scores), torch.from_numpy(y))
    assert loss.item() == pytest.approx(hinge_loss(scores, y).mean(), rel=1e-6)
