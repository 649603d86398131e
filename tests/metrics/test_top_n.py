import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from thetakit import InputError, ThetakitWarning
from thetakit.metrics import ndcg_at_k, recall_at_k


def test_known_values_leave_out_a_user_with_nothing_to_find():
    relevant, lists = [{"a", "b"}, set(), {"z"}], [["x", "a", "b"], ["a"], ["y"]]
    assert recall_at_k(relevant, lists, k=2) == 0.25
    assert ndcg_at_k(relevant, lists, k=2) == pytest.approx(1 / math.log2(3) / (1 + 1 / math.log2(3)) / 2)


@given(st.sets(st.integers(0, 11), min_size=1), st.permutations(range(12)), st.integers(1, 12))
def test_ndcg_equals_scikit_learn(relevant, ranked, k):
    expected = ndcg_score([np.isin(ranked, list(relevant))], [np.arange(12, 0, -1)], k=k)
    assert ndcg_at_k([relevant], [ranked], k=k) == pytest.approx(expected)


def test_nothing_relevant_is_undefined_and_a_repeat_is_refused():
    with pytest.warns(ThetakitWarning, match="no user has a relevant item"):
        assert math.isnan(recall_at_k([[]], [[1]]))
    with pytest.raises(InputError, match="twice"):
        ndcg_at_k([[1]], [[1, 1]])
