import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import entr, logit, logsumexp, softmax

import nashduel as nd
from games import wins_from_rankings
from nashduel import targets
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
    kl,
    maximise,
    pad,
    single,
    spoil,
)

ALPHA, BETA = np.linspace(0.1, 1.5, COUNT), np.linspace(2, 0.4, COUNT)
LOG_ALPHA = np.log(0.15)


def assert_maximises(target, objective):
    for k in range(COUNT):
        assert_close(target.policy[k], maximise(lambda pi, k=k: objective(pi, k)), 1e-6)
    assert_close(np.exp(target.log_policy), target.policy)


def test_matching_maximises_reward_plus_entropy():
    target = targets.preference_matching(REWARDS)
    assert_maximises(target, lambda pi, k: pi @ (REWARDS[k] - np.log(pi)))


def test_conditional_maximises_its_two_regularisers():
    def objective(pi, k):
        return pi @ (REWARDS[k] - np.where(MU[k] >= 0.15, np.log(pi), np.log(pi / MU[k])))

    assert_maximises(targets.conditional(REWARDS, LOG_MU, LOG_ALPHA), objective)


def test_pmo_maximises_reward_plus_entropy_less_kl():
    def objective(pi, k):
        return pi @ REWARDS[k] + ALPHA[k] * entr(pi).sum() - BETA[k] * kl(pi, LOG_MU[k])

    assert_maximises(targets.pmo(REWARDS, LOG_MU, ALPHA, BETA), objective)


def test_rlhf_maximises_reward_less_kl():
    target = targets.rlhf(REWARDS, LOG_MU, BETA)
    assert_maximises(target, lambda pi, k: pi @ REWARDS[k] - BETA[k] * kl(pi, LOG_MU[k]))


@pytest.mark.parametrize(
    ("psi", "payoffs"), [("identity", P), ("logit", logit(P)), (jax.numpy.square, P**2)]
)
def test_psi_po_maximises_its_payoff_against_the_reference(psi, payoffs):
    def objective(pi, k):
        return pi @ payoffs[k] @ MU[k] - BETA[k] * kl(pi, LOG_MU[k])

    assert_maximises(targets.psi_po(P, LOG_MU, BETA, psi), objective)


def test_51_votes_to_49_and_a_condorcet_winner_that_rlhf_drops():
    rewards = nd.bradley_terry(np.array([[0, 51], [49, 0]])).rewards
    assert_close(targets.preference_matching(rewards).policy, [0.51, 0.49])
    assert targets.rlhf(rewards, beta=0.0).policy.tolist() == [1, 0]
    rewards = nd.bradley_terry(wins_from_rankings(*["abc"] * 3, *["bca"] * 2)).rewards
    assert targets.rlhf(rewards, beta=0.0).policy.tolist() == [0, 1, 0]


def test_unregularised_rlhf_is_the_reference_on_the_best_responses_that_it_allows():
    rewards = np.tile([9, 1, 1 + 1e-12, 1 - 1e-6, 0], (COUNT, 1))
    log_mu = np.tile([-np.inf, np.log(3), 0, 5, 5], (COUNT, 1))
    policy = targets.rlhf(rewards, log_mu, np.zeros(COUNT)).policy
    assert_close(policy[0], [0, 0.75, 0.25, 0, 0])


def test_without_a_kl_term_the_reference_rules_nothing_out():
    target = targets.pmo(REWARDS, spoil(LOG_MU, -np.inf), np.ones(COUNT), np.zeros(COUNT))
    assert_close(target, targets.preference_matching(REWARDS))


def test_sequence_log_probabilities_are_ordinary():
    assert_close(targets.rlhf(REWARDS, LOG_MU - 2000, BETA), targets.rlhf(REWARDS, LOG_MU, BETA))
    target = targets.rlhf(REWARDS, spoil(LOG_MU, -2000), np.ones(COUNT))
    assert target.policy[0, 1] == 0
    assert -2010 < target.log_policy[0, 1] < -1990
    natural = targets.conditional(REWARDS, LOG_MU - 2000, LOG_ALPHA - 2000).policy
    assert_close(natural, softmax(np.where(MU >= 0.15, REWARDS, -np.inf), axis=-1))


@pytest.mark.parametrize(
    ("target", "arrays"),
    [
        (targets.preference_matching, [REWARDS]),
        (lambda r, mu, **mask: targets.conditional(r, mu, LOG_ALPHA, **mask), [REWARDS, LOG_MU]),
        (targets.pmo, [REWARDS, LOG_MU]),
        (targets.psi_po, [P, LOG_MU]),
    ],
)
def test_padding_precision_and_bad_neighbours_change_nothing(target, arrays):
    plain = target(*arrays).policy
    padded = target(*(single(pad(x)) for x in arrays), mask=MASK).policy
    assert padded.dtype == np.float32
    assert_close(padded[:, REAL], plain, 1e-6)
    assert not padded[:, ~MASK].any()
    for index in range(len(arrays)):
        for bad in (np.nan, np.inf):
            spoiled = [spoil(x, bad) if k == index else x for k, x in enumerate(arrays)]
            assert_only_first_is_nan(target(*spoiled).policy, plain)


def test_a_negative_option_fails_its_prompt_alone():
    plain = targets.pmo(REWARDS, LOG_MU, ALPHA, BETA).policy
    assert_only_first_is_nan(targets.pmo(REWARDS, LOG_MU, spoil(ALPHA, -0.1), BETA).policy, plain)
    plain = targets.psi_po(P, LOG_MU, BETA).policy
    assert_only_first_is_nan(targets.psi_po(P, LOG_MU, spoil(BETA, -1)).policy, plain)


def test_batch_dimensions_broadcast_and_map():
    expected = np.stack([targets.rlhf(REWARDS, LOG_MU, BETA * k).policy for k in (1, 2)])
    betas = np.stack([BETA, 2 * BETA])
    assert_close(targets.rlhf(REWARDS, LOG_MU, betas).policy, expected)
    assert_close(jax.vmap(targets.rlhf)(REWARDS, LOG_MU, BETA).policy, expected[0])
    assert targets.preference_matching(np.zeros((0, N))).policy.shape == (0, N)
    assert targets.preference_matching(np.array([-3.0])).policy.tolist() == [1]
    with pytest.raises(ValueError, match="log_reference must have shape"):
        targets.rlhf(REWARDS, LOG_MU[:, :2])


def test_shaped_rewards_vanish_exactly_at_their_target():
    lengths = np.arange(COUNT * N).reshape(COUNT, N)

    def shaped(log_policy):
        return targets.shaped_rewards(REWARDS, log_policy, LOG_MU, LOG_ALPHA, lengths, 0.1)

    target = targets.conditional(REWARDS - 0.1 * lengths, LOG_MU, LOG_ALPHA)
    assert_close(shaped(np.asarray(target.log_policy) - 2000), 0)
    advantage = target.log_policy - LOG_PI
    assert_close(shaped(LOG_PI), advantage - advantage.mean(axis=-1, keepdims=True))
    unplayed = shaped(spoil(LOG_PI, -np.inf))[0]
    assert np.isinf(unplayed).tolist() == [False, True, False, False, False]


def test_the_dual_form_finds_the_worst_rewards_and_matching_withstands_them_best():
    allowed = {"type": "ineq", "fun": lambda worse: 0.3 - logsumexp(REWARDS[0] - worse)}
    found = minimize(lambda worse: PI[0] @ worse, REWARDS[0] + 2, constraints=allowed, tol=1e-14)
    assert_close(targets.worst_case_rewards(REWARDS[0], LOG_PI[0], 0.3), found.x, 1e-5)
    best = maximise(
        lambda pi: pi @ np.asarray(targets.worst_case_rewards(REWARDS[0], np.log(pi), 0.3))
    )
    assert_close(best, softmax(REWARDS[0]), 1e-6)
