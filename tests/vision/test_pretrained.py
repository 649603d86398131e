"""The pretrained model through its estimators and whole jobs, on a tiny backbone with random weights."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold

import thetakit
from tests.samples import coloured_images, write_class_folders, write_tiny_dinov2, write_tiny_siglip
from thetakit import InputError, train_images
from thetakit.neural import ImageClassifier, ImageRegressor
from thetakit.vision.embedding import Embedding

pytestmark = pytest.mark.usefixtures("no_reports")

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


def test_the_regressor_keeps_to_the_range_of_its_targets_and_predicts_out_of_fold(backbone):
    y = 1000 + PIXELS[..., 0].mean(axis=(1, 2))
    model = ImageRegressor(backbone, image_size=28).fit(PIXELS[:45], y[:45])
    said = model.predict(np.r_[PIXELS[45:], np.full((1, 12, 12, 3), 255, np.uint8)])
    assert y[:45].min() <= said.min() and said.max() <= y[:45].max()
    assert np.abs(said[:-1] - y[45:]).mean() < y.std() / 3 > np.abs(model.out_of_fold_ - y[:45]).mean()


def test_a_large_set_holds_few_features_and_the_tokens_of_a_sample(model, monkeypatch):
    held, embed = [], Embedding.embed

    def watched(*given, **named):
        features = embed(*given, **named)
        held.append((len(features.pooled), features.pooled.shape[1], features.tokens is not None))
        return features

    monkeypatch.setattr(Embedding, "embed", watched)
    for module in ("fitting", "pooled_head"):
        monkeypatch.setattr(f"thetakit.vision.{module}.MOST_ROWS_FOR_KERNEL", 50)
        monkeypatch.setattr(f"thetakit.vision.{module}.ROWS_FOR_WEIGHTS", 30)
    monkeypatch.setattr("thetakit.vision.fitting._MOST_FEATURES", 24)
    monkeypatch.setattr("thetakit.vision.fitting._MOST_TOKEN_BYTES", 40 * 49 * 8 * 4)
    model.fit(*coloured_images(90, side=12, seed=1))
    assert held == [(40, 0, True), (30, 80, False), (90, 24, False)]
    assert np.isfinite(model.out_of_fold_).all()
    assert model.score(PIXELS, CLASSES) > 0.9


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
    sure, doubtful = (fit.predict_proba(PIXELS).max(axis=1).mean() for fit in fits)
    assert sure > doubtful
    assert fits[0].pictures_used_ == 45
    assert np.array_equal(*(fit.predict(PIXELS) for fit in fits))


@pytest.mark.parametrize("loss", [None, "cross_entropy", "hinge"])
def test_every_loss_learns_classes_and_several_labels(model, loss):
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
    ("sizes", "aspect"),
    [([(90, 160)], 16 / 9), ([(160, 120)], 3 / 4), ([(90, 160), (160, 90)], 1), ([(250, 100)], 0.4)],
)
def test_the_frame_follows_the_pictures_and_crops_nothing(backbone, sizes, aspect):
    pictures = [np.full((*sizes[number % len(sizes)], 3), 9 * number, np.uint8) for number in range(6)]
    shape = ImageClassifier("pretrained", backbone=backbone).fit(pictures, np.arange(6) // 3).pretrained_.shape
    assert shape.width / shape.height == pytest.approx(aspect, rel=0.1)
    assert shape.resize == "stretch"


def test_a_class_at_the_edge_of_wide_photos_is_seen_in_a_square_too(model):
    pictures = np.random.default_rng(0).integers(0, 60, (40, 72, 128, 3), dtype=np.uint8)
    pictures[1::2, :, :20] = 255
    y = np.arange(40) % 2
    assert model.fit(pictures[:24], y[:24]).score(pictures[24:], y[24:]) == 1


def test_a_short_budget_takes_some_of_each_class(model):
    pictures, y = coloured_images(300, side=12, seed=5)
    model.set_params(time_budget=1e-3).fit(pictures, y)
    used = np.isfinite(model.out_of_fold_[:, 0])
    assert np.bincount(y[used]).tolist() == [10, 10, 10]
    assert model.repeat_["max_pictures"] == 30
    assert model.score(PIXELS, CLASSES) > 0.8
    again = clone(model).set_params(time_budget=None, **model.repeat_).fit(pictures, y)
    assert np.array_equal(again.predict_proba(PIXELS), model.predict_proba(PIXELS))


def test_fine_tuning_is_judged_on_pictures_that_neither_trained_it_nor_picked_its_epoch(
    backbone, monkeypatch, tmp_path
):
    seen, scored, fit, predict = [], [], ImageClassifier.fit, ImageClassifier.predict_proba

    def watched_fit(model, X, y, **given):
        seen.append((model.fine_tune, {picture.key for picture in X}))
        return fit(model, X, y, **given)

    def watched_predict(model, X):
        scored.append({picture.key for picture in X})
        return predict(model, X)

    monkeypatch.setattr(ImageClassifier, "fit", watched_fit)
    monkeypatch.setattr(ImageClassifier, "predict_proba", watched_predict)
    settings = {"backbone": backbone, "fine_tune": 1, "steps": 4}
    run = train_images((PIXELS, NOISY), image_size=28, settings=settings, test_fraction=0, out=tmp_path / "run")
    (frozen, everything), (share, tuned_on) = seen[:2]
    assert (frozen, share) == (None, 1) and scored[0] == everything - tuned_on != set()
    assert "fine-tuned" in (run.path / "run.json").read_text()


def test_fine_tuning_changes_the_backbone(model):
    frozen = clone(model).fit(PIXELS, CLASSES, folds=FOLDS)
    model.set_params(fine_tune=1, steps=10, learning_rate=3e-3).fit(PIXELS, CLASSES, folds=FOLDS)
    assert not np.allclose(model.pretrained_.vectors(PIXELS), frozen.pretrained_.vectors(PIXELS))
    assert np.flatnonzero(np.isfinite(model.out_of_fold_[:, 0])).tolist() == FOLDS[-1][1].tolist()
    assert model.score(*coloured_images(30, side=12, seed=1)) > 0.9


def test_evidence_lies_on_the_mark_and_is_faint_where_there_is_none(model):
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    pictures, places = rng.integers(90, 110, (60, 28, 28, 3), dtype=np.uint8), rng.integers(7, size=(60, 2))
    for picture, (row, column) in zip(pictures[1::2], 4 * places[1::2], strict=True):
        picture[row : row + 4, column : column + 4] = 255, 0, 0
    maps = model.fit(pictures[:40], y[:40]).pretrained_.evidence_maps(pictures[40:])
    for_marked = (maps[:, 1] - maps[:, 0]).reshape(20, -1)
    assert (for_marked[1::2].argmax(axis=1) == places[41::2] @ [7, 1]).all()
    assert for_marked[1::2].max(axis=1).min() > 3 * for_marked[::2].max()


def test_more_pixels_are_kept_where_they_show_what_fewer_hide(backbone, cli):
    # Halving the size, as the standard one does here, turns a fine chequer into plain grey.
    y, chequer = np.arange(40) % 2, (-1) ** np.indices((112, 112)).sum(axis=0)
    pictures = (np.random.default_rng(0).integers(120, 136, (40, 112, 112)) + 110 * y[:, None, None] * chequer).astype(
        np.uint8
    )
    np.savez("fine.npz", images=pictures, labels=y)
    done = cli("train", "images", "fine.npz", "--set", f"backbone={backbone}", "--group", "none", "--json")
    assert "Trying 80×80 pixels" in done.stderr
    assert done.json["preprocessing"]["shape"]["width"] >= 80
    assert done.json["metrics"]["accuracy"]["value"] == 1


def test_an_easy_set_is_embedded_at_one_size(backbone, cli):
    np.savez("easy.npz", images=coloured_images(45, side=96)[0], labels=coloured_images(45)[1])
    done = cli("train", "images", "easy.npz", "--set", f"backbone={backbone}", "--json")
    assert "Trying" not in done.stderr and done.json["preprocessing"]["shape"]["width"] == 56


def test_no_setting_size_or_clock_changes_the_vectors_that_find_related_pictures(
    backbone, siglip, tmp_path, monkeypatch
):
    from thetakit.kinds.images import training

    class Grouped(Exception):
        pass

    def stop(source, copies, vectors, thumbnails):
        raise Grouped(copies, vectors, thumbnails)

    def grouped_by(settings=None, **options):
        with pytest.raises(Grouped) as stopped:
            train_images(
                (PIXELS, CLASSES), settings={"backbone": backbone, **(settings or {})}, out=tmp_path / "run", **options
            )
        return stopped.value.args

    monkeypatch.setattr(training, "find_related", stop)
    usual = grouped_by()
    assert usual[1].shape == (60, 16)
    for options in (
        {"settings": {"max_pictures": 10}},
        {"settings": {"views": "32x32"}},
        {"search": {"image_size": [28, 40]}},
        {"time_budget": 1e-3},
        {"image_size": "64x32", "resize": "crop"},
        {"quality": "best"},
    ):
        assert all(map(np.array_equal, grouped_by(**options), usual)), options


@pytest.fixture
def siglip(tmp_path, monkeypatch):
    monkeypatch.setattr("thetakit.vision.hub.SECOND_BACKBONE", str(write_tiny_siglip(tmp_path / "siglip")))


def test_the_best_quality_saves_both_image_networks_and_exports_them(backbone, siglip, cli, tmp_path):
    photos = write_class_folders(tmp_path / "photos", 30)
    flags = ("--quality", "best", "--image-size", "40x24", "--set", f"backbone={backbone}", "--out", "run")
    assert cli("train", "images", photos, *flags, "--json").json["preprocessing"]["shape"]["height"] == 24
    content = (tmp_path / "run/model.safetensors").read_bytes()
    assert b"pooling.queries" in content and b"text_model" not in content
    (tmp_path / "siglip/model.safetensors").unlink()
    run = thetakit.load("run")
    table = run.predict(photos)
    assert (table["prediction"] == table["id"].str.split("/").str[0]).all()
    assert run.export("model.onnx")["largest_difference"] < 1e-3


def test_grades_are_scored_as_ordered(backbone, cli, tmp_path):
    photos = write_class_folders(tmp_path / "photos", 30)
    train = ("train", "images", photos, "--set", f"backbone={backbone}", "--image-size", 28)
    assert cli(*train, "--ordered").refused("--class-order")
    metrics = cli(*train, "--class-order", "red,green,blue", "--json").json["metrics"]
    assert metrics["kappa"]["value"] == metrics["within_one"]["value"] == 1
    for colour, grade in {"red": "0_healthy", "green": "1_low", "blue": "2_high"}.items():
        (photos / colour).rename(photos / grade)
    assert "kappa" in cli(*train, "--out", "named", "--json").json["metrics"]
    assert thetakit.load("named").estimator.class_order == ["0_healthy", "1_low", "2_high"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--image-size", "large"], "such as 224 or 320x128"),
        (["--image-size", "2000x100"], "1,024"),
        (["--quality", "good"], "standard"),
        (["--quality", "best", "--model", "hinge"], "hinge has none"),
        (["--no-ordered", "--class-order", "a,b"], "contradict"),
    ],
)
def test_bad_flags(cli, tmp_path, flags, message):
    assert cli("train", "images", write_class_folders(tmp_path / "photos", 6), *flags).refused(message)


def test_augmented_copies_are_never_held_out(model):
    labels = np.random.default_rng(0).integers(2, size=60)
    plain = clone(model.set_params(alpha=1e-5)).fit(PIXELS, labels, folds=FOLDS)
    model.set_params(augment="noise").fit(PIXELS, labels, folds=FOLDS)
    assert not np.allclose(model.out_of_fold_, plain.out_of_fold_)
    assert np.mean(model.out_of_fold_.argmax(axis=1) == labels) < 0.7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 5}, "only with fine_tune=true"),
        ({"fine_tune": True, "validation_fraction": 0}, "no validation data"),
        ({"augment": "mixup"}, "cannot learn from Mixup"),
        ({"views": "30x30"}, "multiples of 4"),
        ({"class_order": [0, 1]}, "class_order lacks"),
        ({"resize": "zoom"}, "no resize rule"),
        ({"size": "small"}, "does not apply to pretrained"),
    ],
)
def test_bad_settings(model, settings, message):
    with pytest.raises(InputError, match=message):
        model.set_params(**settings).fit(PIXELS, CLASSES)
