import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from thetakit.linear import GLM, GAMClassifier, GAMRegressor, HingeClassifier, LogisticRegression, Perceptron

pytestmark = pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")


@parametrize_with_checks([GLM(), GLM("poisson", 0.01), LogisticRegression(), Perceptron(), HingeClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@parametrize_with_checks(
    [GAMRegressor(pairs=0), GAMClassifier(pairs=0)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Weights divide the variance, and stand for no further rows."
    },
)
def test_scikit_learn_checks_of_additive_models(estimator, check):
    check(estimator)
