import numpy as np
import pytest
from PIL import Image

from thetakit.augment.notation import OPERATIONS

TILE, MARGIN, LABEL = 128, 6, 250
STEP = TILE + MARGIN


@pytest.fixture
def photo(tmp_path, picture):
    Image.fromarray(picture).resize((TILE, TILE)).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def rows_of(path):
    """For each row of a sheet, its label and its first tile."""
    sheet = np.asarray(Image.open(path))
    rows = [sheet[top : top + TILE] for top in range(MARGIN, len(sheet), STEP)]
    return [(row[:, :LABEL], row[:, LABEL : LABEL + TILE]) for row in rows]


def test_every_operation_gets_a_labelled_row(cli, photo):
    assert cli("augment", photo, "--out", "sheet.png").code == 0
    labels = [label for label, _ in rows_of("sheet.png")]
    assert len({label.tobytes() for label in labels}) == 1 + len(OPERATIONS)
    assert all(label.min() < 50 for label in labels)


def test_a_list_is_shown_singly_and_together(cli, photo):
    assert cli("augment", photo, "--out", "sheet.png", "--augment", "flip(1), flip(1, vertical)").code == 0
    image = np.asarray(Image.open(photo))
    expected = [image, image[:, ::-1], image[::-1], image[::-1, ::-1]]
    assert np.array_equal([tile for _, tile in rows_of("sheet.png")], expected)


def test_bad_requests_write_nothing(cli, photo, tmp_path):
    before = photo.read_bytes()
    assert cli("augment", photo, "--out", photo, "--overwrite").refused("is an input")
    assert cli("augment", photo, "--out", "sheet.txt").refused(".png")
    assert cli("augment", "absent.jpg", "--out", "sheet.png").refused("absent.jpg")
    assert cli("augment", photo, "--out", "sheet.png", "--augment", "crop(500)").refused("larger than the image")
    assert list(tmp_path.iterdir()) == [photo]
    assert photo.read_bytes() == before
