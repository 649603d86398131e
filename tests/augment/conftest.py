import os

import numpy as np
import pytest
from PIL import Image

# albumentations would otherwise ask PyPI for its latest version when imported.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


@pytest.fixture(scope="session")
def picture():
    """A smooth, colourful 24×30 image."""
    coarse = np.random.default_rng(0).integers(0, 256, (6, 7, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((30, 24), Image.Resampling.BICUBIC))


@pytest.fixture(scope="session")
def batch():
    return np.random.default_rng(1).integers(0, 256, (65, 24, 30, 3), dtype=np.uint8)
