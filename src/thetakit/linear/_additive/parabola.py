"""The loss near a fit, as a parabola in each row's scores."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Parabola:
    # Outputs × rows: the pull on each score and its expected curvature, both over the dispersion.
    pulls: np.ndarray
    curvatures: np.ndarray
    dispersion: float
    # Whether there is work enough to load Numba for.
    compiled: bool

    def by_cell(self, cells: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The sums of the curvatures and of the pulls, as outputs × `size`. `cells` has each row's cell."""
        sums = np.zeros((len(self.pulls), size, 2))
        for curvatures, pulls, out in zip(self.curvatures, self.pulls, sums, strict=True):
            if self.compiled:
                from thetakit.linear._additive.parabola_kernels import add_by_cell

                add_by_cell(cells, curvatures, pulls, out)
            else:
                out[:, 0], out[:, 1] = np.bincount(cells, curvatures, size), np.bincount(cells, pulls, size)
        return sums[..., 0].copy(), sums[..., 1].copy()

    def move(self, cells: np.ndarray, changes: np.ndarray) -> None:
        """Leave the pulls as they are once the scores in each cell have risen by `changes`."""
        for change, curvatures, pulls in zip(changes, self.curvatures, self.pulls, strict=True):
            if self.compiled:
                from thetakit.linear._additive.parabola_kernels import relax

                relax(cells, change, curvatures, pulls)
            else:
                pulls -= curvatures * change[cells]
