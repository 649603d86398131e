"""Steps, batches and epochs for the hinge objective, all set from the data's scale."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from thetakit.linear._hinge_objective import HingeObjective
from thetakit.linear._solvers.descent import descend

SOLVERS = ("auto", "gd", "sgd", "minibatch")

_BATCH = 256
_STEP, _MOMENTUM = 0.1, 0.9
_FEWEST_EPOCHS = 3
# Small problems get more steps, for as long as this many cells take.
_AFFORDABLE_CELLS, _STEPS = 2.5e8, (300, 1500)
# A direction is never stretched as if its variance were under this share of the mean.
_VARIANCE_FLOOR = 0.02


def hinge_descent(
    objective: HingeObjective,
    classes: int,
    solver: str,
    *,
    learning_rate: float | None,
    batch_size: int | None,
    epochs: int | None,
    rng: np.random.Generator,
) -> tuple[int, Iterator[np.ndarray]]:
    """The number of epochs, and the parameters after each.

    "auto" whitens the strongest directions, and adds momentum, a falling step and averaging. The others are plain.
    """
    rows, width, margin = objective.rows, objective.width, objective.margin
    cells_a_row = max(objective.X.nnz / rows, 1) if sparse.issparse(objective.X) else width
    # A step touches every weight, so sparse rows come in batches with as many cells.
    batch = min({"gd": rows, "sgd": 1}.get(solver) or batch_size or max(_BATCH, int(width / cells_a_row)), rows)
    if epochs is None:
        steps = np.clip(_AFFORDABLE_CELLS / (_BATCH * cells_a_row * max(1, classes / 10)), *_STEPS)
        epochs = max(_FEWEST_EPOCHS, int(np.ceil(steps * (10 if solver == "sgd" else 1) / -(-rows // batch))))
    variances, directions = objective.spectrum(rng)
    total = float((objective.variance / objective.scale**2).sum())
    stiffness = float(objective.penalty.max()) * margin
    samples = objective.count if batch == rows else batch
    start = np.zeros((classes, 1 + width), objective.dtype)
    # Dividing by the number of pairs shrinks the gradient as much.
    gain = margin * (classes - 1 if objective.per_pair else 1)

    if solver != "auto":
        step = learning_rate or gain / (1 + variances[0] + stiffness + total * classes / samples)
        return epochs, descend(
            objective.gradient,
            start,
            samples=rows,
            batch_size=batch,
            step=float(step),
            epochs=epochs,
            rng=rng,
            decay=learning_rate is None,
        )

    levels = np.maximum(variances, _VARIANCE_FLOOR * (total or 1) / width) + stiffness
    shrink = (1 / levels - 1 / levels[-1]).astype(objective.dtype)
    across, rest = np.ascontiguousarray(directions.T), float(1 / levels[-1])

    def precondition(gradient: np.ndarray) -> np.ndarray:
        gradient[:, 1:] = rest * gradient[:, 1:] + (gradient[:, 1:] @ across.T * shrink) @ across
        return gradient

    # One sample moves its own scores by step × this ÷ the batch size, which must stay well under the margin.
    kick = (1 + (variances / levels).sum() + max(total - variances.sum(), 0) * rest) * max(1, classes / 10) ** 0.5
    step = learning_rate or _STEP * gain * min(1, samples / (4 * kick))
    return epochs, descend(
        objective.gradient,
        start,
        samples=rows,
        batch_size=batch,
        step=float(step),
        epochs=epochs,
        rng=rng,
        precondition=precondition,
        average=True,
        momentum=_MOMENTUM,
        # So short a run is still on its way at the end, and averaging alone quiets it enough.
        decay=epochs > _FEWEST_EPOCHS,
    )
