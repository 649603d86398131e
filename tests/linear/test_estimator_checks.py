import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from thetakit.linear import GLM, HingeClassifier, LogisticRegression, Perceptron

pytestmark = pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")


@parametrize_with_checks([GLM(), GLM("poisson", 0.01), LogisticRegression(), Perceptron(), HingeClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
