"""Each compiled kernel against a plain NumPy twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit

from thetakit.data import id_codes
from thetakit.factor import fm_pair_term, mf_objective
from thetakit.factor._conditionals import Conditionals
from thetakit.factor._fm_descent import descend, scores
from thetakit.factor._fm_fitting import Samples
from thetakit.factor._grid import BIAS, BIAS_PENALTY, SQUARES, Grid, Side, deal_items
from thetakit.factor._pairs import Vectors, pair_scores
from thetakit.factor._rows import Rows
from thetakit.factor._simd import padded
from thetakit.factor.top import top_items

seeds, ranks = st.integers(0, 10**6), st.integers(1, 19)


def random_ratings(rng, count, users, items):
    columns = (rng.integers(size, size=count, dtype=np.int32) for size in (users, items))
    return *columns, rng.normal(size=count).astype(np.float32)


def random_vectors(rng, rows, rank):
    vectors = padded(rows, rank)
    vectors[:, :rank] = rng.normal(0, 0.3, (rows, rank))
    return vectors


@given(seeds, st.integers(0, 60))
def test_grouping_is_a_stable_sort(seed, count):
    users, items, values = random_ratings(np.random.default_rng(seed), count, 7, 5)
    grouped, order = Rows.group(users, items, values, 7), np.argsort(users, kind="stable")
    np.testing.assert_array_equal([grouped.row_of_each, *grouped[1:]], [users[order], items[order], values[order]])


@given(st.lists(st.integers(-1, 12), min_size=1, max_size=30))
def test_the_table_of_small_ids_codes_them_as_the_hash_does(ids):
    column = np.array(ids)
    codes, distinct = id_codes._encode_small_integers(column)
    if column.min() < 0 or column.max() >= len(column):
        assert not len(distinct)
    else:
        assert [codes.tolist(), distinct.tolist()] == [part.tolist() for part in id_codes.encode(column, "user")]


@given(seeds, ranks)
def test_pair_scores(seed, rank):
    rng = np.random.default_rng(seed)
    sides = [Vectors(random_vectors(rng, 6, rank), rng.normal(size=6), np.array([1, 4])) for _ in range(2)]
    users, items = rng.integers(-1, 6, (2, 20), np.int32)
    (P, b), (Q, c) = ([np.concatenate([part, [part[[1, 4]].mean(axis=0)]]) for part in side[:2]] for side in sides)
    expected = b[users] + c[items] + (P[users] * Q[items]).sum(axis=1)
    np.testing.assert_allclose(pair_scores(users, items, *sides), expected, atol=1e-5)


def plain_cell(cell, users, items, rate, bias_share, penalty, slowing):
    """Alternates between the cell's halves, and measures each error before the step of the rating before it."""

    def measure(user, item, value):
        biases = users.scalars[user, BIAS] + items.scalars[item, BIAS]
        return biases, users.vectors[user] @ items.vectors[item] - value

    half = (len(cell) + 1) // 2
    order = [cell[place // 2 + place % 2 * half].tolist() for place in range(len(cell))]
    squares, residual = 0, measure(*order[0])[1]
    for (user, item, value), coming in zip(order, [*order[1:], order[-1]], strict=True):
        error = measure(user, item, value)[0] + residual
        residual = measure(*coming)[1]
        p, q = users.vectors[[user]], items.vectors[[item]]
        gradients = mf_objective(p, q, [[0, 0]], [np.vdot(p, q) - error], penalty)[1:]
        for side, row, gradient in zip((users, items), (user, item), gradients, strict=True):
            own = side.scalars[row]
            step = rate / np.sqrt(own[SQUARES])
            side.vectors[row] -= step * gradient[0]
            own[BIAS] -= bias_share * step * (error + own[BIAS_PENALTY] * own[BIAS])
            own[SQUARES] += slowing * error**2
        squares += error**2
    return squares


@pytest.mark.parametrize("rank", [1, 8, 19])
def test_an_epoch_of_matrix_factorisation(rank):
    rng = np.random.default_rng(rank)
    by_user, keep = Rows.group(*random_ratings(rng, 900, 40, 35), 40), rng.random(900) < 0.9
    blocks, slots = deal_items(np.bincount(by_user.columns, minlength=35), rank)
    grid = Grid(by_user, keep, blocks, slots)
    sides = [
        Side(random_vectors(rng, rows, rank), rng.uniform(1, 2, (rows, 4)).astype(np.float32)) for rows in (40, 35)
    ]
    twins = [Side(*(array.astype(float) for array in side)) for side in sides]
    settings = (0.05, 0.4, 0.1, 0.03)

    squares = grid.epoch(*sides, settings, np.random.default_rng(0))

    order, expected, visited = np.random.default_rng(0), 0, []
    partners = order.permutation(grid.blocks)
    for shift in order.permutation(grid.blocks):
        cells = [grid.ratings[slice(*grid.bounds[row, at : at + 2])] for row, at in enumerate(np.roll(partners, shift))]
        for role in ("user", "item"):
            owned = [set(cell[role]) for cell in cells]
            assert sum(map(len, owned)) == len(set.union(*owned))
        expected += sum(plain_cell(cell, *twins, *settings) for cell in cells if len(cell))
        visited += np.concatenate(cells).tolist()
    kept = (by_user.row_of_each[keep], slots[by_user.columns[keep]], by_user.values[keep])
    assert sorted(visited) == sorted(zip(*kept, strict=True))
    assert squares == pytest.approx(expected, rel=1e-4)
    for found, twin in zip([*sides[0], *sides[1]], [*twins[0], *twins[1]], strict=True):
        np.testing.assert_allclose(found, twin, atol=1e-4)


def plain_conditional(rows, row, other, centre, penalties, biases):
    """The mean of a row's vector, the precision over σ², and the design and targets that they came from."""
    entries, rank = slice(*rows.starts[row : row + 2]), other.rank
    vectors = other.draws[rows.columns[entries]].astype(float)
    design = np.column_stack([vectors[:, :rank], np.ones(len(vectors))])[:, : rank + biases]
    targets, prior = rows.values[entries] - vectors[:, rank], np.diag(penalties[: rank + biases])
    precision = design.T @ design + prior
    return np.linalg.solve(precision, design.T @ targets + prior @ centre[: rank + biases]), precision, design, targets


@given(seeds, ranks, st.booleans())
def test_least_squares_for_each_row(seed, rank, biases):
    rng = np.random.default_rng(seed)
    rows = Rows.group(*random_ratings(rng, 60, 11, 9), 11)
    users, items = (Conditionals(side, rank, biases, 0, "side") for side in (rows, rows.transposed(9)))
    items.draws[:] = 0
    items.draws[:, : rank + biases] = rng.normal(size=(9, rank + biases))
    centres, penalties = random_vectors(rng, 11, rank + 1), rng.uniform(0.5, 2, rank + 1)
    squares, expected = users.update(items, centres, penalties, 0.0), 0
    for row in range(11):
        mean, _, design, targets = plain_conditional(rows, row, items, centres[row], penalties, biases)
        np.testing.assert_allclose(users.draws[row, : len(mean)], mean, atol=2e-4)
        expected += np.square(design @ mean - targets).sum()
    assert squares == pytest.approx(expected, rel=1e-3)


def test_gibbs_draws_have_the_conditional_mean_and_covariance():
    rng, copies, noise = np.random.default_rng(0), 20_000, 0.7
    same = np.tile(np.arange(5, dtype=np.int32), copies), np.tile(rng.normal(size=5).astype(np.float32), copies)
    rows = Rows(np.arange(copies + 1) * 5, *same)
    users, items = (Conditionals(side, 2, True, 0, "side") for side in (rows, rows.transposed(5)))
    items.draws[:, :3] = rng.normal(0.5, 1, (5, 3))
    centres, penalties = np.zeros_like(users.draws), np.array([1, 2, 0.5])
    users.update(items, centres, penalties, noise)
    mean, precision, _, _ = plain_conditional(rows, 0, items, centres[0], penalties, True)
    whitened = (users.draws[:, :3] - mean) @ np.linalg.cholesky(precision) / noise
    np.testing.assert_allclose(whitened.mean(axis=0), 0, atol=0.03)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=0.04)


@given(seeds, ranks, st.booleans())
def test_an_epoch_of_a_factorisation_machine(seed, rank, logistic):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(12, 7)) * (rng.random((12, 7)) < 0.5)).astype(np.float32)
    samples, order = Samples.of(sparse.csr_array(X), rng.integers(2, size=12)), rng.permutation(12)
    factors, scalars = random_vectors(rng, 7, rank), rng.uniform(0.1, 1, (7, 4)).astype(np.float32)
    live = [np.array([0.2, 1], np.float32), scalars, factors, np.ones_like(factors)]
    (w0, w0_squares), (w, w_squares, w_penalty, V_penalty) = live[0].astype(float), scalars.T.astype(float)
    V, V_squares, expected = factors.astype(float), np.ones(factors.shape), 0
    before = [x @ w + fm_pair_term(x, V)[0] for x in X[order]]
    np.testing.assert_allclose(scores(*samples.arrays, order, scalars, factors), before, atol=1e-4)

    loss = descend(*samples.arrays, samples.targets, order, logistic, np.array([0.1, 0.05], np.float32), *live)

    for x, y in zip(X[order], samples.targets[order], strict=True):
        pairs, gradient = fm_pair_term(x, V)
        score = w0 + x @ w + pairs
        error = (expit(score) if logistic else score) - y
        expected += np.logaddexp(0, score) - y * score if logistic else error**2
        w_slope = (error * x + w_penalty * w) * (x != 0)
        V_slope = (error * gradient + V_penalty[:, None] * V) * (x != 0)[:, None]
        w0_squares, w_squares, V_squares = w0_squares + error**2, w_squares + w_slope**2, V_squares + V_slope**2
        w0, w = w0 - 0.1 * error / np.sqrt(w0_squares), w - 0.1 * w_slope / np.sqrt(w_squares)
        V = V - 0.05 * V_slope / np.sqrt(V_squares)
    assert loss == pytest.approx(expected, rel=1e-3)
    np.testing.assert_allclose([live[0][0], *scalars[:, 0], *factors.ravel()], [w0, *w, *V.ravel()], atol=1e-4)


@given(seeds, st.integers(1, 40), st.integers(1, 45))
def test_top_items_equal_a_stable_sort_even_with_ties(seed, items, n):
    rng = np.random.default_rng(seed)
    queries, vectors = (rng.integers(-2, 3, (rows, 3)).astype(np.float32) for rows in (9, items))
    offsets, barred = rng.integers(3, size=items), Rows.group(*random_ratings(rng, 40, 9, items), 9)
    spans = np.column_stack([barred.starts[:-1], barred.starts[1:]])
    found, values = top_items(queries, vectors, offsets, n, spans, barred.columns)
    every = queries @ vectors.T + offsets
    every[barred.row_of_each, barred.columns] = -np.inf
    best = np.argsort(-every, axis=1, kind="stable")[:, :n]
    np.testing.assert_array_equal(values, np.take_along_axis(every, best, axis=1))
    np.testing.assert_array_equal(found, np.where(np.isinf(values), -1, best))
