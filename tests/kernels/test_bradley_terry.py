import numpy as np
import pytest
from scipy.sparse import csgraph
from scipy.special import expit, softmax

import games
import nashduel as nd
import oracles


def padded(wins, n):
    return np.pad(np.asarray(wins, float), (0, n - len(wins))), np.arange(n) < len(wins)


def fit(wins, prior=0.0, n=8):
    """Every small case takes one shape, and so one compilation."""
    matrix, mask = padded(wins, n)
    result = nd.bradley_terry(matrix, prior, mask)
    assert result.converged
    return result._replace(rewards=result.rewards[mask], target=result.target[mask])


def fill(wins):
    return nd.preferences(*padded(wins, 8)).p[: len(wins), : len(wins)]


@pytest.mark.parametrize(
    ("wins", "target", "identified"),
    [
        ([[0]], [1], True),
        ([[0, 3], [2, 0]], [0.6, 0.4], True),
        ([[0, 51], [49, 0]], [0.51, 0.49], True),
        ([[9, 1.5], [0.5, 9]], [0.75, 0.25], True),
        ([[0, 1.5e308], [0.5e308, 0]], [0.75, 0.25], True),
        ([[0, 5], [0, 0]], [1, 0], False),
        ([[0, 0], [0, 0]], [0.5, 0.5], False),
        ([[0, 1, 0], [0, 0, 1], [0, 0, 0]], [1, 0, 0], False),
        ([[0, 2, 0], [1, 0, 0], [0, 0, 0]], [4 / 9, 2 / 9, 1 / 3], False),
    ],
)
def test_targets(wins, target, identified):
    result = fit(wins)
    np.testing.assert_allclose(result.target, target, atol=1e-12)
    np.testing.assert_allclose(softmax(result.rewards), target, atol=1e-6)
    assert result.identified == identified


def test_a_cycle_is_all_misfit():
    result = fit(games.wins_from_rankings("abc", "bca", "cab"))
    np.testing.assert_allclose(result.rewards, 0, atol=1e-12)
    assert result.misspecification == pytest.approx(0.169899, abs=1e-6)
    assert result.cyclic_share == pytest.approx(1)


def test_the_favourite_need_not_be_the_condorcet_winner():
    assert fit(games.wins_from_rankings("abc", "abc", "abc", "bca", "bca")).rewards.argmax() == 1


def test_rankings_as_pairs():
    rewards = fit(games.wins_from_rankings("abc", "abc", "cba")).rewards
    np.testing.assert_allclose(rewards, [0.468, 0, -0.468], atol=5e-4)


def test_components_keep_their_own_gaps():
    rewards = fit([[0, 2, 0, 0], [1, 0, 0, 0], [0, 0, 0, 3], [0, 0, 1, 0]]).rewards
    np.testing.assert_allclose(rewards[::2] - rewards[1::2], np.log([2, 3]))


def test_a_prior_moves_the_fit_and_not_the_diagnosis():
    assert fit([[0, 5], [0, 0]], prior=2.0).target == pytest.approx(np.array([6, 1]) / 7)
    wins = games.wins_from_rankings("abc", "bca", "cab", "ad")
    plain, smoothed = fit(wins), fit(wins, prior=1.0)
    assert not smoothed.identified
    assert smoothed.misspecification == plain.misspecification
    np.testing.assert_allclose(smoothed.rewards, fit(wins + (wins + wins.T > 0) / 2).rewards)


@pytest.mark.parametrize("n", [8, 24])
@pytest.mark.parametrize("link", [1e-6, 1e-12, 1e-40])
def test_one_weak_link_between_two_cyclic_groups(n, link):
    group = games.wins_from_rankings("abc", "abc", "bca", "bca", "cab") / 7
    wins = np.kron(np.eye(2), group)
    wins[0, 3], wins[3, 0] = 1, link
    rewards = fit(wins, n=n).rewards
    np.testing.assert_allclose(rewards[:3] - rewards[3:], -np.log(link), atol=1e-6)


def test_a_chain_whose_rewards_span_more_than_exp_can():
    wins = 1e15 * np.eye(24, k=1) + np.eye(24, k=-1)
    np.testing.assert_allclose(-np.diff(fit(wins, n=24).rewards), np.log(1e15), atol=1e-6)


@pytest.mark.parametrize(("n", "count"), [(8, 150), (24, 40)])
def test_agrees_with_root_finding(n, count):
    rng = np.random.default_rng(n)
    masks, all_wins = games.masks(rng, count, n), games.sparse_votes(rng, count, n)
    result = nd.BradleyTerry(*map(np.asarray, nd.bradley_terry(all_wins, mask=masks)))
    assert result.converged.all()
    assert 0 < result.identified.mean() < 1

    for index, mask in enumerate(masks):
        wins, rewards = all_wins[index][np.ix_(mask, mask)], result.rewards[index, mask]
        assert result.identified[index] == (oracles.components(wins) == 0).all()
        if result.identified[index]:
            np.testing.assert_allclose(rewards, oracles.bradley_terry(wins), atol=1e-8)
        assert result.misspecification[index] == pytest.approx(
            oracles.misspecification(wins), abs=1e-8
        )
        assert result.cyclic_share[index] == pytest.approx(oracles.cyclic_share(wins), abs=1e-8)

        reach = np.isfinite(csgraph.shortest_path((wins > 0).astype(float), method="D"))
        assert (rewards[:, None] > rewards[None])[reach & ~reach.T].all()
        assert rewards.sum() == pytest.approx(0, abs=1e-9)
        np.testing.assert_allclose(softmax(rewards), result.target[index, mask], atol=1e-6)


def test_the_cyclic_part_has_the_noise_floor_of_random_rankings():
    n, labellers = 6, 5
    split = nd.hodge(games.random_rankings(np.random.default_rng(0), 4000, n, labellers))
    squared = (split.cyclic**2).sum(axis=(1, 2)) / 2
    expected = (n - 1) * (n - 2) / (24 * labellers)
    assert abs(squared.mean() - expected) < 4 * squared.std() / np.sqrt(len(squared))
    np.testing.assert_allclose(split.cyclic.sum(axis=2), 0, atol=1e-12)
    np.testing.assert_allclose(split.scores.sum(axis=1), 0, atol=1e-12)


def test_fills_pairs_from_the_graph_of_wins():
    assert fill([[0, 1, 0], [0, 0, 1], [0, 0, 0]])[0, 2] == 1
    assert fill([[0, 1, 0], [0, 0, 0], [0, 1, 0]])[0, 2] == 0.5
    both_ways = fill([[0, 2, 0], [1, 0, 3], [0, 1, 0]])
    assert both_ways[0, 2] == pytest.approx(expit(np.log(6)), abs=1e-14)
    assert fill([[0, 1 + 1e-6, 0], [1, 0, 1], [0, 1, 0]])[0, 2] == 0.5


@pytest.mark.parametrize("weight", [2.3e-308, 1.0, 1.7e308])
def test_shares_neither_overflow_nor_underflow(weight):
    np.testing.assert_array_equal(fill([[0, weight], [0, 0]]), [[0.5, 1], [0, 0.5]])
    np.testing.assert_array_equal(fill([[0, weight], [weight, 0]]), 0.5)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_bad_wins_spoil_only_their_own_prompt(bad):
    wins = games.random_rankings(np.random.default_rng(0), 150, 8, 5)
    masks = np.ones((150, 8), bool)
    clean = nd.bradley_terry(wins, mask=masks)
    wins[3, 0, 1] = bad
    result = nd.bradley_terry(wins, mask=masks)
    np.testing.assert_array_equal(np.flatnonzero(~result.converged), [3])
    np.testing.assert_array_equal(np.delete(result.rewards, 3, 0), np.delete(clean.rewards, 3, 0))
    assert np.isnan(result.target[3]).all()
    assert np.isnan(fill(wins[3])).all()
