"""The main job on data that needs no download."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.datasets import load_digits

from thetakit.api.run import Run
from thetakit.api.train_images import train_images


def demo(out: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> Run:
    """Train on the 1,797 handwritten digits that scikit-learn bundles (Alpaydin and Kaynak, UCI)."""
    digits = load_digits()
    with TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "digits.npz"), images=digits.images / 16, labels=digits.target)
        return train_images(file, out=out, overwrite=overwrite)
