import pytest

from thetakit import InputError
from thetakit.evaluation.class_order import class_order


@pytest.mark.parametrize(
    ("order", "asked"),
    [
        (["0_healthy", "1_low", "2_very_high"], None),
        (["grade-2", "grade-9", "grade-10"], None),
        (["-1", "0.5", "2", "10"], True),
        (["none", "some", "many"], "none, some,many"),
    ],
)
def test_grades_are_put_in_order(order, asked):
    assert class_order(sorted(order, reverse=True), asked) == order


@pytest.mark.parametrize("classes", [list("0123456789"), ["0_cat", "1_dog", "2_bird"], ["low", "medium", "high"]])
def test_other_classes_have_no_order_unless_asked(classes):
    assert class_order(classes) is None


@pytest.mark.parametrize(("asked", "words"), [(True, "--class-order"), (["low", "high"], "name each class once")])
def test_an_order_that_is_not_known_is_asked_for(asked, words):
    with pytest.raises(InputError) as refusal:
        class_order(["low", "medium", "high"], asked)
    assert words in refusal.value.message
