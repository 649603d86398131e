"""The models for tables."""

from thetakit.evaluation.models import Abilities, ModelSpec, lazily

GLMS = ("linear", "poisson", "glm")

_GLM = lazily("thetakit.linear:GLM")
_BY_LIKELIHOOD = Abilities(
    weights=True, offset=True, folds=5, out_of_fold=True, groups=True, calibrated=True, ranks="streamed", averaging=True
)
_NETWORK = Abilities(weights=True, validation=True, budget=True, device=True, ranks="shared", checkpoints=True)

MODELS = {
    spec.name: spec
    for spec in (
        ModelSpec(
            "gam",
            "Additive model: a curve for each column and a few pairs. Its effects can be read.",
            {
                "classification": lazily("thetakit.linear:GAMClassifier"),
                "regression": lazily("thetakit.linear:GAMRegressor"),
            },
            Abilities(weights=True, offset=True, folds=5, out_of_fold=True, groups=True, calibrated=True),
        ),
        ModelSpec(
            "logistic",
            "Logistic regression, or softmax regression for more than two classes.",
            {"classification": lazily("thetakit.linear:LogisticRegression")},
            _BY_LIKELIHOOD,
        ),
        ModelSpec("linear", "Least squares.", {"regression": _GLM}, _BY_LIKELIHOOD, {"family": "gaussian"}),
        ModelSpec(
            "poisson", "Poisson regression, for counts.", {"regression": _GLM}, _BY_LIKELIHOOD, {"family": "poisson"}
        ),
        ModelSpec(
            "glm",
            "Any family, with --set family=gaussian, binomial, poisson, gamma, tweedie or negative-binomial.",
            {"regression": _GLM},
            _BY_LIKELIHOOD,
        ),
        ModelSpec(
            "network",
            "A small neural network, which learns all interactions among columns. It needs no PyTorch.",
            {
                "classification": lazily("thetakit.linear:NetworkClassifier"),
                "regression": lazily("thetakit.linear:NetworkRegressor"),
            },
            Abilities(weights=True, offset=True, validation=True),
        ),
        ModelSpec(
            "ngrams",
            "Linear model of the words, pairs of words and parts of words in a text, beside the other columns.",
            {
                "classification": lazily("thetakit.linear:NgramClassifier"),
                "regression": lazily("thetakit.linear:NgramRegressor"),
            },
            Abilities(weights=True, offset=True, folds=5, out_of_fold=True, calibrated=True),
        ),
        ModelSpec(
            "hinge",
            "Linear classifier with the multi-class hinge loss. Fits in seconds.",
            {"classification": lazily("thetakit.linear:HingeClassifier")},
            Abilities(weights=True, validation=True, budget=True, averaging=True),
            {"calibrate": False, "validation_fraction": 0},
        ),
        ModelSpec(
            "perceptron",
            "The mistake-driven linear classifier, averaged.",
            {"classification": lazily("thetakit.linear:Perceptron")},
            Abilities(weights=True),
            {"calibrate": False},
        ),
        ModelSpec(
            "mlp",
            "Multi-layer perceptron: learns curves and interactions among columns.",
            {
                "classification": lazily("thetakit.neural:MLPClassifier"),
                "regression": lazily("thetakit.neural:MLPRegressor"),
            },
            _NETWORK,
            {"validation_fraction": 0},
        ),
        ModelSpec(
            "fm",
            "Factorisation machine: learns pairs of levels, as click prediction needs.",
            {
                "classification": lazily("thetakit.factor:FMClassifier"),
                "regression": lazily("thetakit.factor:FMRegressor"),
            },
            Abilities(folds=10, calibrated=True),
            {"validation_fraction": 0.1},
        ),
    )
}
