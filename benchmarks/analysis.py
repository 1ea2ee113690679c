"""Nash, Bradley–Terry and tournament kernels beside their fastest peers."""

import numpy as np
from scipy.special import softmax

import nashduel as nd
import peers
from harness import compare, rankings, shares

SAMPLE = {8: 200, 32: 100, 128: 30}


def same_policy(tolerance):
    def check(ours, theirs, p):
        assert ours.converged
        np.testing.assert_allclose(ours.policy, theirs, atol=tolerance)

    return check


def same_rewards(ours, theirs, wins):
    assert ours.converged
    np.testing.assert_allclose(ours.rewards, theirs, atol=1e-4)


def same_smith_set(ours, theirs, p):
    np.testing.assert_array_equal(ours.smith_set, theirs)


def nash():
    highs = {"highspy": peers.nash_highspy}
    for n, goal in {8: 150, 32: 60, 128: 50}.items():
        work = f"Nash, 5 rankings of {n}"
        yield compare(work, nd.nash, [shares(n, 5)], highs, same_policy(1e-6), goal, SAMPLE[n])


def ties():
    clarabel = {"cvxpy, Clarabel": peers.nash_cvxpy}
    for n, goal in {8: 200, 32: 150}.items():
        work = f"Nash with ties, 4 rankings of {n}"
        yield compare(work, nd.nash, [shares(n, 4)], clarabel, same_policy(1e-3), goal, SAMPLE[n])


def dense():
    upper = np.triu(np.random.default_rng(0).uniform(-0.5, 0.5, (1000, 1000)), 1)
    p, highs = 0.5 + upper - upper.T, {"highspy": peers.nash_highspy}
    yield compare("Nash, one dense game of 1,000", nd.nash, [p[None]], highs, same_policy(1e-6), 30)


def bradley_terry():
    fitters = {"evalica": peers.rewards_evalica, "choix": peers.rewards_choix}
    for n, goal in {8: 100, 32: 25, 128: 8}.items():
        wins = rankings(n, 5)
        # The peers need an estimate to exist, so those prompts come first, where they sample.
        wins = wins[np.argsort([not peers.has_estimate(x) for x in wins], stable=True)]
        work = f"Bradley–Terry, 5 rankings of {n}"
        yield compare(work, nd.bradley_terry, [wins], fitters, same_rewards, goal, SAMPLE[n])


def near_shares(ours, theirs, wins):
    """Expectation propagation has no pair effects, so the two agree only roughly."""
    assert ours.converged
    np.testing.assert_allclose(ours.target, softmax(theirs), atol=0.06)


def posterior():
    choix = {"choix, `ep_pairwise`": peers.posterior_choix}
    for n, sample in {8: 20, 32: 3}.items():
        work = f"Posterior and uncertainty, 5 rankings of {n}"
        yield compare(work, nd.posterior, [rankings(n, 5)], choix, near_shares, 100, sample)


def tournament():
    scipy = {"SciPy": peers.smith_set_scipy}
    for n, goal in {8: 350, 32: 30, 128: 8}.items():
        work = f"Tournament, 5 rankings of {n}"
        yield compare(work, nd.tournament, [shares(n, 5)], scipy, same_smith_set, goal, SAMPLE[n])


SUITES = [nash, ties, dense, bradley_terry, posterior, tournament]
