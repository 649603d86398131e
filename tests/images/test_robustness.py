import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thetakit.augment import Compose
from thetakit.kinds.images.review.robustness import advice, measure, sample
from thetakit.vision.corruptions import CHANGES


def light_and_dark(count=80):
    truth = np.arange(count) % 2
    noise = np.random.default_rng(0).integers(0, 20, (count, 16, 16, 3))
    return (noise + np.where(truth, 190, 20)[:, None, None, None]).astype(np.uint8), truth


def by_brightness(pixels):
    return 1 * (pixels.mean(axis=(1, 2, 3)) > 110)


def test_a_model_of_brightness_breaks_under_lighting_and_not_geometry():
    pixels, truth = light_and_dark()
    result, examples = measure(by_brightness, pixels, truth, truth)
    accuracy = {change.name: [level.value for level in change.levels] for change in result.changes}
    assert accuracy["lighting"] == [1, 0.5, 0.5]
    assert all(accuracy[name] == [1, 1, 1] for name in ("viewpoint", "scale", "deformation", "motion blur"))
    assert examples[1].predicted.tolist() == [1, 1, 0, 0]
    sentences = advice(result, linear=False, augments=True)
    assert sentences[0].startswith("Lighting breaks it: accuracy falls from 100% to 50% (50% as bright)")
    assert "jitter" in sentences[0] and "holds up under" in sentences[-1] and "viewpoint" in sentences[-1]

    order = np.random.default_rng(1).permutation(len(truth))
    assert measure(by_brightness, pixels[order], truth[order], truth[order])[0] == result


def test_few_pictures_prove_nothing_either_way():
    pixels, truth = light_and_dark(8)
    text = " ".join(advice(measure(by_brightness, pixels, truth, truth)[0], linear=True, augments=False))
    assert "too few to judge" in text and "lighting" in text and "breaks it" not in text and "holds up" not in text


def test_a_model_without_a_lead_is_not_called_robust():
    pixels, truth = light_and_dark()
    result, _ = measure(lambda batch: np.zeros(len(batch), int), pixels, truth, 0 * truth)
    assert "does not beat the baseline" in advice(result, linear=True, augments=False)[0]


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.name)
def test_each_strength_changes_more_and_the_advice_can_be_typed(change):
    ramp = np.add.outer(np.arange(32), np.arange(32) ** 2 / 8)
    pixels = np.repeat((127 + 120 * np.sin(ramp / 12)).astype(np.uint8)[None, ..., None], 10, axis=0)
    moved = [
        np.abs(change.apply(pixels, amount, np.arange(10), 0) - pixels.astype(int)).mean() for amount in change.amounts
    ]
    assert 0 < moved[0] < moved[1] < moved[2]
    assert change.augmentation is None or (Compose(change.augmentation)(pixels) != pixels).any()


@pytest.mark.parametrize("shape", [(1, 1, 1), (4, 4, 3), (5, 40, 4), (2, 9, 2)])
def test_odd_shapes(shape):
    pixels, truth = np.zeros((3, *shape), np.uint8), np.array([0, 0, 1])
    result, examples = measure(by_brightness, pixels, truth, truth)
    assert result.changes[1].levels[0].value == 2 / 3 and examples[0].pixels.shape == (4, *shape)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=300), st.integers(0, 20_000))
def test_a_sample_keeps_the_classes_proportions_and_its_budget(labels, passes):
    truth = np.array(labels)
    rows = sample(truth, passes, 0)
    assert len(set(rows)) == len(rows) and len(rows) * 3 * len(CHANGES) <= passes
    assert len(rows) >= 20 or (not len(rows) and (len(truth) < 20 or passes < 50 * 21))
    shares = np.bincount(truth, minlength=4) * len(rows) / len(truth)
    assert np.abs(np.bincount(truth[rows], minlength=4) - shares).max() <= 1
