import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage
from scipy.spatial import KDTree

import thetakit
from tests.samples import coloured_images
from thetakit import ThetakitWarning
from thetakit.data.drawn_parts import draw_part
from thetakit.io.images.layouts import open_images
from thetakit.io.images.request import Request
from thetakit.kinds.images.related import find_related
from thetakit.vision.neighbours import near_pairs


def scene(rng, side=96):
    """Colour with detail at every scale, as a photo has."""
    layers = [ndimage.gaussian_filter(rng.normal(size=(side, side, 3)), (s, s, 0)) * s * 60 for s in (1.5, 4, 10)]
    return Image.fromarray((sum(layers) + rng.uniform(80, 170, 3)).clip(0, 255).astype(np.uint8))


def variant(image, rng):
    left, top = rng.integers(6, 15, 2)
    image = image.rotate(rng.uniform(-10, 10), Image.Resampling.BICUBIC).crop((left, top, left + 76, top + 76))
    return (ImageOps.mirror(image) if rng.random() < 0.5 else image).resize((64, 64))


def groups_of(pictures, vectors=None):
    return find_related(open_images(pictures, Request(labelled=False)), np.arange(len(pictures)), vectors).tolist()


def test_turned_cropped_and_mirrored_variants_are_found():
    rng = np.random.default_rng(0)
    pictures = [variant(image, rng) for image in [scene(rng) for _ in range(10)] for _ in range(4)]
    with pytest.warns(ThetakitWarning, match="40 pictures seem to show the same"):
        assert groups_of(pictures) == np.repeat(range(10), 4).tolist()


def test_quarter_turns_and_other_exposures_are_found():
    rng = np.random.default_rng(1)
    pictures = [scene(rng) for _ in range(20)]
    changed = [pictures[0].rotate(90), pictures[1].point(lambda level: level * 0.6)]
    assert groups_of([*pictures, *changed]) == [*range(20), 0, 1]


def test_the_frames_of_a_video_stay_together():
    rng = np.random.default_rng(2)
    frames = [
        wide.crop((left, 0, left + 64, 64)) for wide in [scene(rng, 128) for _ in range(4)] for left in range(0, 60, 4)
    ]
    assert groups_of(frames) == np.repeat(range(4), 15).tolist()


def test_look_alikes_stay_apart():
    rng = np.random.default_rng(3)
    make = np.asarray(scene(rng, 64))
    cells = (0.7 * make + 0.3 * np.array([scene(rng, 64) for _ in range(30)])).astype(np.uint8)
    assert groups_of(np.concatenate([cells, cells[:1, :, ::-1]])) == [*range(30), 0]
    assert groups_of(coloured_images(40, side=64)[0]) == list(range(40))


def test_one_scene_is_not_made_one_group():
    rng = np.random.default_rng(5)
    frames = (np.asarray(scene(rng, 64)) + rng.normal(0, 1, (40, 64, 64, 3))).clip(0, 255).astype(np.uint8)
    with pytest.warns(ThetakitWarning, match="show one scene"):
        assert np.bincount(groups_of(frames)).max() <= 12


@pytest.mark.parametrize("frames", [(14, 14, 14), (40, 10)], ids=str)
def test_a_scene_a_class_is_a_group_a_class(frames):
    rng = np.random.default_rng(6)
    scenes = [scene(rng, 72) for _ in frames]
    corners = rng.integers(0, 8, (sum(frames), 2)).tolist()
    truth = np.repeat(range(len(frames)), frames).tolist()
    pictures = [scenes[number].crop((x, y, x + 64, y + 64)) for number, (x, y) in zip(truth, corners, strict=True)]
    assert groups_of(pictures) == truth


def test_a_skewed_view_is_found_without_a_backbone():
    rng = np.random.default_rng(7)
    photos = [scene(rng) for _ in range(12)]
    views = [photo.transform((96, 96), Image.Transform.QUAD, (20, 0, 0, 96, 96, 96, 76, 0)) for photo in photos]
    assert groups_of([*photos, *views]) == [*range(12)] * 2


def test_no_setting_parts_a_photo_from_its_skewed_view(tmp_path, no_reports):
    rng = np.random.default_rng(9)
    photos = [scene(rng) for _ in range(12)]
    views = [photo.transform((96, 96), Image.Transform.QUAD, (20, 0, 0, 96, 96, 96, 76, 0)) for photo in photos]
    data, sides = (np.array([*photos, *views]), np.arange(24) % 2), []
    for number, options in enumerate([{}, {"image_size": 8}, {"resize": "pad", "time_budget": 2}]):
        run = thetakit.train_images(data, model="hinge", out=tmp_path / str(number), **options)
        sides.append((pd.read_csv(run.path / "split.csv").sort_values("id")["side"] == "test").tolist())
    assert sides[0] == sides[1] == sides[2] and sides[0][:12] == sides[0][12:] and any(sides[0])


def test_one_scene_a_class_is_refused(tmp_path):
    rng = np.random.default_rng(10)
    frames = [wide.crop((x, x, x + 64, x + 64)) for wide in (scene(rng), scene(rng), scene(rng)) for x in range(14)]
    with pytest.raises(thetakit.InputError, match="frames of one scene"):
        thetakit.train_images((np.array(frames), np.arange(42) // 14), model="hinge", out=tmp_path / "run")


@pytest.mark.parametrize("style", [{"fill": "navy"}, {"outline": "black", "width": 3}], ids=str)
def test_drawings_of_one_plain_shape_are_not_related(style):
    rng = np.random.default_rng(8)
    drawings = [Image.new("RGB", (96, 96), "white") for _ in range(24)]
    for number, drawing in enumerate(drawings):
        circle = (*rng.uniform(36, 60, 2), rng.uniform(18, 34))
        ImageDraw.Draw(drawing).regular_polygon(circle, (3, 4, 60)[number % 3], rng.uniform(0, 90), **style)
    vectors = rng.normal(size=(24, 256))
    vectors[3] = vectors[0] + rng.normal(0, 0.2, 256)
    assert groups_of(drawings) == groups_of(drawings, vectors) == list(range(24))


def test_parts_of_one_make_are_not_related():
    parts = [draw_part("good", np.random.default_rng(seed)) for seed in range(24)]
    assert groups_of([*parts, ImageOps.mirror(parts[0])]) == [*range(24), 0]


def test_a_backbone_joins_views_that_cannot_be_aligned():
    rng = np.random.default_rng(4)
    vectors = rng.normal(size=(24, 256))
    vectors[-1] = vectors[0] + rng.normal(0, 0.2, 256)
    pictures = [scene(rng, 64) for _ in vectors]
    assert groups_of(pictures, vectors) == [*range(23), 0]
    weak_backbone, tight_classes = vectors + 10, vectors[:3].repeat(8, axis=0) + rng.normal(0, 0.1, vectors.shape)
    assert groups_of(pictures, weak_backbone) == groups_of(pictures, tight_classes) == list(range(24))


def test_the_search_in_leaves_finds_what_a_full_search_finds():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(6000, 12))
    points[-200:] = points[:200] + rng.normal(0, 0.03, (200, 12))
    pairs, _ = near_pairs(points, np.arange(len(points)), 2)
    assert len(set(map(tuple, pairs.T[:200].tolist())) & KDTree(points).query_pairs(0.3)) >= 198
