"""The main job from start to finish, for someone who has no data at hand."""

import os

import numpy as np

from thetakit.api.run import Run
from thetakit.api.training import train_images
from thetakit.core.progress import say
from thetakit.core.scratch import temporary_folder
from thetakit.data.drawn_parts import write_parts
from thetakit.vision.hub import DEFAULT_BACKBONE, BackboneUnavailable, locate

_PICTURES, _WRONG_LABELS = 320, 8


def demo(
    out: str | os.PathLike[str] | None = None, *, data: str | os.PathLike[str] | None = None, overwrite: bool = False
) -> Run:
    """Train the default photo model on drawn pictures of parts with small defects, or on the photos in `data`.

    Without a network, and without `data`, it trains a linear classifier on scikit-learn's handwritten digits instead.
    """
    if data is not None:
        return train_images(data, out=out, overwrite=overwrite)
    try:
        locate(DEFAULT_BACKBONE)
    except BackboneUnavailable:
        say("The pretrained network cannot be downloaded, so the demo trains a linear classifier on bundled digits.")
        return _on_digits(out, overwrite)
    say(f"The demo's {_PICTURES} pictures of parts are drawn, not photographed. {_WRONG_LABELS} have a wrong label.")
    with temporary_folder() as folder:
        write_parts(parts := folder / "drawn-parts", _PICTURES, _WRONG_LABELS)
        return train_images(parts, out=out, overwrite=overwrite)


def _on_digits(out: str | os.PathLike[str] | None, overwrite: bool) -> Run:
    """The 1,797 digits are by Alpaydin and Kaynak (UCI)."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    with temporary_folder() as folder:
        np.savez(file := folder / "digits.npz", images=digits.images / 16, labels=digits.target)
        return train_images(file, model="logistic", out=out, overwrite=overwrite)
