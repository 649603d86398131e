import numpy as np
import pytest

from thetakit import InputError, ThetakitWarning
from thetakit.data.dataset import Dataset
from thetakit.data.labels import known_class, with_label_matrix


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
