"""Mirror descent, targets, rewards, sampling and diversity beside NumPy, a prompt at a time."""

from functools import partial

import jax
import numpy as np

from harness import compare, shares
from nashduel import diversity, rewards, sampling, targets
from nashduel.mirror import mirror_descent

N, GOAL, TAU, DRAWS = 8, 30, 0.1, 8
OFF_DIAGONAL = ~np.eye(N, dtype=bool)


def prompts():
    """Preferences, a reward model's scores, and the log-probabilities of two policies."""
    p = shares(N, 5)
    scores, *logits = np.random.default_rng(0).normal(size=(3, len(p), N))
    return p, scores, *(x - np.log(np.exp(x).sum(axis=-1, keepdims=True)) for x in logits)


def row(work, kernel, peer, *arrays, sample=200, check=None):
    def same(ours, theirs, *problem):
        # A peer computes the leading fields of the result.
        theirs = jax.tree.leaves(theirs)
        for mine, other in zip(jax.tree.leaves(ours)[: len(theirs)], theirs, strict=True):
            np.testing.assert_allclose(mine, other, rtol=1e-9, atol=1e-9)

    return compare(f"{work}, n = {N}", kernel, arrays, {"NumPy": peer}, check or same, GOAL, sample)


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def target(logits):
    shifted = logits - logits.max()
    weights = np.exp(shifted)
    total = weights.sum()
    return weights / total, shifted - np.log(total)


def descend(method, p, log_mu):
    margin, mu, tilt = p - 0.5, np.exp(log_mu), np.zeros(N)
    bound = np.abs(margin).max()
    eta = 1 / (TAU + 2 * bound) if method == "extragradient" else TAU / (2 * TAU**2 + bound**2)
    while True:
        policy = softmax(log_mu + tilt)
        payoffs = margin @ policy
        gap = TAU * (np.log(mu @ np.exp(payoffs / TAU)) + policy @ (np.log(policy) - log_mu))
        if gap <= 1e-9:
            return policy, gap
        tilt *= 1 - eta * TAU
        if method == "extragradient":
            payoffs = margin @ softmax(log_mu + tilt + eta * payoffs)
        tilt += eta * payoffs


def mirror():
    p, _, _, log_mu = prompts()
    for method in ("magnetic", "extragradient"):

        def kernel(p, log_mu, method=method):
            return mirror_descent(p, method, TAU, log_mu)

        work, peer = f"Mirror descent, `{method}`", partial(descend, method)
        yield row(work, kernel, peer, p[:2048], log_mu[:2048], sample=50)


def target_policies():
    p, scores, _, log_mu = prompts()
    yield row("Matching target", targets.preference_matching, target, scores)
    yield row(
        "Conditional target",
        partial(targets.conditional, log_alpha=-2.0),
        lambda r, log_mu: target(np.where(log_mu >= -2, r, r + log_mu)),
        scores,
        log_mu,
    )
    yield row(
        "RLHF target",
        partial(targets.rlhf, beta=0.5),
        lambda r, log_mu: target(log_mu + r / 0.5),
        scores,
        log_mu,
    )
    yield row(
        "PMO target",
        partial(targets.pmo, alpha=0.3, beta=0.5),
        lambda r, log_mu: target((0.5 * log_mu + r) / 0.8),
        scores,
        log_mu,
    )
    yield row(
        "IPO target",
        partial(targets.psi_po, tau=TAU),
        lambda p, log_mu: target(log_mu + symmetric(p) @ softmax(log_mu) / TAU),
        p,
        log_mu,
    )


def symmetric(p):
    """Judges favour a position, so the two orders of a pair are averaged."""
    return (p + 1 - p.T) / 2


def settle(values):
    """Values within 1e-6 of each other become equal."""
    return np.where(np.abs(values[:, None] - values) <= 1e-6, values, np.inf).min(axis=1)


def nash_rs(p, log_weights):
    opponent = softmax(log_weights)
    return settle(p @ opponent) / TAU, opponent, 1 / (opponent @ opponent)


def exact_rewards(p, policy, log_mu):
    p = symmetric(p)
    return nash_rs(p, log_mu - policy @ p / TAU)


def group_rewards(p, log_pi, log_mu):
    p = symmetric(p)
    return nash_rs(p, log_mu - log_pi - p.mean(axis=0) / TAU)


def matching_rewards(scores, log_pi):
    shaped = scores - log_pi
    return settle(shaped - shaped.mean())


def group_reward_functions():
    p, scores, log_pi, log_mu = prompts()
    yield row("Win-rate rewards", rewards.win_rate, lambda p: settle(symmetric(p).mean(axis=1)), p)
    yield row("Matching rewards", rewards.preference_matching, matching_rewards, scores, log_pi)
    yield row("Nash-RS rewards, exact", rewards.nash_rs, exact_rewards, p, np.exp(log_pi), log_mu)
    yield row("Nash-RS rewards, group", rewards.nash_rs_group, group_rewards, p, log_pi, log_mu)


def invert(policy, uniform):
    cumulative = policy.cumsum()
    return cumulative.searchsorted(uniform * cumulative[-1], side="right")


def samples():
    """NumPy seeds its own generator for each prompt, so the check reruns it on JAX's numbers."""
    p, _, log_pi, log_mu = prompts()
    policy = np.exp(log_pi)
    keys = np.asarray(jax.random.key_data(sampling.keys(jax.random.key(0), np.arange(len(p)))))

    def opponent(p, policy, log_mu):
        return softmax(log_mu - policy @ symmetric(p) / TAU)

    def draws(work, kernel, distribution, *arrays):
        def peer(key, *problem):
            return invert(distribution(*problem), np.random.default_rng(key).random(DRAWS))

        def check(ours, theirs, key, *problem):
            uniform = np.asarray(jax.random.uniform(key, (DRAWS,)))
            expected = invert(distribution(*problem), uniform)
            np.testing.assert_array_equal(jax.tree.leaves(ours)[0], expected)

        return row(work, kernel, peer, keys, *arrays, check=check)

    def opponents(key, p, policy, log_mu):
        return sampling.nash_rs(key, p, policy, DRAWS, log_mu, TAU)

    yield draws(f"{DRAWS} draws", partial(sampling.sample, count=DRAWS), np.asarray, policy)
    yield draws(f"{DRAWS} Nash-RS opponents", opponents, opponent, p, policy, log_mu)


def spread(policy):
    policy = policy / policy.sum()
    played = policy[policy > 0]
    entropy = -played @ np.log(played)
    return entropy, np.exp(entropy), played.max(), len(played), 1 - played @ played


def distance(log_pi, log_mu):
    (pi, log_pi), (mu, log_mu) = target(log_pi), target(log_mu)
    log_middle = np.log((pi + mu) / 2)
    jensen_shannon = (pi @ (log_pi - log_middle) + mu @ (log_mu - log_middle)) / 2
    minority = log_mu < log_mu.max() - 1e-6
    retention = (pi @ minority) / (mu @ minority)
    return pi @ (log_pi - log_mu), jensen_shannon, np.abs(pi - mu).sum() / 2, retention


def matching(p, log_pi):
    p, lead = symmetric(p)[OFF_DIAGONAL], (log_pi[:, None] - log_pi)[OFF_DIAGONAL]
    surprise = p @ (np.log(np.maximum(p, 1e-300)) + np.logaddexp(0, -lead))
    contested = np.abs(p - 0.5) <= 0.25
    collapsed = contested & (lead > np.log(99))
    pairs = len(p) // 2
    return surprise / pairs, pairs, np.count_nonzero(contested) // 2, np.count_nonzero(collapsed)


def vendi(embeddings, policy):
    scaled = embeddings * (np.sqrt(policy) / np.linalg.norm(embeddings, axis=1))[:, None]
    spectrum = np.linalg.eigvalsh(scaled @ scaled.T)
    spectrum = spectrum[spectrum > 0]
    return np.exp(-spectrum @ np.log(spectrum))


def diversity_measures():
    p, _, log_pi, log_mu = prompts()
    policy = np.exp(log_pi)
    embeddings = np.random.default_rng(1).normal(size=(len(p), N, 16))
    yield row("Entropy and spread", diversity.spread, spread, policy)
    yield row("Distance to a target", diversity.distance, distance, log_pi, log_mu)
    yield row("Matching divergence, collapse", diversity.matching, matching, p, log_pi)
    yield row("Vendi score, 16 dimensions", diversity.vendi, vendi, embeddings, policy)


SUITES = [mirror, target_policies, group_reward_functions, samples, diversity_measures]
