import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from thetakit.linear import GLM, GAMClassifier, GAMRegressor, HingeClassifier, LogisticRegression, Perceptron

pytestmark = pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")


@parametrize_with_checks([GLM(), GLM("poisson", 0.01), LogisticRegression(), Perceptron(), HingeClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


class WithoutFolds:
    """The checks fit some hundreds of times, and validating each step would make that five times as slow."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, sample_weight, folds=[])


class QuickRegressor(WithoutFolds, GAMRegressor):
    pass


class QuickClassifier(WithoutFolds, GAMClassifier):
    pass


@parametrize_with_checks(
    [QuickRegressor(pairs=0), QuickClassifier(pairs=0)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Weights divide the variance, and stand for no further rows."
    },
)
def test_scikit_learn_checks_of_additive_models(estimator, check):
    check(estimator)
