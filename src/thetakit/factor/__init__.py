"""Models of users and items: for ratings, for clicks and purchases, and factorisation machines."""

from thetakit.factor._ease import EASE
from thetakit.factor._fm import FMClassifier, FMRegressor
from thetakit.factor._fm_recommender import FMRecommender
from thetakit.factor._implicit_als import ImplicitALS
from thetakit.factor._mf import MatrixFactorization
from thetakit.factor._objectives import fm_pair_term, mf_objective, pmf_objective
from thetakit.factor._pmf import ProbabilisticMF

__all__ = [
    "EASE",
    "FMClassifier",
    "FMRecommender",
    "FMRegressor",
    "ImplicitALS",
    "MatrixFactorization",
    "ProbabilisticMF",
    "fm_pair_term",
    "mf_objective",
    "pmf_objective",
]
