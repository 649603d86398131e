import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from thetakit import augment as a
from thetakit.augment import Compose
from thetakit.augment.notation import OPERATIONS, PRESETS
from thetakit.core.errors import InputError
from thetakit.core.threads import thread_budget

PER_IMAGE = [name for name in OPERATIONS if name not in ("mixup", "cutmix", "normalize")]
FIXED = [
    a.CenterCrop((20, 16)),
    a.Flip(1),
    a.Flip(1, "vertical"),
    a.Rotation((25, 25), padding_mode="wrap"),
    a.Zoom(0.7, fill=9),
    a.ColorJitter((1.2, 1.2), (0.8, 0.8)),
    a.Grayscale(),
    a.GaussianBlur(3, 1),
]


def test_half_of_the_copies_flip(picture):
    flipped = (Compose(a.Flip())(np.stack([picture] * 64)) != picture).any(axis=(1, 2, 3))
    assert 20 <= flipped.sum() <= 44


@given(names=st.lists(st.sampled_from(PER_IMAGE), min_size=1, max_size=5), seed=st.integers(0, 2**32 - 1))
def test_draws_depend_only_on_seed_epoch_and_sample(batch, names, seed):
    compose, rows = Compose(names, seed), np.array([60, 3, 17])
    with thread_budget(2):
        whole = compose(batch, epoch=4)
    with thread_budget(1):
        assert np.array_equal(compose(batch[rows], epoch=4, indices=rows), whole[rows])


def test_another_seed_epoch_or_call_draws_afresh(batch):
    compose = Compose("affine", seed=1)
    first = compose(batch)
    assert np.array_equal(first, compose(batch, epoch=0))
    for other in (compose(batch), compose(batch, epoch=1), Compose("affine", seed=2)(batch)):
        assert (other != first).any(axis=(1, 2, 3)).all()


@given(order=st.permutations(FIXED))
def test_one_pass_equals_the_operations_in_turn(picture, order):
    in_turn = picture[None]
    for operation in order:
        in_turn = Compose(operation)(in_turn)
    assert abs(Compose(order)(picture[None]).astype(int) - in_turn).max() <= 2


def test_a_padded_crop_after_other_operations_pads_their_result(batch):
    crop = a.RandomCrop(padding=5, fill=200)
    for before in (a.Flip(1), a.CenterCrop(12), a.Rotation((90, 90)), a.ColorJitter((0, 0))):
        assert np.array_equal(Compose([before, crop])(batch), Compose([a.Flip(0), crop])(Compose(before)(batch)))


@pytest.mark.parametrize("name", [name for name, operation in OPERATIONS.items() if hasattr(operation, "p")])
def test_chance_zero_changes_nothing(batch, name):
    labels = np.eye(65, dtype=np.float32)
    images, mixed = Compose(type(OPERATIONS[name])(**{**vars(OPERATIONS[name]), "p": 0}))(batch, labels)
    assert np.array_equal(images, batch)
    assert np.array_equal(mixed, labels)


@pytest.mark.parametrize("operation", [a.Mixup(), a.CutMix(), [a.CutMix(), a.Flip(), a.Mixup()]])
def test_labels_mix_in_the_proportion_of_the_pixels(operation):
    labels = np.arange(65) % 3
    red_green_blue = np.broadcast_to(255 * np.eye(3, dtype=np.uint8)[labels, None, None], (65, 9, 12, 3))
    images, shares = Compose(operation)(red_green_blue, labels, num_classes=3)
    np.testing.assert_allclose(images.mean(axis=(1, 2)) / 255, shares, atol=1e-6 if operation == a.CutMix() else 0.003)
    assert (shares.max(axis=1) < 0.9).mean() > 0.5


def test_tensors_in_give_tensors_out_and_the_input_is_untouched(batch):
    given_images = torch.tensor(batch)
    images, labels = Compose("flip, normalize, mixup")(given_images, torch.arange(65), num_classes=65)
    assert (images.dtype, labels.shape) == (torch.float32, (65, 65))
    assert np.array_equal(given_images, batch)


def test_text_is_spelt_out_and_read_back():
    compose = Compose("Strong, flip(axis=vertical), ROTATION(10), greyscale, cutout(size=[4, 5])")
    assert compose.operations[3:5] == (a.Flip(axis="vertical"), a.Rotation(10))
    assert str(Compose(str(compose))) == str(pickle.loads(pickle.dumps(compose)))
    assert Compose(str(Compose(list(OPERATIONS)))).operations == tuple(OPERATIONS.values())


@pytest.mark.parametrize("preset", PRESETS)
def test_no_preset_flips_or_changes_hue(preset):
    for operation in Compose(preset).operations:
        assert not isinstance(operation, a.Flip | a.Grayscale)
        assert getattr(operation, "hue", 0) == getattr(operation, "saturation", 0) == 0


@pytest.mark.parametrize(
    ("operations", "message"),
    [
        (a.RandomCrop(25), "25×25 is larger than the image, 24×30"),
        (a.CenterCrop((3, 31)), "larger than the image"),
        (a.RandomCrop(2.5), "size must be 1 or 2 whole numbers"),
        (a.Flip(p=2), "p must be 1 number from 0 to 1, not 2"),
        (a.Rotation((10, -10)), "in the order"),
        (a.Rotation(float("nan")), "degrees must be"),
        (a.Zoom(padding_mode="mirror"), "no Zoom padding_mode 'mirror'"),
        (a.GaussianBlur(4), "odd"),
        (a.Normalize((0.5, 0.5)), "2 values but the images have 3"),
        (a.Normalize(127, 64), "from 0 to 1"),
        ("normalize, jitter", "before Normalize"),
        ("normalize, flip", "before Normalize"),
        ("mixup", "mix the labels too"),
        ("flp", "Did you mean 'flip'"),
        ("flip(q=1)", "argument of flip called 'q'"),
        ("flip(1, 2, 3)", "too many arguments"),
        ("flip crop", "Separate presets and operations by commas"),
        ("rotation(print(1))", "Cannot read"),
        (a.Flip, "not an augmentation"),
    ],
)
def test_bad_operations_are_explained(batch, operations, message):
    with pytest.raises(InputError, match=message):
        Compose(operations)(batch)


def test_bad_batches_are_explained(batch):
    with pytest.raises(InputError, match="range is unclear"):
        Compose("flip")(batch / 100 - 1)
    with pytest.raises(InputError, match="looks like one image"):
        Compose("flip")(batch[0])
    with pytest.raises(InputError, match="65 whole numbers"):
        Compose("flip")(batch, indices=[1, 2])


def foreign_flip(library):
    if library == "albumentations":
        albumentations = pytest.importorskip("albumentations")
        return albumentations.Compose([albumentations.HorizontalFlip()])
    transforms = pytest.importorskip(library)
    ending = [] if library.endswith("v2") else [transforms.PILToTensor()]
    return transforms.Compose([transforms.RandomHorizontalFlip(), *ending])


@pytest.mark.parametrize("library", ["albumentations", "torchvision.transforms", "torchvision.transforms.v2"])
def test_other_libraries_pipelines_are_seeded_by_sample(batch, library):
    compose, generator_state = Compose(foreign_flip(library)), torch.get_rng_state()
    whole = compose(batch, epoch=2)
    flipped = (whole != batch).any(axis=(1, 2, 3))
    assert 15 <= flipped.sum() <= 50
    assert np.array_equal(whole[flipped], batch[flipped, :, ::-1])
    assert np.array_equal(compose(batch[30:], epoch=2, indices=np.arange(30, 65)), whole[30:])
    assert torch.equal(torch.get_rng_state(), generator_state)
