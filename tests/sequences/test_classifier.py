import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from thetakit import InputError, ThetakitWarning
from thetakit.data.sequences import Channels, as_sequences
from thetakit.neural import SequenceClassifier
from thetakit.neural._recurrent.networks import gradient_by_lag
from thetakit.neural.preprocessing import tokenise

SMALL = {"hidden_size": 8, "epochs": 3}


def ramps(count, seed=0):
    """Rising and falling lines over the same values, so that only their order tells them apart."""
    rng = np.random.default_rng(seed)
    labels = np.array(["up", "down"] * (count // 2))
    lines = [np.linspace(-1, 1, rng.integers(3, 12))[:: 1 if label == "up" else -1] for label in labels]
    return [np.column_stack([500 + 100 * line, rng.normal(size=len(line))]) for line in lines], labels


@pytest.mark.parametrize("settings", [{"model": "rnn"}, {"model": "lstm"}, {}, {"reset_after": True, "num_layers": 2}])
def test_every_cell_learns_the_order_of_steps(settings):
    assert SequenceClassifier(hidden_size=8, epochs=15, **settings).fit(*ramps(64)).score(*ramps(40, seed=1)) > 0.95


@pytest.mark.parametrize("model", ["rnn", "gru", "lstm"])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_a_short_sequence_is_the_same_alone_beside_a_long_one_and_padded(model, bidirectional):
    fitted = SequenceClassifier(model, bidirectional=bidirectional, num_layers=2, **SMALL).fit(*ramps(8))
    short, long = np.split(np.random.default_rng(0).normal([500, 0], [50, 1], (53, 2)), [3])
    alone = fitted.predict_proba([short])
    np.testing.assert_allclose(fitted.predict_proba([long, short])[1:], alone, atol=1e-6)
    np.testing.assert_array_equal(fitted.predict_proba(np.vstack([short, np.full((4, 2), np.nan)])[None]), alone)


def test_the_gru_remembers_100_steps_and_the_plain_rnn_does_not():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(700, 100, 2)), rng.integers(2, size=700)
    X[:, :, 0] = 0
    X[:, 0, 0] = 2 * y - 1
    settings = {"pooling": "last", "bidirectional": False, "hidden_size": 16, "epochs": 5}
    gru, rnn = (SequenceClassifier(model, **settings).fit(X[:500], y[:500]) for model in ("gru", "rnn"))
    assert gru.score(X[500:], y[500:]) > 0.95 and rnn.score(X[500:], y[500:]) < 0.65
    assert gru.gradients_["before"][99] > 1e6 * rnn.gradients_["before"][99]


@pytest.mark.parametrize("factor", [0.5, 1.5])
def test_the_gradient_of_a_linear_recurrence_is_a_power_of_its_factor(factor):
    cell = torch.nn.RNN(3, 3, bias=False)
    cell.load_state_dict({"weight_ih_l0": torch.eye(3), "weight_hh_l0": factor * torch.eye(3)})
    sizes = gradient_by_lag(cell, torch.zeros(200, 2, 3), torch.tensor([200, 5]))
    np.testing.assert_allclose(sizes, factor ** np.arange(200))


def test_renaming_classes_or_changing_units_changes_nothing():
    X, y = ramps(16)
    first = SequenceClassifier(**SMALL).fit(X, y).predict_proba(X)
    other = [1e12 + 1e6 * sequence for sequence in X]
    renamed = SequenceClassifier(**SMALL).fit(other, (y == "down").astype(int))
    np.testing.assert_allclose(renamed.predict_proba(other)[:, ::-1], first, atol=1e-5)


def test_validation_data_picks_the_epoch_and_fits_nothing():
    (X, y), (X_val, y_val) = ramps(32), ramps(8, seed=1)
    fitted = SequenceClassifier(hidden_size=8, epochs=20).fit(X, y, X_val, y_val[::-1])
    np.testing.assert_allclose(fitted.encoder_.mean, np.vstack(X).mean(axis=0))
    assert fitted.best_epoch_ < 20
    shares = np.where(y_val[::-1, None] == fitted.classes_, 0.95, 0.05)
    loss = -(shares * np.log(fitted.predict_proba(X_val))).sum(axis=1).mean()
    assert loss == pytest.approx(np.nanmin(fitted.history_["validation_loss"]), rel=1e-4)


def test_a_budgeted_fit_can_be_repeated_without_the_clock():
    X, y = ramps(16)
    budgeted = SequenceClassifier(hidden_size=8, epochs=50, time_budget=1e-3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("thetakit.neural._training.schedule.StepBudget.overrun", lambda self: False)
        budgeted.fit(X, y)
    assert budgeted.steps_ < 50
    repeated = clone(budgeted).set_params(time_budget=None, **budgeted.repeat_).fit(X, y)
    np.testing.assert_array_equal(repeated.predict_proba(X), budgeted.predict_proba(X))


def test_clipping_bounds_the_gradient_that_the_optimiser_sees():
    def moved(clip):
        fitted = SequenceClassifier(clip=clip, weight_decay=0, **SMALL).fit(*ramps(8))
        return fitted.network_.head.weight.detach()

    torch.testing.assert_close(moved(1e-14), moved(1e-15))
    assert (moved(None) - moved(1e-14)).abs().max() > 0.01


def test_batches_hold_similar_lengths_and_long_sequences_go_in_small_ones():
    def batches(fitted, X):
        seen = []
        with fitted.network_.register_forward_pre_hook(lambda network, inputs: seen.append(inputs[1].tolist())):
            fitted.predict(X)
        return seen

    fitted = SequenceClassifier(hidden_size=2, epochs=1).fit([[0.0], [1.0]], [0, 1])
    assert batches(fitted, [np.ones(length) for length in [2, 40] * 256]) == [[2] * 256, [40] * 256]
    fitted._steps_a_batch = lambda: 100
    assert batches(fitted, [np.ones(50)] * 4) == [[50, 50]] * 2


def test_it_works_in_scikit_learn_on_a_plain_matrix():
    X = np.random.default_rng(0).normal(size=(40, 5)) + np.arange(40)[:, None] % 2 * 4
    assert cross_val_score(SequenceClassifier(hidden_size=8, epochs=20), X, np.arange(40) % 2, cv=2).min() > 0.9
    with pytest.raises(NotFittedError):
        SequenceClassifier().predict(X)


def test_missing_values_are_interpolated_with_a_warning():
    with pytest.warns(ThetakitWarning, match="1 sequence"):
        (filled,) = Channels(np.zeros(2), np.ones(2)).encode(as_sequences([[[1, None], [None, None], [3, None]]]))
    assert filled.tolist() == [[1, 0], [2, 0], [3, 0]]


def test_words_in_scripts_with_and_without_spaces():
    assert tokenise("Très BON, 非常好！ＯＫ नमस्ते", "word") == ["très", "bon", ",", "非", "常", "好", "!", "ok", "नमस्ते"]


@pytest.mark.parametrize("tokens", ["word", "character"])
def test_texts_that_differ_only_in_order(tokens):
    texts, labels = ["狗咬人", "人咬狗", "dog bites man", "man bites dog"] * 4, ["usual", "news"] * 8
    fitted = SequenceClassifier(tokens=tokens, hidden_size=16, epochs=60).fit(texts, labels)
    assert fitted.predict(["今天人咬狗", "Dog  bites MAN"]).tolist() == ["news", "usual"]
    with pytest.warns(ThetakitWarning, match="can only guess"):
        fitted.predict(["☃"])


@pytest.mark.parametrize("texts", [["bb", "Bb", "BB"], ["Cc1ccccc1O", "CC1CCCCC1O", "CCl"]])
def test_letter_case_is_kept_where_it_carries_meaning(texts):
    fitted = SequenceClassifier(hidden_size=8, epochs=40).fit(texts * 6, [0, 1, 2] * 6)
    restored = clone(fitted)
    restored.restore_state(fitted.saved_state())
    assert restored.predict(texts).tolist() == [0, 1, 2]


def test_capitals_of_ordinary_names_are_ignored():
    fitted = SequenceClassifier(**SMALL).fit(["Anna", "OTTO", "emma", "Jean-Luc"], [0, 1, 0, 1])
    np.testing.assert_allclose(*fitted.predict_proba(["Anna", "aNNA"]), atol=1e-6)


def test_single_words_are_read_by_character():
    assert SequenceClassifier(**SMALL).fit(["anna", "otto", "emma", "hugo"], [0, 1, 0, 1]).encoder_.unit == "character"


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        ([[1.0], []], {}, "Sequence 1 is empty"),
        (["a", " "], {}, "Sequence 1 is empty"),
        ([np.ones((3, 2)), np.ones((3, 4))], {}, "Sequence 1 has 4 channel"),
        ([[1.0], [np.inf]], {}, "Sequence 1 holds an infinite"),
        ([[1.0], np.ones(100_001)], {}, "past the limit"),
        (["a", [1.0]], {}, "Sequence 1 is not text"),
        ([[1.0], [2.0], [3.0]], {}, "3 sequences and 2 labels"),
        ([[1.0], [2.0]], {"model": "lstm", "reset_after": True}, "no reset gate"),
        ([[1.0], [2.0]], {"tokens": "word"}, "tokens applies to texts"),
        (["a", "b"], {"noise": 0.1}, "noise applies"),
        (["a", "b"], {"bidirectional": "no"}, "true or false"),
    ],
)
def test_bad_input_is_named(X, settings, message):
    with pytest.raises(InputError, match=message):
        SequenceClassifier(**settings).fit(X, [0, 1])
