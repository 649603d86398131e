"""The heads on plain arrays, against scikit-learn, torch and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, KFold
from torch.nn import functional

from thetakit import ThetakitWarning
from thetakit.vision import attention_head, iterative_head, pooled_head
from thetakit.vision.heads import fit_heads
from thetakit.vision.problem import Problem


def problem_of(task, targets, folds=4, weights=None, groups=None, **fields):
    count = len(targets)
    outputs = {"classes": int(targets.max()) + 1, "labels": targets.shape[-1], "number": 1}[task]
    splits = (KFold(folds) if groups is None else GroupKFold(folds)).split(targets, groups=groups) if folds else ()
    return Problem(
        task, targets, outputs, np.ones(count) if weights is None else weights, np.arange(count), list(splits), **fields
    )


def scores_of(heads, pooled, tokens=None):
    scores = pooled @ heads.weights[:, 1:].T + heads.weights[:, 0]
    return scores if heads.attention is None else scores + heads.attention.scores(tokens)


def standardised(features):
    return (features - features.mean(axis=0)) / features.std(axis=0) / features.shape[1] ** 0.5


@pytest.mark.parametrize("task", ["classes", "labels", "number"])
def test_the_attention_heads_gradient_is_torchs(task):
    rng = np.random.default_rng(0)
    outputs = 1 if task == "number" else 3
    tokens, weights = rng.normal(size=(5, 7, 6)), rng.random(5)
    targets = {"classes": np.eye(3)[[0, 1, 2, 1, 0]], "labels": rng.integers(2, size=(5, 3)) + 0.0}.get(
        task, rng.normal(size=(5, 1))
    )
    arrays = [rng.normal(size=shape) for shape in ((2, 6), (2, 6, outputs), (outputs,))]
    queries, values, bias = parameters = [torch.tensor(array, requires_grad=True) for array in arrays]
    given_tokens = torch.tensor(tokens)
    means = functional.scaled_dot_product_attention(queries.expand(5, -1, -1), given_tokens, given_tokens, scale=1)
    scores, truth = torch.einsum("nqw,qwo->no", means, values) + bias, torch.tensor(targets)
    losses = {
        "classes": lambda: functional.cross_entropy(scores, truth, reduction="none"),
        "labels": lambda: functional.binary_cross_entropy_with_logits(scores, truth, reduction="none").sum(dim=1),
        "number": lambda: ((scores - truth) ** 2).sum(dim=1) / 2,
    }[task]()
    (losses @ torch.tensor(weights)).backward()
    for ours, theirs in zip(attention_head.gradients(task, tokens, targets, weights, arrays), parameters, strict=True):
        assert ours == pytest.approx(theirs.grad.numpy(), abs=1e-9)
    head = attention_head.AttentionHead(arrays[0], arrays[1], np.zeros(6))
    assert head.scores(tokens) + arrays[2] == pytest.approx(scores.detach().numpy(), abs=1e-5)
    assert head.evidence(tokens).sum(axis=2) == pytest.approx(head.scores(tokens), abs=1e-5)


@settings(max_examples=8, deadline=None)
@given(st.integers(0, 1000), st.integers(2, 5))
def test_the_weights_are_judged_by_refits_without_each_fold(seed, folds):
    rng = np.random.default_rng(seed)
    groups, y, weights = rng.normal(size=(3, 20, 4)), rng.normal(size=20), rng.uniform(0.5, 2, 20)
    problem, kernels, point = problem_of("number", y, folds, weights), groups @ groups.mT, rng.normal(size=4) / 2

    def by_refitting(logarithms):
        shares = np.exp(logarithms[:3]) / np.exp(logarithms[:3]).sum()
        features = np.hstack(
            [*(groups * np.sqrt(5 * np.exp(logarithms[3]) * shares)[:, None, None]), np.full((20, 1), 10)]
        )
        targets, squares = (y - y.mean()) / y.std(), 0
        for train, held in problem.folds:
            ridge = Ridge(1, fit_intercept=False).fit(features[train], targets[train], problem.weights[train])
            squares += problem.weights[held] @ (ridge.predict(features[held]) - targets[held]) ** 2
        return 10 * np.log(squares) + logarithms @ logarithms / 2

    value, gradient = pooled_head.held_out_error(point, kernels, problem)
    assert value == pytest.approx(by_refitting(point), abs=1e-4)
    assert gradient == pytest.approx(approx_fprime(point, by_refitting, 1e-6), abs=2e-3)


@pytest.mark.parametrize("most_for_kernel", [4000, 10], ids=["by kernel", "by moments"])
def test_one_group_is_scikit_learns_ridge_and_so_are_its_folds(most_for_kernel, monkeypatch):
    monkeypatch.setattr(pooled_head, "MOST_ROWS_FOR_KERNEL", most_for_kernel)
    monkeypatch.setattr(pooled_head, "ROWS_FOR_WEIGHTS", 100 if most_for_kernel > 10 else 30)
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(5, rng.uniform(1, 9, 30), (60, 30)), rng.integers(3, size=60), 1.0 + np.arange(60) % 4
    problem, Z = problem_of("classes", y, weights=weights), standardised(X)
    fit = pooled_head.fit_pooled(X, [30], problem, alpha=0.01)

    def reference(rows):
        return Ridge(0.01 * 60).fit(Z[rows], np.eye(3)[y[rows]], weights[rows] / weights.mean())

    assert X @ fit.weights[:, 1:].T + fit.weights[:, 0] == pytest.approx(reference(np.arange(60)).predict(Z), abs=1e-3)
    for train, held in problem.folds:
        assert fit.held_out[held] == pytest.approx(reference(train).predict(Z[held]), abs=1e-3)


def test_the_cross_entropy_gives_scikit_learns_logistic_regressions():
    rng = np.random.default_rng(0)
    y, weights = rng.integers(3, size=60), 1.0 + np.arange(60) % 4
    X = rng.normal(size=(60, 80)) + rng.normal(size=(3, 80))[y] / 3
    problem, Z = problem_of("classes", y, weights=weights), standardised(X)
    fit = iterative_head.fit_iteratively(X, [80], problem, "cross_entropy", alpha=0.01)

    def reference(rows):
        return LogisticRegression(C=1 / (0.01 * weights[rows].sum()), tol=1e-8).fit(Z[rows], y[rows], weights[rows])

    scores = X @ fit.weights[:, 1:].T + fit.weights[:, 0]
    assert scores == pytest.approx(reference(np.arange(60)).decision_function(Z), abs=0.02)
    for train, held in problem.folds:
        assert fit.held_out[held] == pytest.approx(reference(train).decision_function(Z[held]), abs=0.02)


def test_a_weak_penalty_is_solved_as_closely_as_a_strong_one_or_the_head_says_that_it_is_not(monkeypatch):
    """Classes that can be told apart have a tiny loss, also far from the optimum. That head predicts much worse."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1500)
    # As a backbone's features, these vary far more along some axes than along others.
    X = (rng.normal(size=(1500, 200)) + 0.6 * rng.normal(size=(3, 200))[y] * (np.arange(200) < 20)) / np.arange(1, 201)
    X, problem = X @ np.linalg.qr(rng.normal(size=(200, 200)))[0], problem_of("classes", y[:300], folds=0)
    fit = iterative_head.fit_iteratively(X[:300], [200], problem, "cross_entropy", alpha=1e-7 / 300)
    scaled = (X - X[:300].mean(axis=0)) / X[:300].std(axis=0) / 200**0.5
    reference = LogisticRegression(C=1e7, tol=1e-12, solver="newton-cg").fit(scaled[:300], y[:300])
    assert np.mean((X @ fit.weights[:, 1:].T + fit.weights[:, 0]).argmax(axis=1) == reference.predict(scaled)) > 0.98
    monkeypatch.setattr(iterative_head, "_MOST_ITERATIONS", 2)
    with pytest.warns(ThetakitWarning, match="still falling after 2 steps"):
        iterative_head.fit_iteratively(X[:300], [200], problem, "cross_entropy")


def test_the_group_that_knows_the_class_outweighs_one_that_knows_only_the_patient():
    rng = np.random.default_rng(0)
    patients = np.arange(160) // 4
    y = rng.integers(2, size=40)[patients]
    telling = rng.normal(size=(160, 40)) + 0.4 * y[:, None]
    features = np.hstack([rng.normal(size=(40, 40))[patients] + rng.normal(size=(160, 40)) / 10, telling])
    of_patient, of_class = pooled_head.group_weights(features, [40, 40], problem_of("classes", y, groups=patients))
    assert of_class > 5 * of_patient


def test_held_out_scores_know_nothing_of_labels_drawn_by_lot():
    """With twenty groups and thirty pictures, weights that had seen the fold would find one that fits it."""
    rng, accuracies = np.random.default_rng(0), []
    for _ in range(12):
        y = rng.permutation(np.arange(30) % 2)
        fit = pooled_head.fit_pooled(rng.normal(size=(30, 60)), [3] * 20, problem_of("classes", y, 5))
        accuracies.append(np.mean(fit.held_out.argmax(axis=1) == y))
    assert np.mean(accuracies) < 0.53


@pytest.mark.parametrize("task", ["classes", "labels", "number"])
def test_attention_finds_evidence_in_one_patch_that_the_mean_drowns(task):
    rng = np.random.default_rng(0)
    sign, tokens = np.arange(300) % 2, rng.normal(size=(300, 60, 48))
    mark, direction = rng.normal(size=(2, 48))
    tokens[np.arange(300), rng.integers(60, size=300)] += 2 * mark + (sign[:, None] - 0.5) * direction
    tokens = np.rint(10 * tokens).astype(np.int8)
    targets = {"classes": sign, "labels": np.c_[sign, 1 - sign] > 0, "number": 100 + 7.0 * sign}[task]
    pooled, problem = tokens.mean(axis=1), problem_of(task, targets[:200], 2)

    def accuracy(heads):
        scores = scores_of(heads, pooled[200:], tokens[200:])
        said = {"classes": scores.argmax(axis=1), "labels": scores[:, 0] > 0, "number": scores[:, 0] > 103.5}[task]
        return np.mean(said == sign[200:])

    both = fit_heads(problem, pooled[:200], [48], attention_head.fit_attention(tokens[:200], problem))
    assert accuracy(both) > 0.9 > 0.75 > accuracy(fit_heads(problem, pooled[:200], [48]))
    assert both.attention_share > 0.5


def test_tokens_that_say_nothing_get_little_weight():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    pooled, problem = rng.normal(size=(200, 10)) + 0.7 * y[:, None], problem_of("classes", y, 2)
    heads = fit_heads(problem, pooled, [10], attention_head.fit_attention(rng.normal(size=(200, 4, 8)), problem))
    assert heads.attention_share < 0.2
    assert np.mean(heads.held_out.argmax(axis=1) == y) > 0.75


def test_rows_outside_the_sample_are_scored_by_the_head_that_did_not_see_their_group():
    rng, patients = np.random.default_rng(0), np.arange(240) // 4
    y, tokens = rng.integers(2, size=60)[patients], rng.normal(size=(60, 3, 200))[patients]
    sample, rest = np.arange(0, 240, 2), np.arange(1, 240, 2)
    fit = attention_head.fit_attention(tokens[sample], problem_of("classes", y, 2, groups=patients), sample)
    assert fit.out_of_fold(tokens[rest], rest) == pytest.approx(fit.held_out[sample], abs=1e-5)
    assert np.mean((fit.head.scores(tokens) + fit.bias).argmax(axis=1) == y) > 0.85
    assert np.mean(fit.held_out[sample].argmax(axis=1) == y[sample]) < 0.7


def test_grades_gain_from_their_order():
    rng = np.random.default_rng(0)
    y = np.arange(1100) % 5
    pooled = rng.normal(size=(1100, 30)) + y[:, None] * rng.normal(size=30) / 2
    problem = problem_of("classes", y[:100])

    def accuracy(problem):
        return np.mean(scores_of(fit_heads(problem, pooled[:100], [30]), pooled[100:]).argmax(axis=1) == y[100:])

    assert accuracy(replace(problem, grades=np.arange(5))) > accuracy(problem) + 0.1
