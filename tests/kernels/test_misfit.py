from collections import Counter
from itertools import permutations, product
from math import comb

import jax
import numpy as np
import pytest
from scipy.stats import chisquare

import nashduel as nd

CHAINS = 6000


def keys():
    return jax.random.split(jax.random.key(0), CHAINS)


def assert_drawn_from(draws, weights):
    seen = Counter(tuple(draw) for draw in np.reshape(draws, (CHAINS, -1)).tolist())
    assert seen.keys() == weights.keys()
    expected = np.array([weights[state] for state in seen])
    assert chisquare(list(seen.values()), CHAINS * expected / expected.sum()).pvalue > 1e-3


def test_votes_reach_their_distribution_given_the_scores():
    wins = np.array([[0, 2, 0, 1], [1, 0, 2, 0], [2, 0, 0, 1], [0, 0, 1, 0]])
    upper = np.triu_indices(4, 1)
    votes, weights = (wins + wins.T)[upper], {}
    for won in product(*map(range, votes + 1)):
        other = np.zeros_like(wins)
        other[upper], other.T[upper] = won, votes - won
        if (other.sum(axis=1) == wins.sum(axis=1)).all():
            weights[tuple(other.ravel())] = np.prod(list(map(comb, votes, won)))
    assert_drawn_from(nd.misfit.reshuffle_votes(keys(), wins, 60), weights)


@pytest.mark.parametrize(
    "tiers", [[[0, 1, 2]] * 4, [[0, 1, 2], [0, 1, 2], [0, 0, 1], [0, 1, 1]]], ids=["strict", "ties"]
)
def test_rankings_reach_their_distribution_given_the_scores(tiers):
    order, tiers = np.array([[0, 1, 2], [2, 1, 0], [1, 2, 0], [0, 2, 1]]), np.array(tiers)
    rewards = np.array([0.7, 0.0, -0.4])

    def ranks(order):
        return np.take_along_axis(np.broadcast_to(tiers, order.shape), order.argsort(-1), -1)

    def scores(order):
        return np.sign(ranks(order)[:, :, None] - ranks(order)[:, None]).sum(axis=(0, 2))

    weights = {}
    for other in map(np.array, product(permutations(range(3)), repeat=4)):
        if all(scores(other) == scores(order)):
            rivalry = np.exp(rewards)[other][:, ::-1].cumsum(axis=1)
            weights[tuple(other.ravel())] = 1 / rivalry.prod()
    start = order
    if (tiers != np.arange(3)).any():
        # With ties the chain mixes slowly. What a test needs is that it keeps its distribution.
        chances = np.array(list(weights.values()))
        start = np.random.default_rng(0).choice(list(weights), CHAINS, p=chances / chances.sum())
    start = np.broadcast_to(start.reshape(-1, 4, 3), (CHAINS, 4, 3))
    drawn = nd.misfit.reshuffle_rankings(keys(), start, tiers, rewards, 200)
    assert (drawn != start).any(axis=(1, 2)).mean() > 0.5
    assert_drawn_from(drawn, weights)


def test_drawn_rewards_have_the_true_spread_despite_ties():
    rng = np.random.default_rng(0)
    order = (rng.normal(0, 2, (512, 1, 5)) - rng.gumbel(size=(512, 4, 5))).argsort(-1)
    tiers = (rng.random(order.shape) > 0.3).cumsum(-1)
    order = np.take_along_axis(order, np.lexsort((order, tiers)), -1)
    drawn = nd.misfit.draw_hidden(jax.random.key(0), order, tiers, np.zeros((512, 5)))
    assert drawn.rewards.std() == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(("a_pair", "tie_rate"), [(12, 0.0), (12, 0.3), (1e9, 0.0)])
def test_the_noise_floor_has_the_deviances_moments(a_pair, tie_rate):
    rng = np.random.default_rng(0)
    rewards = rng.normal(size=(2048, 6))
    votes = np.triu(rng.poisson(a_pair, (2048, 6, 6)), 1)
    ties = rng.binomial(votes, tie_rate)
    won = rng.binomial(votes - ties, 1 / (1 + np.exp(rewards[:, None] - rewards[:, :, None])))
    wins, ties = won + (votes - ties - won).swapaxes(1, 2), ties + ties.swapaxes(1, 2)
    floor = nd.misfit.noise_floor(wins, ties)
    z = (floor.deviance - floor.mean) / floor.variance**0.5
    assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.07)
    deviance = 2 * nd.bradley_terry(wins + ties / 2).misspecification * votes.sum((1, 2)) / 15
    np.testing.assert_allclose(floor.deviance, deviance, atol=1e-3)
