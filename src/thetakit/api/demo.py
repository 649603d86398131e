"""The main job on data that needs no download."""

import os

import numpy as np
from sklearn.datasets import load_digits

from thetakit.api.run import Run
from thetakit.api.train_images import train_images
from thetakit.core.scratch import temporary_folder


def demo(out: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> Run:
    """Train on the 1,797 handwritten digits that scikit-learn bundles (Alpaydin and Kaynak, UCI)."""
    digits = load_digits()
    with temporary_folder() as folder:
        np.savez(file := folder / "digits.npz", images=digits.images / 16, labels=digits.target)
        return train_images(file, out=out, overwrite=overwrite)
