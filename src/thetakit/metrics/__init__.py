"""Metrics, curves, their intervals, and measures of information.

A metric takes the true values first. Where it is undefined it returns NaN and warns with the reason.
"""

from thetakit.metrics._amounts import gamma_deviance, gini, tweedie_deviance
from thetakit.metrics._classification import (
    accuracy,
    confusion_matrix,
    f1,
    f_beta,
    false_positive_rate,
    precision,
    recall,
)
from thetakit.metrics._curves import average_precision, break_even_point, pr_curve, roc_auc, roc_curve
from thetakit.metrics._grades import kappa, within_one
from thetakit.metrics._information import cross_entropy, entropy, information, kl_divergence
from thetakit.metrics._intervals import interval
from thetakit.metrics._probability import log_loss, top_k_accuracy
from thetakit.metrics._regression import mae, poisson_deviance, r2, rmse
from thetakit.metrics._top_n import ndcg_at_k, recall_at_k

__all__ = [
    "accuracy",
    "average_precision",
    "break_even_point",
    "confusion_matrix",
    "cross_entropy",
    "entropy",
    "f1",
    "f_beta",
    "false_positive_rate",
    "gamma_deviance",
    "gini",
    "information",
    "interval",
    "kappa",
    "kl_divergence",
    "log_loss",
    "mae",
    "ndcg_at_k",
    "poisson_deviance",
    "pr_curve",
    "precision",
    "r2",
    "recall",
    "recall_at_k",
    "rmse",
    "roc_auc",
    "roc_curve",
    "top_k_accuracy",
    "tweedie_deviance",
    "within_one",
]
