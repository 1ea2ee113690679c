import numpy as np
import pytest

import games
import nashduel as nd
import oracles


def structure(*rankings):
    wins = games.wins_from_rankings(*rankings)
    return nd.tournament(*nd.preferences(wins, missing="tie"))


def test_condorcets_paradox():
    result = structure("abc", "bca", "cab")
    assert result.condorcet_winner == -1
    assert result.has_cycle
    assert result.cyclic_triples == 1
    np.testing.assert_array_equal(result.tiers, [0, 0, 0])
    np.testing.assert_allclose(result.borda, 0.5)


def test_borda_need_not_favour_the_condorcet_winner():
    result = structure("abc", "abc", "abc", "bca", "bca")
    assert result.condorcet_winner == 0
    np.testing.assert_array_equal(result.copeland, [2, 0, -2])
    np.testing.assert_allclose(result.borda, [0.6, 0.7, 0.2])


def test_a_filled_pair_is_not_a_win():
    result = nd.tournament(*nd.preferences(games.wins_from_rankings("ab", "bc")))
    assert result.condorcet_winner == -1
    assert result.smith_set.all()
    np.testing.assert_allclose(result.borda, [1, 0.5, 0])


def test_a_lone_response_wins():
    result = nd.tournament(np.array([[0.5]]))
    assert result.condorcet_winner == 0
    assert np.isnan(result.borda).all()


@pytest.mark.parametrize(("margin", "winner"), [(5e-13, -1), (2e-12, 0)])
def test_rounding_never_makes_a_majority(margin, winner):
    p = games.from_margins(np.array([[0, margin], [0, 0]]))
    assert nd.tournament(p).condorcet_winner == winner


def test_counts_the_profiles_with_a_winner():
    orders = np.array([[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]], float)
    profiles = np.indices([6] * 5).reshape(5, -1).T
    p = games.wins_from_ranks(orders[profiles]) / 5
    assert (nd.tournament(p).condorcet_winner >= 0).sum() == 7236


def test_a_long_cycle_without_triangles():
    wins = np.roll(np.eye(70), 1, axis=1)
    preferences = nd.preferences(wins, missing="tie")
    result, cycle = nd.tournament(*preferences), nd.shortest_cycle(*preferences)
    assert result.has_cycle
    assert result.cyclic_triples == 0
    np.testing.assert_array_equal(np.diff(cycle) % 70, 1)


@pytest.mark.parametrize(("n", "count"), [(7, 300), (37, 20)])
def test_agrees_with_graph_search(n, count):
    rng = np.random.default_rng(n)
    graded = games.wins_from_ranks(rng.random((count, 3, n)) + np.arange(n) / 3)
    wins = np.where(rng.random((count, 1, 1)) < 0.5, graded, games.sparse_votes(rng, count, n))
    masks = games.masks(rng, count, n)
    preferences = nd.preferences(wins, masks, missing="tie")
    result = nd.Tournament(*map(np.asarray, nd.tournament(*preferences, masks)))
    cycles = np.asarray(nd.shortest_cycle(*preferences, masks))

    for index, mask in enumerate(masks):
        all_beats = wins[index] > wins[index].T
        beats = all_beats[np.ix_(mask, mask)]
        np.testing.assert_array_equal(result.tiers[index, mask], oracles.tiers(beats))
        np.testing.assert_array_equal(result.copeland[index, mask], beats.sum(1) - beats.sum(0))
        assert (result.tiers[index, ~mask] == -1).all()
        winners = np.flatnonzero(mask)[beats.sum(axis=1) == len(beats) - 1]
        assert result.condorcet_winner[index] == max(winners, default=-1)
        assert result.cyclic_triples[index] == oracles.cyclic_triples(beats)

        cycle = cycles[index][cycles[index] >= 0]
        assert len(cycle) == oracles.girth(beats)
        assert result.has_cycle[index] == (len(cycle) > 0)
        assert (all_beats[cycle, np.roll(cycle, -1)] & mask[cycle]).all()


def test_scores_count_the_triangles_where_every_pair_has_a_winner():
    rng = np.random.default_rng(0)
    wins, masks = games.random_rankings(rng, 20, 37, 3), games.masks(rng, 20, 37)
    result = nd.tournament(*nd.preferences(wins, masks, missing="tie"), masks)
    expected = [
        oracles.cyclic_triples((x > x.T)[np.ix_(m, m)]) for x, m in zip(wins, masks, strict=True)
    ]
    np.testing.assert_array_equal(result.cyclic_triples, expected)
    np.testing.assert_array_equal(result.has_cycle, np.array(expected) > 0)
