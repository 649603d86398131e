"""The formulas that the kernels follow, in plain NumPy, with their gradients."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse


def mf_objective(
    P: np.ndarray, Q: np.ndarray, pairs: ArrayLike, ratings: ArrayLike, alpha: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """½ Σ [(p_i·q_j − r)² + alpha (‖p_i‖² + ‖q_j‖²)] over the rows (i, j) of `pairs`, and its gradients in P and Q."""
    users, items = np.asarray(pairs).T
    user_counts, item_counts = np.bincount(users, minlength=len(P)), np.bincount(items, minlength=len(Q))
    return _penalised_squares(P, Q, pairs, ratings, alpha * user_counts[:, None], alpha * item_counts[:, None])


def pmf_objective(
    P: np.ndarray,
    Q: np.ndarray,
    pairs: ArrayLike,
    ratings: ArrayLike,
    noise_variance: float,
    user_variance: float,
    item_variance: float,
) -> tuple[float, np.ndarray, np.ndarray]:
    """½ Σ (r − p_i·q_j)² + (λ_P/2)‖P‖² + (λ_Q/2)‖Q‖², with λ = noise / prior variance, and its gradients in P and Q."""
    return _penalised_squares(P, Q, pairs, ratings, noise_variance / user_variance, noise_variance / item_variance)


def fm_pair_term(x: ArrayLike, V: ArrayLike) -> tuple[float, np.ndarray]:
    """Σ_{i<j} ⟨v_i, v_j⟩ x_i x_j for one sample, and its gradient in V, whose row s is x_s Σ_i x_i v_i − x_s² v_s."""
    x, V = np.asarray(x, float), np.asarray(V, float)
    return float(pair_terms(x[None], V)[0]), np.outer(x, x @ V) - x[:, None] ** 2 * V


def pair_terms(X: np.ndarray | sparse.csr_array, V: np.ndarray) -> np.ndarray:
    """The pair term of each row of a dense or sparse array, as ½ Σ_l [(Σ_i v_il x_i)² − Σ_i v_il² x_i²]."""
    return (np.square(X @ V).sum(axis=1) - X**2 @ np.square(V).sum(axis=1)) / 2


def _penalised_squares(
    P: np.ndarray,
    Q: np.ndarray,
    pairs: ArrayLike,
    ratings: ArrayLike,
    user_penalty: float | np.ndarray,
    item_penalty: float | np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray]:
    P, Q = np.asarray(P, float), np.asarray(Q, float)
    users, items = np.asarray(pairs).T
    errors = (P[users] * Q[items]).sum(axis=1) - np.asarray(ratings)
    user_gradient, item_gradient = user_penalty * P, item_penalty * Q
    value = (errors @ errors + (user_gradient * P).sum() + (item_gradient * Q).sum()) / 2
    np.add.at(user_gradient, users, errors[:, None] * Q[items])
    np.add.at(item_gradient, items, errors[:, None] * P[users])
    return float(value), user_gradient, item_gradient
