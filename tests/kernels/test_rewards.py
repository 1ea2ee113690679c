import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.special import expit, log_expit, log_softmax, logsumexp, softmax

import nashduel as nd
from nashduel import rewards
from objectives import (
    COUNT,
    LOG_MU,
    LOG_PI,
    MASK,
    MU,
    PI,
    REAL,
    REWARDS,
    N,
    P,
    assert_close,
    assert_only_first_is_nan,
    pad,
    single,
    spoil,
)

TAU = np.linspace(0.05, 0.5, COUNT)
EVERY_PAIR = np.ones((COUNT, N, N), bool)
CHAIN = EVERY_PAIR & (abs(np.subtract.outer(range(N), range(N))) == 1)
CHAIN_AND_SELF = CHAIN | np.eye(N, dtype=bool)


def test_win_rate_is_the_mean_over_observed_pairs_and_the_response_itself():
    assert_close(rewards.win_rate(np.where(np.eye(N), np.nan, P), EVERY_PAIR), P.mean(axis=-1))
    expected = P.mean(axis=-1, where=CHAIN_AND_SELF)
    assert_close(rewards.win_rate(np.where(CHAIN, P, np.nan), CHAIN), expected)
    assert rewards.win_rate(np.array([[0.0]])).tolist() == [0.5]


def test_a_group_with_too_few_verdicts_fails_as_a_whole():
    gap = CHAIN.copy()
    gap[0, 0, 1] = gap[0, 1, 0] = False
    for reward in (
        lambda seen: rewards.win_rate(P, seen),
        lambda seen: rewards.preference_matching(REWARDS, LOG_PI, observed=seen),
        lambda seen: rewards.nash_rs_group(P, LOG_PI, LOG_MU, TAU, seen).rewards,
        lambda seen: rewards.nash_rs_opponents(P, TAU, seen).rewards,
    ):
        assert_only_first_is_nan(reward(gap), reward(CHAIN))
    demanding = rewards.win_rate(P, CHAIN, min_verdicts=spoil(np.ones(COUNT), 2))
    assert_only_first_is_nan(demanding, rewards.win_rate(P, CHAIN))


def test_rewards_equal_up_to_noise_come_back_exactly_equal():
    noise = 1e-8 * np.random.default_rng(0).normal(size=P.shape)
    cycle = 0.5 + 0.3 * (np.roll(np.eye(N), 1, axis=1) - np.roll(np.eye(N), -1, axis=1)) + noise
    uniform = np.ones((COUNT, N))
    for values in (
        rewards.win_rate(cycle, EVERY_PAIR),
        rewards.nash_rs(cycle, uniform, uniform, TAU).rewards,
        rewards.nash_rs_group(cycle, uniform, uniform, TAU, EVERY_PAIR).rewards,
        rewards.nash_rs_opponents(cycle, TAU, EVERY_PAIR).rewards,
        rewards.preference_matching(REWARDS + noise[:, 0], REWARDS - 2000, observed=EVERY_PAIR),
    ):
        assert not np.ptp(np.asarray(values), axis=-1).any()


def test_only_rewards_that_are_close_become_equal():
    scores = np.tile([0, 8e-7, 16e-7, 1e-5, 1], (COUNT, 1))
    settled = rewards.preference_matching(scores, 0 * scores, observed=EVERY_PAIR)[0]
    assert_close(settled - settled[0], [0, 0, 0, 1e-5, 1])


def test_exact_nash_rs_rewards_are_the_gradient_of_the_objective():
    result = rewards.nash_rs(P, PI, LOG_MU - 2000, TAU)
    for k in range(COUNT):
        gradient = approx_fprime(PI[k], lambda pi, k=k: -logsumexp(LOG_MU[k] - pi @ P[k] / TAU[k]))
        assert_close(result.rewards[k], gradient, 1e-5)
        assert_close(result.opponent[k], softmax(LOG_MU[k] - PI[k] @ P[k] / TAU[k]))
    assert_close(result.effective_sample_size, 1 / np.square(result.opponent).sum(axis=-1))
    assert np.isfinite(rewards.nash_rs(P, PI, LOG_MU, TAU * 1e-6).rewards).all()


def test_ascent_on_exact_nash_rs_rewards_reaches_the_nash_policy():
    log_policy, rate = LOG_PI, (TAU**2 / (TAU**2 + 0.25))[:, None]
    for _ in range(2000):
        reward = np.asarray(rewards.nash_rs(P, np.exp(log_policy), LOG_MU, TAU).rewards)
        log_policy = log_softmax(log_policy + rate * (reward - log_policy + LOG_MU), axis=-1)
    assert_close(np.exp(log_policy), nd.nash(P, LOG_MU, TAU).policy, 1e-6)


def test_both_estimates_are_exact_on_samples_in_exact_proportion():
    group, rivals = np.array([0, 0, 0, 1, 2]), np.array([0, 1, 1, 2, 2, 2, 2])
    pi, mu = np.bincount(group, minlength=N) / 5, np.bincount(rivals, minlength=N) / 7
    pi, log_mu = np.tile(pi, (COUNT, 1)), np.log(mu, out=np.full((COUNT, N), -np.inf), where=mu > 0)
    exact = rewards.nash_rs(P, pi, log_mu, TAU).rewards[:, group]

    within = P[:, group][:, :, group]
    log_pi = np.log(pi[:, group]) - 2000
    estimate = rewards.nash_rs_group(within, log_pi, log_mu[:, group] - 2000, TAU, EVERY_PAIR)
    assert_close(estimate.rewards, exact, 1e-11)
    assert_close(rewards.nash_rs_opponents(P[:, group][:, :, rivals], TAU).rewards, exact)


def test_group_weights_use_observed_pairs_and_report_their_degeneracy():
    result = rewards.nash_rs_group(np.where(CHAIN, P, np.nan), LOG_PI, LOG_MU, TAU, CHAIN)
    weights = MU / PI * np.exp(-P.mean(axis=1, where=CHAIN_AND_SELF) / TAU[:, None])
    met = CHAIN_AND_SELF * weights[:, None]
    assert_close(result.rewards, (met * P).sum(axis=-1) / met.sum(axis=-1) / TAU[:, None])
    assert_close(result.effective_sample_size, weights.sum(-1) ** 2 / (weights**2).sum(-1))

    drifted = rewards.nash_rs_group(P, spoil(LOG_PI, -2000), LOG_MU, TAU, CHAIN)
    assert drifted.effective_sample_size[0] == 1
    assert np.isfinite(drifted.rewards).all()


def test_matching_rewards_keep_a_60_40_split_and_win_rates_do_not():
    log_policy = np.log([0.6, 0.4])
    assert_close(rewards.preference_matching(log_policy + 3, log_policy), 0)
    majority, minority = rewards.win_rate(np.array([[0.5, 0.6], [0.4, 0.5]]))
    assert majority > minority


@pytest.mark.parametrize(
    ("reward", "arrays"),
    [
        (rewards.win_rate, [P]),
        (rewards.preference_matching, [REWARDS, LOG_PI]),
        (lambda *x, mask=None: rewards.nash_rs(*x, mask=mask).rewards, [P, PI, LOG_MU]),
        (lambda *x, mask=None: rewards.nash_rs_group(*x, mask=mask).rewards, [P, LOG_PI, LOG_MU]),
        (lambda p, mask=None: rewards.nash_rs_opponents(p, 0.1, None, mask, mask).rewards, [P]),
    ],
)
def test_padding_precision_and_bad_neighbours_change_nothing(reward, arrays):
    plain = reward(*arrays)
    padded = np.asarray(reward(*(single(pad(x)) for x in arrays), mask=MASK))
    assert padded.dtype == np.float32
    assert_close(padded[:, REAL], plain, 1e-5)
    assert not padded[:, ~MASK].any()
    for index in range(len(arrays)):
        spoiled = [spoil(x) if k == index else x for k, x in enumerate(arrays)]
        assert_only_first_is_nan(reward(*spoiled), plain)


@pytest.mark.parametrize("bad", [0, -1])
def test_tau_must_be_positive(bad):
    plain = rewards.nash_rs(P, PI, LOG_MU, TAU).rewards
    assert_only_first_is_nan(rewards.nash_rs(P, PI, LOG_MU, spoil(TAU, bad)).rewards, plain)


def _asked(offsets, n=8):
    return sum(np.roll(np.eye(n), offset, axis=1) for offset in offsets) > 0


def test_a_consistent_judges_other_verdicts_are_recovered():
    random = np.random.default_rng(0)
    scores, bias = random.normal(size=(4, 8)), random.normal(size=(4, 1, 1))
    full = np.where(np.eye(8), 0.5, expit(scores[:, :, None] - scores[:, None] + bias))
    asked = np.broadcast_to(_asked([1, 3]), full.shape)
    found = np.asarray(rewards.complete(np.where(asked, full, np.nan), asked))
    np.testing.assert_allclose(found, full, atol=0.015)
    assert (found[asked] == full[asked]).all()


def test_letters_get_the_posterior_mode_that_an_optimiser_finds():
    def mode(letters, ridge):
        def loss(x):
            leads = (x[:8, None] - x[:8] + x[8])[asked]
            prior = ridge * (x[:8] @ x[:8] + x[8] ** 2 / 4) / 2
            return prior - log_expit(np.where(letters[asked], leads, -leads)).sum()

        x = minimize(loss, np.zeros(9), tol=1e-9).x
        return expit(x[:8, None] - x[:8] + x[8])

    asked = _asked([1, 3])
    batch = np.random.default_rng(1).random((4, 8, 8)) < 0.7
    completed = rewards.complete(batch.astype(float), np.broadcast_to(asked, batch.shape))
    for letters, found in zip(batch, np.asarray(completed), strict=True):
        first = mode(letters, 0.02)
        dispersion = ((letters - first)[asked] ** 2).sum() / (first * (1 - first))[asked].sum()
        unasked = _asked([2, 4, 6])
        expected = mode(letters, 0.001 + min(dispersion, 1))
        np.testing.assert_allclose(found[unasked], expected[unasked], atol=1e-4)


def test_unlinked_responses_and_bad_verdicts_give_nan():
    p, asked = np.full((4, 8, 8), 0.7), np.tile(_asked([1]), (4, 1, 1))
    asked[0], p[1, 0, 1], asked[2] = _asked([2]), 1.5, False
    unknown = np.isnan(rewards.complete(p, asked))
    assert (unknown[0] == _asked([1, 3, 5, 7])).all()
    assert (unknown[1].all(), unknown[2].sum(), unknown[3].any()) == (True, 56, False)
