"""The models for logs of users and items, and which of them `auto` takes."""

from thetakit.core.memory import fits_in_memory
from thetakit.evaluation.models import Abilities, ModelSpec, Task, lazily

_MOST_RATINGS_TO_SAMPLE = 2_000_000
# EASE inverts a square matrix with a row for each item, or for each user if they are fewer, several times.
_LARGEST_EASE = 10_000


def _self_tuning(name: str, summary: str, task: Task, estimator: str, **fixed: int) -> ModelSpec:
    """A model that picks its epoch or its settings, on a fold that the pipeline gives it."""
    constructors = {task: lazily(f"thetakit.factor:{estimator}")}
    return ModelSpec(name, summary, constructors, Abilities(folds=10), {"validation_fraction": 0, **fixed})


_SPECS = (
    _self_tuning(
        "mf", "Matrix factorisation by gradient descent. For millions of ratings.", "regression", "MatrixFactorization"
    ),
    ModelSpec(
        "pmf",
        "Probabilistic matrix factorisation. Needs no tuning and gives intervals.",
        {"regression": lazily("thetakit.factor:ProbabilisticMF")},
    ),
    _self_tuning(
        "fm", "Factorisation machine on ids, with features of users and items.", "regression", "FMRecommender"
    ),
    # Given its fold, EASE has nothing random to set.
    _self_tuning(
        "ease", "Ranks items for clicks or purchases by which items go together.", "ranking", "EASE", random_state=0
    ),
    _self_tuning("als", "Ranks items for clicks or purchases by vectors. For many items.", "ranking", "ImplicitALS"),
)
MODELS = {spec.name: spec for spec in _SPECS}


def choose_rating_model(ratings: int, *, features: bool) -> tuple[str, str]:
    if features:
        return "fm", "it is the model that can use features."
    if ratings <= _MOST_RATINGS_TO_SAMPLE:
        return "pmf", f"up to {_MOST_RATINGS_TO_SAMPLE:,} ratings sampling takes seconds and needs no tuning."
    return "mf", f"past {_MOST_RATINGS_TO_SAMPLE:,} ratings it is much the fastest."


def choose_ranker(users: int, items: int) -> tuple[str, str]:
    if not fits_in_memory(4 * items**2):
        return "als", f"{items:,} items are too many for ease, whose weights would not fit in memory."
    if min(users, items) > _LARGEST_EASE:
        return "als", f"with more than {_LARGEST_EASE:,} users and items ease is slow."
    return "ease", "it usually ranks best, and these items fit in memory."


def ease_fits(users: int, items: int) -> bool:
    return fits_in_memory(4 * min(users, items) ** 2)
