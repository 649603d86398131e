import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import thetakit
from thetakit import InputError, ThetakitWarning
from thetakit.data.dataset import Dataset
from thetakit.data.labels import known_class, respelt, with_label_matrix
from thetakit.data.schema import Column


def test_labels_that_training_lacks_stay_in_the_truth():
    held = Dataset(np.zeros((2, 1)), np.arange(2), np.fromiter([("cat", "new"), ("dog",)], object))
    with pytest.warns(ThetakitWarning, match="'new'.*count as missed"):
        marked = with_label_matrix(held, ["cat", "dog"])
    assert marked.label_names.tolist() == ["cat", "dog", "new"] and marked.y.tolist() == [[1, 0, 1], [0, 1, 0]]


def test_a_class_is_named_in_any_spelling_that_leaves_no_doubt():
    classes = ["1", "BB", "Bb", "yes"]
    assert [known_class(name, classes) for name in ("YES", "+1", 1.0, "Bb")] == ["yes", "1", "1", "Bb"]
    with pytest.raises(InputError, match="no class 'bb'"):
        known_class("bb", classes)


@given(st.sets(st.integers(0, 120), min_size=1), st.integers(1, 5), st.integers(1, 5))
def test_leading_zeros_make_no_other_class(numbers, width, other_width):
    held, known = (np.array([f"{number:0{digits}}" for number in numbers], object) for digits in (width, other_width))
    assert respelt(held, known).tolist() == known.tolist()


def test_leading_zeros_count_where_one_source_has_both_spellings():
    assert respelt(np.array(["7", "07", "8"], object), ["07", "08"]).tolist() == ["7", "07", "08"]
    assert respelt(np.array(["007", "8"], object), ["07", "7", "8"]).tolist() == ["007", "8"]


def test_predictions_may_lose_the_zeros_of_the_truth():
    frame = pd.DataFrame({"truth": ["01", "02", "10"] * 5, "said": ["1", "2", "10"] * 5})
    assert thetakit.score(frame, truth="truth", prediction="said")["metrics"]["accuracy"]["value"] == 1


def test_a_padded_class_in_a_later_table():
    target = Column("y", "category", ["01", "02", "10"])
    assert target.read_target(pd.Series([2, 10, 1])).tolist() == ["02", "10", "01"]
