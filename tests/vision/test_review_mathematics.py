"""Wrong labels, unfamiliar pictures, picture quality and shortcuts, on arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.kernel_ridge import KernelRidge
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.preprocessing import normalize

from thetakit.data.split import Splitter
from thetakit.vision import label_errors, neighbours
from thetakit.vision.label_errors import class_errors, multilabel_errors, number_errors
from thetakit.vision.learning_curve import learning_curve
from thetakit.vision.neighbours import nearest
from thetakit.vision.out_of_distribution import OutOfDistribution, outliers
from thetakit.vision.quality import measure_quality
from thetakit.vision.saliency import occlusion_map
from thetakit.vision.shortcuts import find_shortcuts


def clusters(count, classes=4, spread=1.0, seed=0, world=0):
    centres = np.random.default_rng([world, 99]).normal(size=(classes, 24))
    codes = np.arange(count) % classes
    return centres[codes] + spread * np.random.default_rng(seed).normal(size=(count, 24)), codes


def with_flips(codes, count):
    rng = np.random.default_rng(1)
    rows, flipped, classes = rng.choice(len(codes), count, replace=False), codes.copy(), codes.max() + 1
    flipped[rows] = (codes[rows] + rng.integers(1, classes, count)) % classes
    return flipped, rows


def first(score, count):
    return set(np.argsort(-score)[:count])


@given(st.lists(st.integers(0, 5), min_size=8, max_size=20).filter(lambda groups: len(set(groups)) > 1))
def test_the_closed_form_is_a_fit_without_each_group(groups):
    groups, rng = np.array(groups), np.random.default_rng(len(groups))
    points, targets = neighbours.unit_rows(rng.normal(size=(len(groups), 5))), rng.normal(size=(len(groups), 2))
    matrix, penalties = neighbours.rbf_kernel(points, points, 2), rng.uniform(0.1, 2, len(groups))
    fit, mean = label_errors.fit_ridge(matrix, targets.astype(np.float32), penalties, groups), targets.mean(axis=0)
    for group in set(groups):
        kept = groups != group
        peer = KernelRidge(1, kernel="precomputed").fit(
            matrix[kept][:, kept], targets[kept] - mean, 1 / penalties[kept]
        )
        assert fit.left_out[~kept] == pytest.approx(peer.predict(matrix[~kept][:, kept]) + mean, abs=1e-3)


@pytest.mark.parametrize("region", [3000, 120])
def test_flipped_labels_come_first_with_their_true_class(region, monkeypatch):
    monkeypatch.setattr(label_errors, "_MOST_IN_A_REGION", region)
    monkeypatch.setattr(label_errors, "_SHARED_BY_REGIONS", region // 4)
    vectors, truth = clusters(500)
    codes, rows = with_flips(truth, 50)
    verdicts = class_errors(vectors, codes, train_rows=np.arange(400))
    assert len(first(verdicts.score, 50) & set(rows)) >= 46
    assert (verdicts.suggested[rows] == truth[rows]).mean() > 0.9
    assert (verdicts.suggested != codes).all()
    assert 42 <= (verdicts.score > 0.5).sum() <= 58
    assert (class_errors(vectors, truth).score > 0.5).sum() <= 2


def test_copies_do_not_vouch_for_each_other():
    vectors, codes = clusters(200)
    vectors, codes = np.vstack([vectors[[0] * 4], vectors[1:]]), np.r_[[1] * 4, codes[1:]]
    groups = np.r_[[0] * 4, 1:200]
    verdicts = class_errors(vectors, codes, groups=groups)
    assert first(verdicts.score, 4) == {0, 1, 2, 3} and verdicts.score[:4].min() > 0.5


def test_the_labels_of_held_out_pictures_teach_nothing():
    vectors, codes = clusters(200, spread=2.5)
    changed = np.r_[codes[:150], np.roll(codes[150:], 1)]
    before, after = (class_errors(vectors, labels, np.arange(150)) for labels in (codes, changed))
    assert np.array_equal(before.suggested[:150], after.suggested[:150])
    assert np.array_equal(before.score[:150], after.score[:150])


def test_a_model_that_sees_more_than_the_vectors_clears_hard_pictures():
    vectors, codes = clusters(200, classes=2)
    # These look like the other class, as a part with a thin crack looks like a good one.
    vectors[:10] = vectors[11:21]
    predicted = np.eye(2)[codes]
    predicted[5] = np.nan
    assert (class_errors(vectors, codes).score[:10] > 0.5).all()
    score = class_errors(vectors, codes, predicted=predicted).score
    assert np.flatnonzero(score > 0.5).tolist() == [5]


def test_wrong_marks_and_wrong_numbers_come_first():
    vectors, codes = clusters(200, spread=0.6)
    truth = np.column_stack([codes % 2 == 1, codes >= 2])
    marks = truth.copy()
    marks[[3, 50], [0, 1]] ^= True
    verdicts = multilabel_errors(vectors, marks)
    assert first(verdicts.score, 2) == {3, 50} and np.array_equal(verdicts.suggested[[3, 50]], truth[[3, 50]])
    numbers = 10.0 * codes + 1000
    numbers[[4, 7]] = 1030, 1000
    verdicts = number_errors(vectors, numbers)
    assert first(verdicts.score, 2) == {4, 7} and verdicts.suggested[[4, 7]] == pytest.approx([1000, 1030], abs=5)


@pytest.mark.parametrize("count", [2, 3, 10])
def test_identical_vectors_give_finite_answers(count):
    vectors, codes = np.ones((count, 6), np.float16), np.arange(count) % 2
    for verdicts in (class_errors(vectors, codes), number_errors(vectors, np.ones(count))):
        assert ((verdicts.score >= 0) & (verdicts.score <= 1)).all()
    assert not OutOfDistribution.fit([vectors]).unfamiliar([vectors]).any()
    assert not len(outliers(vectors, np.arange(count)))


def test_neighbours_match_scikit_learn_across_chunks(monkeypatch):
    monkeypatch.setattr(neighbours, "_ROWS_A_CHUNK", 16)
    references, queries = clusters(65)[0], clusters(40, seed=1)[0]
    balanced = [normalize(vectors.reshape(-1, 12)).reshape(-1, 24) for vectors in (references, queries)]
    distances, rows = NearestNeighbors(n_neighbors=3, metric="cosine").fit(balanced[0]).kneighbors(balanced[1])
    found, cosines = nearest(queries, references, 3)
    assert np.array_equal(found, rows) and 1 - cosines == pytest.approx(distances, abs=1e-5)


def test_two_in_a_hundred_are_unfamiliar_despite_copies_and_strays():
    vectors, strays = clusters(600, spread=0.3)[0], 3 * np.random.default_rng(5).normal(size=(30, 24))
    training = np.repeat(np.vstack([vectors, strays]), 2, axis=0).astype(np.float16)
    detector = OutOfDistribution.fit([training], np.arange(len(training)) // 2)
    assert 0.005 < detector.unfamiliar([clusters(3000, spread=0.3, seed=1)[0]]).mean() < 0.04
    assert detector.unfamiliar([clusters(200, spread=0.3, world=1)[0]]).all()
    mixed = np.vstack([strays[:3], vectors])
    assert set(outliers(mixed, np.arange(len(mixed)))[:3]) == {0, 1, 2}


@pytest.mark.parametrize("strays", [0, 1, 3])
def test_strays_in_a_small_set_do_not_blind_it(strays):
    own, other = [], []
    for seed in range(20):
        odd = 5 * np.random.default_rng(seed).normal(size=(strays, 24))
        detector = OutOfDistribution.fit([np.vstack([clusters(60, spread=0.5, seed=seed)[0], odd])])
        own.append(detector.unfamiliar([clusters(100, spread=0.5, seed=99)[0]]).mean())
        other.append(detector.unfamiliar([clusters(100, spread=0.5, world=1)[0]]).mean())
    assert np.mean(own) <= 0.05 and min(other) >= 0.95


def test_the_distance_is_that_of_scikit_learns_neighbours():
    known, new = clusters(50)[0], clusters(20, seed=1)[0]
    detector = OutOfDistribution.fit([known])
    distances = NearestNeighbors(n_neighbors=8).fit(known).kneighbors(new)[0]
    assert detector.distances([new]) == pytest.approx(detector.scales[0] ** 2 * (distances**2).mean(axis=1), rel=1e-3)
    assert OutOfDistribution.fit([known], np.zeros(50)) is None


@pytest.mark.parametrize(("spread", "falling"), [(1.3, True), (0.1, False)])
def test_the_curve_says_whether_more_labels_help(spread, falling):
    vectors, codes = clusters(400, classes=10, spread=spread)

    def losses(train, held):
        assert len(set(codes[train])) == 10 and not set(train) & set(held)
        return 1.0 * (KNeighborsClassifier(1).fit(vectors[train], codes[train]).predict(vectors[held]) != codes[held])

    rows, splitter = np.arange(400), Splitter.of_rows(400, 0, codes)
    curve = learning_curve(losses, splitter, rows)
    assert curve.labels == [20, 40, 80, 160, 320] and curve.still_falling == falling
    assert curve.errors[-1] == pytest.approx(np.mean([losses(*fold) for fold in splitter.tuning_folds(rows, 5)]))
    assert learning_curve(losses, splitter, rows[:40]) is None


def test_occlusion_finds_the_part_that_a_score_reads():
    pixels = np.zeros((32, 48, 3), np.uint8)
    pixels[8:12, 36:42] = 255
    grid = occlusion_map(lambda batch: batch[:, 8:12, 36:42].mean(axis=(1, 2, 3)), pixels)
    assert np.unravel_index(grid.argmax(), grid.shape) == (2, 6)
    assert occlusion_map(lambda batch: batch.mean(axis=(1, 2, 3)), pixels[:1, :3]).shape == (1, 3)


def test_blank_and_blurred_pictures_are_told_from_plain_and_sharp_ones():
    rng = np.random.default_rng(0)
    pictures = np.kron(rng.integers(0, 256, (20, 12, 12, 3)), np.ones((1, 8, 8, 1)))
    pictures[0] = rng.integers(0, 9, pictures[0].shape)
    pictures[1] = (200, 30, 30)
    pictures[2] = ndimage.gaussian_filter(pictures[2], (3, 3, 0))
    pictures[3] = 255
    pictures[3, 40:46, 40:46] = 0
    quality = measure_quality(pictures.astype(np.uint8))
    assert np.flatnonzero(quality.blank).tolist() == [0, 1] and np.flatnonzero(quality.blurred).tolist() == [2]
    all_soft = ndimage.gaussian_filter(pictures[4:], (0, 2, 2, 0)).astype(np.uint8)
    assert not measure_quality(all_soft).blurred.any()


def file_facts(seed, count=90):
    rng = np.random.default_rng(seed)
    labels = np.array(["a", "b", "c"])[np.arange(count) % 3]
    return labels, rng.uniform(60, 200, count), rng.integers(200, 900, (count, 2)), rng.choice(["JPEG", "PNG"], count)


def test_each_kind_of_shortcut_is_named():
    labels, brightness, sizes, formats = file_facts(0)
    brightness[labels == "a"] = 20
    sizes[labels == "b"] = 2000, 400
    formats[labels == "c"] = "WEBP"
    found = {(one.label, one.property): one.rule for one in find_shortcuts(labels, brightness, sizes, formats)}
    assert found == {
        ("a", "brightness"): "have a mean brightness of 8%",
        ("b", "size"): "measure 2000×400 pixels",
        ("b", "shape"): "are 5.00 times as wide as they are high",
        ("c", "format"): "are WEBP files",
    }


@given(st.integers(0, 1000), st.integers(3, 90))
def test_chance_is_no_shortcut(seed, count):
    assert not find_shortcuts(*file_facts(seed, count))
