import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold

from tests.samples import coloured_images, write_tiny_dinov2
from thetakit import InputError, train_images
from thetakit.neural import ImageClassifier, ImageRegressor
from thetakit.vision.head import HeadProblem, HeadSearch

PIXELS, CLASSES = coloured_images(60, side=12)
# A fifth of these are wrong, so that a penalty has work to do.
NOISY = np.where(np.arange(60) % 5 == 0, (CLASSES + 1) % 3, CLASSES)
FOLDS = list(KFold(4, shuffle=True, random_state=0).split(PIXELS))


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return str(write_tiny_dinov2(tmp_path_factory.mktemp("backbone"), depth=2, grid=26))


@pytest.fixture
def model(backbone):
    return ImageClassifier("pretrained", backbone=backbone, image_size=28)


def standardised(model):
    features = model.pretrained_.features(PIXELS).astype(float)
    return (features - features.mean(axis=0)) / features.std(axis=0) / features.shape[1] ** 0.5


def test_the_head_and_its_folds_are_scikit_learns_logistic_regressions(model):
    weights = 1.0 + np.arange(60) % 4
    model.set_params(alpha=0.01, calibrate=False).fit(PIXELS, NOISY, weights, folds=FOLDS)
    X = standardised(model)

    def reference(rows):
        return LogisticRegression(C=1 / (0.01 * weights[rows].sum()), tol=1e-8).fit(X[rows], NOISY[rows], weights[rows])

    assert model.predict_proba(PIXELS) == pytest.approx(reference(np.arange(60)).predict_proba(X), abs=0.01)
    for train, held in FOLDS:
        assert model.out_of_fold_[held] == pytest.approx(reference(train).predict_proba(X[held]), abs=0.01)


def test_the_regressor_is_scikit_learns_ridge_within_the_range_of_its_targets(backbone):
    y = 1000 + PIXELS[..., 0].mean(axis=(1, 2))
    model = ImageRegressor(backbone, image_size=28, alpha=0.01).fit(PIXELS, y)
    expected = Ridge(0.01 * 60).fit(standardised(model), y).predict(standardised(model))
    assert model.predict(PIXELS) == pytest.approx(expected.clip(y.min(), y.max()), abs=0.2)
    assert np.corrcoef(model.out_of_fold_, y)[0, 1] > 0.8


@pytest.mark.parametrize("y", [CLASSES, NOISY], ids=["separable", "noisy"])
def test_the_chosen_penalty_lies_inside_its_path(model, y):
    path = model.fit(PIXELS, y).penalty_path_
    place = path["alpha"].index(model.alpha_)
    assert 0 < place < len(path["alpha"]) - 1
    assert path["held_out_loss"][place] <= 1.031 * min(path["held_out_loss"])


def test_a_weak_penalty_is_solved_as_closely_as_a_strong_one():
    """Classes that can be told apart have a tiny loss, also far from the optimum. That head predicts much worse."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1500)
    # As a backbone's features, these vary far more along some axes than along others.
    X = (rng.normal(size=(1500, 200)) + 0.6 * rng.normal(size=(3, 200))[y] * (np.arange(200) < 20)) / np.arange(1, 201)
    X = (X @ np.linalg.qr(rng.normal(size=(200, 200)))[0]).astype(np.float32)
    train, alpha = np.arange(300), 1e-7 / 300
    head = HeadSearch(X[train], HeadProblem("classes", y[train], 3, np.ones(300), train, [], alpha=alpha)).fitted()
    scaled = (X - X[train].mean(axis=0)) / X[train].std(axis=0) / 200**0.5
    reference = LogisticRegression(C=1e7, tol=1e-12, solver="newton-cg").fit(scaled[train].astype(float), y[train])
    assert np.mean((X @ head.weights[:, 1:].T + head.weights[:, 0]).argmax(axis=1) == reference.predict(scaled)) > 0.98


def test_a_run_that_holds_part_of_each_vector_learns_the_same(backbone, monkeypatch, no_reports):
    def predictions():
        run = train_images((PIXELS, NOISY), model="pretrained", image_size=28, settings={"backbone": backbone})
        return run.predict(PIXELS)

    whole = predictions()
    monkeypatch.setattr("thetakit.kinds.images.embedding.MOST_PICTURES_FOR_TAPS", 10)
    assert predictions().equals(whole)


def test_every_picture_is_learnt_from_and_none_is_held_out_on_request(model):
    chosen = model.fit(PIXELS, NOISY)
    plain = clone(model).set_params(alpha=chosen.alpha_, validation_fraction=0).fit(PIXELS, NOISY)
    assert chosen.pictures_used_ == plain.pictures_used_ == 60
    assert plain.out_of_fold_ is None and plain.temperature_ == 1 != chosen.temperature_


def test_validation_pictures_choose_but_do_not_train(model):
    fits = [
        clone(model).set_params(alpha=0.01).fit(PIXELS[:45], CLASSES[:45], X_val=PIXELS[45:], y_val=labels)
        for labels in (CLASSES[45:], NOISY[45:])
    ]
    assert fits[0].temperature_ < fits[1].temperature_
    assert fits[0].pictures_used_ == 45
    assert np.array_equal(*(fit.predict(PIXELS) for fit in fits))


@pytest.mark.parametrize("loss", ["cross_entropy", "hinge"])
def test_both_losses_learn_classes_and_several_labels(model, loss):
    model.set_params(loss=loss)
    assert model.fit(PIXELS[:45], CLASSES[:45]).score(PIXELS[45:], CLASSES[45:]) > 0.9
    labels = np.c_[CLASSES == 0, CLASSES != 1]
    assert model.fit(PIXELS[:45], labels[:45]).score(PIXELS[45:], labels[45:]) > 0.8


def test_a_pickle_holds_nothing_of_other_fits(model):
    before = len(pickle.dumps(model.fit(PIXELS, CLASSES)))
    others = coloured_images(90, side=12, seed=1)
    clone(model).fit(*others)
    model.predict(others[0])
    assert len(content := pickle.dumps(model)) == before
    assert np.array_equal(pickle.loads(content).predict_proba(PIXELS), model.predict_proba(PIXELS))


@pytest.mark.parametrize(
    ("sizes", "aspect", "rule"),
    [
        ([(90, 160)], 16 / 9, "crop"),
        ([(160, 120)], 3 / 4, "crop"),
        ([(120, 160), (160, 120)], 1, "crop"),
        ([(90, 160), (160, 90)], 1, "stretch"),
    ],
)
def test_the_frame_follows_the_pictures(backbone, sizes, aspect, rule):
    pictures = [np.full((*sizes[number % len(sizes)], 3), 9 * number, np.uint8) for number in range(6)]
    shape = ImageClassifier("pretrained", backbone=backbone).fit(pictures, np.arange(6) // 3).pretrained_.shape
    assert shape.width / shape.height == pytest.approx(aspect, rel=0.1)
    assert shape.resize == rule


def test_a_class_at_the_edge_of_wide_photos_is_seen(backbone):
    pictures = np.random.default_rng(0).integers(0, 60, (40, 72, 128, 3), dtype=np.uint8)
    pictures[1::2, :, :20] = 255
    y = np.arange(40) % 2
    assert ImageClassifier("pretrained", backbone=backbone).fit(pictures[:24], y[:24]).score(pictures[24:], y[24:]) == 1


def test_spare_time_goes_to_views_that_pay_and_the_fit_can_be_repeated(backbone):
    plain = ImageClassifier("pretrained", backbone=backbone, fine_tune=False, random_state=1)
    timed = clone(plain).set_params(time_budget=1000).fit(PIXELS, NOISY)
    assert len(timed.pretrained_.views) > 1
    assert min(timed.penalty_path_["held_out_loss"]) < min(plain.fit(PIXELS, NOISY).penalty_path_["held_out_loss"])
    again = clone(plain).set_params(**timed.repeat_).fit(PIXELS, NOISY)
    assert np.array_equal(again.predict_proba(PIXELS), timed.predict_proba(PIXELS))


def test_mirroring_is_left_out_where_left_and_right_are_the_classes(model):
    pictures, y = coloured_images(40, side=28)[0] // 4, np.arange(40) % 2
    pictures[y == 0, :, :6], pictures[y == 1, :, -6:] = 255, 255
    model.set_params(time_budget=1000, fine_tune=False).fit(pictures, y)
    assert not any(view.mirrored for view in model.pretrained_.views)


def test_a_short_budget_takes_some_of_each_class(model):
    pictures, y = coloured_images(300, side=12)
    model.set_params(time_budget=1e-3).fit(pictures, y)
    used = np.isfinite(model.out_of_fold_[:, 0])
    assert np.bincount(y[used]).tolist() == [10, 10, 10]
    assert model.repeat_["max_pictures"] == 30
    assert model.score(PIXELS, CLASSES) > 0.8


def test_fine_tuning_is_judged_on_pictures_that_it_did_not_see(model):
    frozen = clone(model).fit(PIXELS, NOISY, folds=FOLDS)
    model.set_params(fine_tune=1, steps=10, learning_rate=3e-3).fit(PIXELS, NOISY, folds=FOLDS)
    outcome, held = model.fine_tuning_, FOLDS[-1][1]
    assert outcome["before"]["accuracy"] == np.mean(frozen.out_of_fold_[held].argmax(axis=1) == NOISY[held])
    assert outcome["after"]["loss"] != outcome["before"]["loss"]
    assert np.array_equal(model.predict_proba(PIXELS), frozen.predict_proba(PIXELS)) != outcome["kept"]


def test_augmented_copies_are_never_held_out(model):
    labels = np.random.default_rng(0).integers(2, size=60)
    model.set_params(augment="noise", alpha=1e-5).fit(PIXELS, labels)
    assert model.score(PIXELS, labels) > 0.75 > np.mean(model.out_of_fold_.argmax(axis=1) == labels)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 5}, "only with fine_tune=true"),
        ({"fine_tune": True, "validation_fraction": 0}, "no validation data"),
        ({"augment": "mixup"}, "cannot learn from Mixup"),
        ({"views": "30x30"}, "multiples of 4"),
        ({"resize": "zoom"}, "no resize rule"),
        ({"size": "small"}, "does not apply to pretrained"),
    ],
)
def test_bad_settings(model, settings, message):
    with pytest.raises(InputError, match=message):
        model.set_params(**settings).fit(PIXELS, CLASSES)
