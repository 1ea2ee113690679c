"""The planner against a brute-force design on the joint posterior of rewards and pair effects."""

from itertools import combinations

import jax
import numpy as np
import pytest
from scipy.special import expit, logit

from nashduel import planning

N = 5
PAIRS = list(combinations(range(N), 2))
CONTRASTS = np.array([np.eye(N)[i] - np.eye(N)[j] for i, j in PAIRS])
# Each pair's log-odds, as a function of the rewards and then the pair effects.
LOG_ODDS = np.hstack([CONTRASTS, np.eye(len(PAIRS))])
UPPER = np.triu_indices(N, 1)


@pytest.fixture(scope="module")
def prompt():
    rng = np.random.default_rng(3)
    rewards = rng.normal(size=N)
    wins = rng.poisson(1.5, (N, N)) * (1.0 - np.eye(N))
    return expit(rewards[:, None] - rewards), wins, rng.dirichlet(np.ones(N))


def covariance(p, votes):
    prior = np.diag([1.5**-2] * N + [0.4**-2] * len(PAIRS))
    return np.linalg.inv(prior + LOG_ODDS.T * (votes * (p * (1 - p))[UPPER]) @ LOG_ODDS)


@pytest.mark.parametrize("goal", ["winner", "target"])
def test_each_step_is_the_best_one(prompt, goal):
    p, wins, focus = prompt
    capacity = np.full((N, N), 3.0)
    with jax.enable_x64(True):
        chosen = planning.next_pairs(
            p, wins, focus, spread=1.5, capacity=capacity, goal=goal, steps=32
        )
    cast, planned = (wins + wins.T)[UPPER], np.zeros(len(PAIRS))
    measured = LOG_ODDS if goal == "winner" else LOG_ODDS * (np.arange(N + len(PAIRS)) < N)

    def variances(planned):
        return np.diag(measured @ covariance(p, cast + planned) @ measured.T)

    weights = np.outer(focus, focus)[UPPER] / (np.sqrt(variances(0)) if goal == "winner" else 1)
    for first, second, gain in list(zip(*map(np.asarray, chosen), strict=True))[:30]:
        gains = [weights @ (variances(planned) - variances(planned + x)) / 2 for x in np.eye(10)]
        best = np.argmax(np.where(planned < 3, gains, 0))
        assert ((first, second), gain) == (PAIRS[best], pytest.approx(gains[best], rel=1e-7))
        planned[best] += 1
    assert not np.asarray(chosen.gain)[30:].any()


def test_draws_have_the_posteriors_mean_and_covariance(prompt):
    p, wins, _ = prompt
    noise = np.random.default_rng(0).normal(size=(20_000, N, N))
    with jax.enable_x64(True):
        drawn = np.asarray(planning.draw_preferences(p, wins, noise, spread=1.5))
    expected = LOG_ODDS @ covariance(p, (wins + wins.T)[UPPER]) @ LOG_ODDS.T
    np.testing.assert_allclose(np.cov(logit(drawn[:, *UPPER]).T), expected, atol=0.04)
    np.testing.assert_allclose(drawn.mean(axis=0), p, atol=0.015)
    np.testing.assert_allclose(drawn + drawn.mT, 1)
