"""The leaderboard's kernels against automatic differentiation and plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nashduel import leaderboard as lb

ROWS, ITEMS, SIZE = 2**14, 40, 64


def duels(random, rows, items, covariates=0, davidson=False):
    a = random.integers(items, size=rows)
    pair = np.array([a, (a + random.integers(1, items, rows)) % items], np.int32)
    share, weight = random.choice([0, 0.5, 1], rows), random.uniform(0.5, 2, rows)
    x = random.normal(size=(covariates, rows))
    return lb.Duels(pair, share, weight, x, share == 0.5 if davidson else None)


def rankings(random):
    place = np.array([[0, 1, 2, 3, 4], [0, 0, 1, 2, 2], [0, 1, 1, -1, -1], [0, 0, -1, -1, -1]]).T
    return lb.Rankings(np.zeros_like(place), place, np.ones(4))


@pytest.mark.parametrize(
    "make",
    [lambda r: duels(r, 4, 3, 2), lambda r: duels(r, 4, 3, 2, davidson=True), rankings],
    ids=["half", "davidson", "plackett-luce"],
)
def test_scores_and_information_are_the_derivatives_of_the_loss(make):
    random = np.random.default_rng(0)
    table = make(random)
    values = random.normal(size=(len(table.items) + table.coefficients, 4))
    block = np.zeros(values.shape, int)

    @jax.jit
    def both(table, values):
        def loss(values):
            return table.loss(values, block).sum()

        hessian = jnp.einsum("irjr->ijr", jax.hessian(loss)(values))
        return table.terms(values, block), (-jax.grad(loss)(values), hessian)

    for ours, automatic in zip(*both(table, values), strict=True):
        np.testing.assert_allclose(ours, automatic, atol=1e-12)


@pytest.fixture(scope="module")
def fitted():
    with jax.enable_x64(True):
        table = duels(np.random.default_rng(1), ROWS, ITEMS, covariates=1)
        return table, lb.estimate(table, SIZE)


@pytest.mark.parametrize(
    "lengths",
    [[], [3] * 1000 + [2] * 1500, [4096] * 4, [900] + [5] * 700 + [3] * 500],
    ids=["single", "short", "long", "mixed"],
)
def test_the_clustered_sandwich_is_the_textbook_one(fitted, lengths):
    table, estimate = fitted
    lengths = lengths + [1] * (ROWS - sum(lengths))
    cluster = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
    x = np.eye(SIZE)[table.items[0]] - np.eye(SIZE)[table.items[1]]
    x[:, -1] = table.covariates[0]
    p = 1 / (1 + np.exp(-x @ np.asarray(estimate.parameters)))
    curvature = (table.weight * p * (1 - p))[:, None]
    scores, information = np.zeros((2, len(lengths), SIZE))
    np.add.at(scores, cluster, x * (table.weight * (table.share - p))[:, None])
    np.add.at(information, cluster, x**2 * curvature)
    bread = np.linalg.pinv(x.T @ (x * curvature), hermitian=True, rtol=1e-10)

    spread = lb.sandwich(table, estimate, cluster)
    np.testing.assert_allclose(scores.sum(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(spread.covariance, bread @ scores.T @ scores @ bread, atol=1e-8)
    used = information[:, :ITEMS]
    np.testing.assert_allclose(spread.clusters[:ITEMS], used.sum(0) ** 2 / (used**2).sum(0))


@pytest.mark.parametrize(("field", "value"), [("weight", -1), ("share", np.nan)])
def test_bad_values_give_a_status(fitted, field, value):
    table, estimate = fitted
    spoiled = table._replace(**{field: np.append(value, getattr(table, field)[1:])})
    assert estimate.converged
    assert not lb.estimate(spoiled, SIZE).converged
