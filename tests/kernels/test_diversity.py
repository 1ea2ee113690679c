from itertools import combinations

import jax
import numpy as np
import pytest
from scipy.linalg import logm
from scipy.spatial.distance import jensenshannon
from scipy.special import entr, expit
from scipy.stats import entropy

import nashduel as nd
from games import sparse_votes, wins_from_rankings
from nashduel import diversity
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

PAIRS = list(combinations(range(N), 2))
WINS = np.random.default_rng(0).integers(1, 9, (COUNT, N, N)).astype(float)
EMBEDDINGS = np.random.default_rng(1).normal(size=(COUNT, N, 3))


def bernoulli_kl(p, q):
    return entropy([p, 1 - p], [q, 1 - q])


def two_responses(share):
    return np.array([[0.5, share], [1 - share, 0.5]])


def test_spread_of_probabilities_or_counts():
    nats = entropy(PI, axis=-1)
    expected = nats, np.exp(nats), PI.max(axis=-1), N, 1 - (PI**2).sum(axis=-1)
    assert_close(diversity.spread(PI), expected)
    assert_close(diversity.spread(np.array([0, 7, 0])), (0, 1, 1, 1, 0), 0)


def test_distance_agrees_with_scipy():
    minority = MU.max(axis=-1, keepdims=True) > MU
    expected = (
        entropy(PI, MU, axis=-1),
        jensenshannon(PI, MU, axis=-1) ** 2,
        np.abs(PI - MU).sum(axis=-1) / 2,
        (PI * minority).sum(axis=-1) / (MU * minority).sum(axis=-1),
    )
    assert_close(diversity.distance(LOG_PI - 2000, LOG_MU)[:4], expected, 1e-11)


@pytest.mark.parametrize(
    ("log_policy", "log_target", "expected"),
    [
        ([0, -np.inf], [-np.inf, 0], (np.inf, np.log(2), 1, np.inf)),
        ([0, -2000], [0, -np.inf], (np.inf, 0, 0, np.inf)),
        ([0, -2001], [0, -2000], (0, 0, 0, np.exp(-1))),
        ([0, 0], [0, 1e-9], (0, 0, 0, np.nan)),
        ([0, -np.inf], [0, -2000], (0, 0, 0, 0)),
    ],
)
def test_distance_at_the_edges(log_policy, log_target, expected):
    result = diversity.distance(np.array(log_policy, float), np.array(log_target, float))
    assert_close(result[:4], expected, 1e-9)


def test_matching_divergence_is_the_mean_over_observed_pairs():
    observed = np.zeros((N, N), bool)
    observed[0, 1:] = observed[1:, 0] = True
    for seen, pairs in ((None, PAIRS), (observed, PAIRS[: N - 1])):
        result = diversity.matching(P, LOG_PI - 2000, seen)
        for k, pi in enumerate(PI):
            terms = [bernoulli_kl(P[k, i, j], pi[i] / (pi[i] + pi[j])) for i, j in pairs]
            assert_close(result.divergence[k], np.mean(terms), 1e-11)
        assert (result.pairs == len(pairs)).all()


def test_pairs_survive_underflow_and_those_with_no_mass_are_skipped():
    p = np.array([[0.5, 1, 1], [0, 0.5, 0.6], [0, 0.4, 0.5]])
    assert_close(diversity.matching(p, np.log([1, 0.6, 0.4]) - [0, 2000, 2000]), (0, 3, 1, 0))
    assert diversity.matching(p, np.array([0, -2000, -2010.0])).collapsed_pairs == 1
    assert_close(diversity.matching(p, np.array([0, -np.inf, -np.inf])), (0, 3, 1, 0))
    assert diversity.matching(p, np.array([0, 0, -np.inf])).divergence == np.inf


def test_the_collapse_rate_pools_pairs_over_prompts():
    p = np.array([two_responses(share) for share in (0.51, 0.75, 0.76, 0.51, 0.25)])
    top = np.array([0.995, 0.995, 0.995, 0.985, 0.005])
    counts = diversity.matching(p, np.log(np.stack([top, 1 - top], axis=-1)))
    assert counts.contested_pairs.tolist() == [1, 1, 0, 1, 1]
    assert counts.collapsed_pairs.tolist() == [1, 1, 0, 0, 1]
    assert diversity.collapse_rate(counts) == pytest.approx(3 / 5)


def test_win_rate():
    assert_close(diversity.win_rate(P, PI, MU), np.einsum("ki,kij,kj->k", PI, P, MU))


def test_vendi_score():
    assert_close(diversity.vendi(np.array([[1, 0], [1, 0], [0, 1]])), 1.8899, 1e-4)
    scores = diversity.vendi(EMBEDDINGS, PI)
    for score, vectors, pi in zip(scores, EMBEDDINGS, PI, strict=True):
        units = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
        density = units.T @ (pi[:, None] * units)
        assert_close(score, np.exp(-np.trace(density @ logm(density))), 1e-10)

    padded = np.full((COUNT, 8, 3), np.nan, np.float32)
    padded[:, REAL] = EMBEDDINGS
    assert_close(diversity.vendi(padded, pad(PI), MASK), scores, 1e-4)
    no_direction = EMBEDDINGS.copy()
    no_direction[0, 0] = 0
    assert_only_first_is_nan(diversity.vendi(no_direction, PI), scores)


def test_audit_weighs_pairs_by_their_votes():
    result = diversity.audit(WINS, REWARDS)
    least = nd.bradley_terry(WINS).misspecification
    row, column = np.array(PAIRS).T
    for k, (wins, rewards) in enumerate(zip(WINS, REWARDS, strict=True)):
        votes, lead = (wins + wins.T)[row, column], rewards[row] - rewards[column]
        p = wins[row, column] / votes
        misfit = bernoulli_kl(p, expit(lead)) @ votes / votes.mean()
        right = ((p > 0.5) == (lead > 0))[p != 0.5]
        assert_close([x[k] for x in result], (right.mean(), len(right), misfit, misfit - least[k]))


def test_the_fitted_rewards_have_no_excess_misfit_even_when_not_identified():
    wins = sparse_votes(np.random.default_rng(2), COUNT, N)
    fit = nd.bradley_terry(wins)
    assert not fit.identified.all()
    assert_close(diversity.audit(wins, np.asarray(fit.rewards)).excess_misfit, 0, 1e-6)


def test_no_reward_model_fits_the_condorcet_paradox():
    wins = np.zeros((COUNT, N, N))
    wins[:, :3, :3] = wins_from_rankings("abc", "bca", "cab")
    assert_close(diversity.audit(wins, np.zeros((COUNT, N))), (0.5, 3, 0.169899, 0), 1e-6)


@pytest.mark.parametrize(
    ("measure", "arrays"),
    [
        (diversity.spread, [PI]),
        (diversity.distance, [LOG_PI, LOG_MU]),
        (diversity.matching, [P, LOG_PI]),
        (diversity.win_rate, [P, PI, MU]),
        (diversity.audit, [WINS, REWARDS]),
    ],
)
def test_padding_precision_and_bad_neighbours_change_nothing(measure, arrays):
    plain = measure(*arrays)
    padded = measure(*(single(pad(x)) for x in arrays), mask=MASK)
    assert {x.dtype.name for x in jax.tree.leaves(padded)} <= {"float32", "int32"}
    assert_close(padded, plain, 1e-5)
    for index in range(len(arrays)):
        spoiled = measure(*(spoil(x) if k == index else x for k, x in enumerate(arrays)))
        for values, clean in zip(*map(jax.tree.leaves, (spoiled, plain)), strict=True):
            if values.dtype == float:
                assert_only_first_is_nan(values, clean)
            else:
                assert values[0] == 0


def test_vendi_score_of_copies_near_copies_and_rare_responses():
    rng = np.random.default_rng(0)
    distinct = rng.normal(size=(400, 8, 16))
    copies = np.take_along_axis(distinct, rng.integers(0, 4, (400, 8, 1)), axis=1)
    embeddings = copies + distinct * rng.choice([0, 1e-8, 1e-4, 1], (400, 1, 1))
    policy = rng.random((400, 8)) ** rng.choice([0, 1, 60], (400, 1))
    policy /= policy.sum(axis=1, keepdims=True)
    scaled = embeddings * (np.sqrt(policy) / np.linalg.norm(embeddings, axis=2))[..., None]
    spectrum = np.linalg.svd(scaled, compute_uv=False) ** 2
    assert_close(diversity.vendi(embeddings, policy), np.exp(entr(spectrum).sum(axis=1)), 1e-10)


def test_overlap_and_coverage_of_counts():
    counts = np.random.default_rng(0).integers(0, 4, (3, 5, 20))
    others = np.stack([np.delete(counts, i, axis=1).max(axis=1) for i in range(5)], axis=1)
    found = nd.diversity.overlap(counts)
    np.testing.assert_array_equal(found.products, counts @ counts.mT)
    np.testing.assert_array_equal(found.matches, np.minimum(counts, others).sum(axis=2))
    covered = nd.diversity.coverage(counts[:, None], counts)
    np.testing.assert_array_equal(covered[:, 0], counts @ (counts.mT > 0))


def test_a_chain_of_near_matches_is_not_one_class():
    places = np.array([0, 1, 2, 3.1, 4.1, 5.1, 0])
    log_odds, mask = 1.5 - abs(places[:, None] - places), np.arange(7) < 6
    found = np.asarray(nd.diversity.classes(log_odds, mask))
    assert found[0] != found[5]
    assert found[6] == -1
    assert (log_odds[np.arange(6), found[:6]] > 0).all()
    leaders = np.unique(found[:6])
    assert ((log_odds[np.ix_(leaders, leaders)] > 0) == np.eye(len(leaders))).all()
