"""Bilinear models: matrix factorisation, probabilistic MF and factorisation machines."""

from thetakit.factor._fm import FMClassifier, FMRegressor
from thetakit.factor._fm_recommender import FMRecommender
from thetakit.factor._mf import MatrixFactorization
from thetakit.factor._objectives import fm_pair_term, mf_objective, pmf_objective
from thetakit.factor._pmf import ProbabilisticMF

__all__ = [
    "FMClassifier",
    "FMRecommender",
    "FMRegressor",
    "MatrixFactorization",
    "ProbabilisticMF",
    "fm_pair_term",
    "mf_objective",
    "pmf_objective",
]
