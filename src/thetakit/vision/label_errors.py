"""Labels that the other pictures contradict.

Each picture is judged by a kernel ridge regression that saw neither it nor its group, which costs one solve for all.
The fit is then repeated with less weight on the labels that it doubted, so that one wrong label does not vouch for
its neighbour.

Each function may be given `predicted`, a model's own held-out predictions with NaN for a picture that has none. They
count as much as the regression, since the model may see what the vectors lack, such as a thin crack.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, special

from thetakit.core.seeds import generator
from thetakit.vision.neighbours import Normaliser, chunks, rbf_kernel, thinned, unit_rows

# From this score up, a label is more likely wrong than right.
LIKELY_WRONG = 0.5
_GAMMA = 1.0
_FIRST_PENALTY, _LATER_PENALTY = 0.25, 0.12
_REFITS = 2
# The solve is cubic, so more pictures than this are divided into regions that are solved apart.
_MOST_IN_A_REGION = 3000
_SHARED_BY_REGIONS = 500
# A label keeps half its weight where a rival class leads it by this much, on a scale where a sure class has 1.
_HALF_WEIGHT_LEAD, _STEEPNESS, _LEAST_WEIGHT = 0.4, 8.0, 0.02
# Classes beyond the strongest few have no share worth keeping.
_RIVALS_KEPT = 10
# The share of wrong labels is estimated within these bounds. Left free, a small set's would often come out as 0.
_WRONG_SHARES = (0.03, 0.4)
_SHARPNESSES = (1.0, 30.0)
_MOST_ROWS_CALIBRATED = 20_000
# A number is doubted as much as it is trusted at this many standard deviations from its estimate.
_DOUBTFUL_DEVIATIONS = 3.0


@dataclass(frozen=True)
class LabelErrors:
    """One entry a picture."""

    # The likeliest label other than its own: a class's code, a row of a label matrix, or a number.
    suggested: np.ndarray
    # From 0 to 1: an estimate of the chance that its label is wrong.
    score: np.ndarray


def class_errors(
    vectors: np.ndarray,
    codes: np.ndarray,
    train_rows: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    predicted: np.ndarray | None = None,
) -> LabelErrors:
    """`codes` number the classes from 0. Only the rows `train_rows`, by default all, are learnt from."""
    classes = int(codes.max()) + 1
    if classes == 1:
        return LabelErrors(codes, np.zeros(len(codes)))
    kept = min(_RIVALS_KEPT, classes - 1)
    # Each row holds the estimate for the picture's own class, and then its rivals' from the strongest down.
    ranked, suggested = np.empty((len(codes), 1 + kept)), np.empty_like(codes)

    def one_hot(rows: np.ndarray) -> np.ndarray:
        return (codes[rows, None] == np.arange(classes)).astype(np.float32)

    def lead_of_rival(targets: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        return np.where(targets > 0, -np.inf, estimates).max(axis=1) - (estimates * targets).sum(axis=1)

    for rows, estimates in _held_out_estimates(vectors, one_hot, lead_of_rival, train_rows, groups, predicted):
        own = np.arange(len(rows)), codes[rows]
        ranked[rows, 0] = estimates[own]
        estimates[own] = -np.inf
        suggested[rows] = estimates.argmax(axis=1)
        ranked[rows, 1:] = -np.sort(-estimates, axis=1)[:, :kept]
    return LabelErrors(
        suggested, _chance_of_wrong_label(ranked, classes, ranked if train_rows is None else ranked[train_rows])
    )


def multilabel_errors(
    vectors: np.ndarray,
    marks: np.ndarray,
    train_rows: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    predicted: np.ndarray | None = None,
) -> LabelErrors:
    """For an N×C boolean matrix of several labels a picture. A picture's score is that of its most doubtful mark."""

    def as_numbers(rows: np.ndarray) -> np.ndarray:
        return marks[rows].astype(np.float32)

    def lead_of_opposite(targets: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        return 2 * np.abs(targets - estimates).max(axis=1) - 1

    support = np.empty(marks.shape, np.float32)
    for rows, estimates in _held_out_estimates(vectors, as_numbers, lead_of_opposite, train_rows, groups, predicted):
        support[rows] = np.where(marks[rows], estimates, 1 - estimates)
    taught = support if train_rows is None else support[train_rows]
    ranked, known = (np.column_stack([part.ravel(), 1 - part.ravel()]) for part in (support, taught))
    chances = _chance_of_wrong_label(ranked, 2, known).reshape(marks.shape)
    changed = chances > 0.5
    changed[np.arange(len(marks)), chances.argmax(axis=1)] = True
    return LabelErrors(marks ^ changed, chances.max(axis=1))


def number_errors(
    vectors: np.ndarray,
    numbers: np.ndarray,
    train_rows: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    predicted: np.ndarray | None = None,
) -> LabelErrors:
    """For a number a picture. The score passes a half at three standard deviations from the estimate."""
    centre, spread = numbers.mean(), numbers.std() or 1.0

    def standardised(rows: np.ndarray) -> np.ndarray:
        return ((numbers[rows, None] - centre) / spread).astype(np.float32)

    def excess(targets: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        return _HALF_WEIGHT_LEAD * _relative_misses(targets[:, 0] - estimates[:, 0]) ** 2

    suggested = np.empty(len(numbers))
    predicted = None if predicted is None else (predicted[:, None] - centre) / spread
    for rows, estimates in _held_out_estimates(vectors, standardised, excess, train_rows, groups, predicted):
        suggested[rows] = centre + spread * estimates[:, 0].astype(float)
    suggested = suggested.clip(numbers.min(), numbers.max())
    misses = _relative_misses(numbers - suggested) ** 4
    return LabelErrors(suggested, misses / (1 + misses))


@dataclass(frozen=True)
class RidgeFit:
    mean: np.ndarray
    coefficients: np.ndarray
    # For each row, the estimate of a fit that left out the row's whole group.
    left_out: np.ndarray

    def estimates(self, kernel: np.ndarray) -> np.ndarray:
        """For new pictures, from their similarity to those of the fit."""
        return kernel @ self.coefficients + self.mean


def fit_ridge(kernel: np.ndarray, targets: np.ndarray, penalties: np.ndarray, groups: np.ndarray) -> RidgeFit:
    """With A = (K + diag(penalties))⁻¹ and c = A y, the fit without the rows g misses them by (A_gg)⁻¹ c_g."""
    system = kernel.copy()
    system[np.diag_indices_from(system)] += penalties
    # The transpose is the same matrix in the order that LAPACK can overwrite.
    factor = linalg.cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)
    root, _ = linalg.lapack.strtri(factor, lower=True, overwrite_c=True)
    mean = targets.mean(axis=0)
    coefficients = root.T @ (root @ (targets - mean))
    residuals = coefficients / np.einsum("ij,ij->j", root, root)[:, None]
    order = np.argsort(groups, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        if len(members) > 1:
            columns = root[:, members]
            residuals[members] = np.linalg.solve(columns.T @ columns, coefficients[members])
    return RidgeFit(mean, coefficients, targets - residuals)


def _held_out_estimates(
    vectors: np.ndarray,
    targets_of: Callable[[np.ndarray], np.ndarray],
    doubt: Callable[[np.ndarray, np.ndarray], np.ndarray],
    train_rows: np.ndarray | None,
    groups: np.ndarray | None,
    predicted: np.ndarray | None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows with the estimates of their targets, until every row has been given."""

    def blended(rows: np.ndarray, estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if predicted is not None:
            estimates = np.where(np.isnan(predicted[rows]), estimates, (estimates + predicted[rows]) / 2)
        return rows, estimates

    everyone = np.arange(len(vectors))
    train_rows = everyone if train_rows is None else train_rows
    groups = everyone if groups is None else groups
    normalise = Normaliser.fit(vectors, train_rows)
    # A region's border may cut a few pictures off from their like, so each region also learns from a sample of all.
    shared = generator(0, "suspects").permutation(train_rows)[:_SHARED_BY_REGIONS]
    for own, unseen in _regions(vectors, normalise, train_rows, np.setdiff1d(everyone, train_rows)):
        known = np.concatenate([own, np.setdiff1d(shared, own)])
        points, targets = normalise(vectors[known]), targets_of(known)
        kernel = rbf_kernel(points, points, _GAMMA)
        fit = fit_ridge(kernel, targets, np.full(len(known), _FIRST_PENALTY), groups[known])
        for _ in range(_REFITS):
            weights = special.expit(_STEEPNESS * (_HALF_WEIGHT_LEAD - doubt(targets, fit.left_out)))
            fit = fit_ridge(kernel, targets, _LATER_PENALTY / np.maximum(weights, _LEAST_WEIGHT), groups[known])
        yield blended(own, fit.left_out[: len(own)])
        for rows in chunks(unseen):
            yield blended(rows, fit.estimates(rbf_kernel(normalise(vectors[rows]), points, _GAMMA)))


def _regions(
    vectors: np.ndarray, normalise: Normaliser, train_rows: np.ndarray, others: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Both sets of rows, halved along the first principal axis of `train_rows` until few enough of those are left."""
    if len(train_rows) <= _MOST_IN_A_REGION:
        yield train_rows, others
        return
    sample = normalise(vectors[thinned(train_rows)])
    sample -= sample.mean(axis=0)
    axis = sample[0]
    for _ in range(10):
        axis = unit_rows(((sample @ axis) @ sample)[None])[0]
    rows = np.concatenate([train_rows, others])
    places = np.concatenate([normalise(vectors[chunk]) @ axis for chunk in chunks(rows)])
    order, half = np.argsort(places[: len(train_rows)], kind="stable"), len(train_rows) // 2
    below = places[len(train_rows) :] < places[order[half]]
    yield from _regions(vectors, normalise, train_rows[order[:half]], others[below])
    yield from _regions(vectors, normalise, train_rows[order[half:]], others[~below])


def _chance_of_wrong_label(ranked: np.ndarray, classes: int, known: np.ndarray) -> np.ndarray:
    """Bayes' rule, where the true class follows a softmax of the estimates and a share of labels is drawn by lot.

    The softmax's sharpness and that share are fitted to `known`, by maximum likelihood. Column 0 is the label's class.
    """

    def right_and_wrong(rows: np.ndarray, sharpness: float, share: float) -> tuple[np.ndarray, np.ndarray]:
        own = special.softmax(sharpness * rows, axis=1)[:, 0]
        return (1 - share) * own, share * (1 - own) / (classes - 1)

    sample = known[:: len(known) // _MOST_ROWS_CALIBRATED + 1]

    def loss(logarithms: np.ndarray) -> float:
        return -np.log(np.add(*right_and_wrong(sample, *np.exp(logarithms)))).mean()

    best = optimize.minimize(loss, np.log([8, 0.05]), method="L-BFGS-B", bounds=np.log([_SHARPNESSES, _WRONG_SHARES]))
    right, wrong = right_and_wrong(ranked.astype(float), *np.exp(best.x))
    return wrong / (right + wrong)


def _relative_misses(residuals: np.ndarray) -> np.ndarray:
    """1 at the doubtful distance."""
    deviation = np.sqrt(np.mean(residuals**2))
    return np.abs(residuals) / (_DOUBTFUL_DEVIATIONS * deviation or 1.0)
