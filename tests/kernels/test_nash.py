import numpy as np
import pytest

import games
import nashduel as nd
import oracles
import sweep

W = games.from_margins(np.array([[0, 0.1, -0.3], [0, 0, 0.2], [0, 0, 0]]))
ROCK_PAPER_SCISSORS = games.from_margins(np.array([[0, 0.5, -0.5], [0, 0, 0.5], [0, 0, 0]]))
COUNT = 200


def solve_all(p, log_reference=None, tau=0.0, mask=None, max_steps=1000):
    """Every batch of small games takes one shape, and so one compilation."""
    count, n = p.shape[:2]

    def pad(x, default):
        x = np.broadcast_to(default if x is None else x, (count, n))
        return np.pad(x, ((0, COUNT - count), (0, 8 - n)))

    result = nd.nash(
        np.pad(p, ((0, COUNT - count), (0, 8 - n), (0, 8 - n))),
        pad(log_reference, 0.0),
        np.pad(np.broadcast_to(tau, count), (0, COUNT - count)),
        pad(mask, True),
        max_steps,
    )
    return nd.Nash(
        np.asarray(result.policy)[:count, :n], *(np.array(x)[:count] for x in result[1:])
    )


def solve(p, *arguments, **options):
    return nd.Nash(*(x[0] for x in solve_all(np.asarray(p)[None], *arguments, **options)))


def shares(*rankings):
    return games.wins_from_rankings(*rankings) / len(rankings)


def cloned(p, originals):
    return p[np.ix_(originals, originals)]


@pytest.mark.parametrize(
    ("p", "policy", "unique"),
    [
        ([[0.5]], [1], True),
        ([[0.5, 0.51], [0.49, 0.5]], [1, 0], True),
        (np.full((8, 8), 0.5), [1 / 8] * 8, False),
        (shares("abc", "bca", "cab"), [1 / 3] * 3, True),
        (shares("abc", "abc", "bca", "bca", "cab"), [0.6, 0.2, 0.2], True),
        (shares("abc", "abc", "abc", "bca", "bca"), [1, 0, 0], True),
        (shares("abc", "bac"), [0.5, 0.5, 0], False),
        (cloned(ROCK_PAPER_SCISSORS, [0, 0, 1, 2]), [1 / 6, 1 / 6, 1 / 3, 1 / 3], False),
        (W, [1 / 3, 1 / 2, 1 / 6], True),
        (0.5 + (W - 0.5) * 1e-6, [1 / 3, 1 / 2, 1 / 6], True),
        ([[0.5, 0.6, 0.6], [0.4, 0.5, 0.95], [0.4, 0.05, 0.5]], [1, 0, 0], True),
        ([[0.5, 1, 0.5], [0, 0.5, 1], [0.5, 0, 0.5]], [0.5, 0, 0.5], False),
        ([[0.5, 0.8], [0.9, 0.5]], [0, 1], True),
    ],
)
def test_known_equilibria(p, policy, unique):
    result = solve(p)
    np.testing.assert_allclose(result.policy, policy, atol=1e-7)
    np.testing.assert_array_equal(result.policy == 0, np.equal(policy, 0))
    assert result.converged
    assert result.unique == unique
    assert result.exploitability <= 1e-12


def test_an_iteration_limit_reports_the_true_exploitability():
    result = solve(W, max_steps=1)
    assert not result.converged
    assert result.exploitability == pytest.approx((W @ result.policy).max() - 0.5)
    assert result.exploitability > 1e-9


def test_the_reference_picks_among_equilibria():
    ties = np.full((3, 3), 0.5)
    assert solve(ties, np.log([5, 3, 2])).policy == pytest.approx([0.5, 0.3, 0.2])
    assert solve(ties, np.log([5, 3, 2]) - 2000).policy == pytest.approx([0.5, 0.3, 0.2])


@pytest.mark.parametrize("tau", [0.0, 1e-6, 0.1])
@pytest.mark.parametrize("mask_value", [-1e9, -1e300])
def test_a_huge_negative_log_reference_acts_as_a_mask(tau, mask_value):
    result = solve(np.full((3, 3), 0.5), [0, np.log(3), mask_value], tau)
    assert result.converged
    np.testing.assert_allclose(result.policy, [0.25, 0.75, 0], atol=1e-6)


def test_only_a_zero_reference_takes_a_response_out():
    np.testing.assert_allclose(solve(W, [0, 0, -800.0]).policy, [1 / 3, 1 / 2, 1 / 6])
    result = solve(W, [0, 0, -np.inf])
    np.testing.assert_array_equal(result.policy, [1, 0, 0])
    assert result.exploitability == 0


@pytest.mark.parametrize("tau", [0.0, 1e-12, 1e-6, 0.01, 100.0])
@pytest.mark.parametrize("family", [games.even_panel, games.broken_ties, games.near_clones])
def test_agrees_with_high_precision_arithmetic(family, tau):
    rng = np.random.default_rng(1)
    p, log_reference = family(rng, 4, 7), games.references(rng, 4, 7)
    result = solve_all(p, log_reference, tau)
    expected = [oracles.precise_nash(*game, tau) for game in zip(p, log_reference, strict=True)]
    assert result.converged.all()
    np.testing.assert_allclose(result.policy, expected, atol=1e-6 if tau != 1e-12 else 1e-3)


def test_tiny_probabilities_satisfy_the_fixed_point():
    p = shares("abc", "abc", "bac") + np.eye(3) / 2
    policy = solve(p, tau=0.005).policy
    assert policy[2] < 1e-40
    assert np.ptp(np.log(policy) - p @ policy / 0.005) < 1e-9


@pytest.mark.parametrize("n", [8, 24])
@pytest.mark.parametrize("family", games.FAMILIES)
def test_a_part_of_the_sweep(family, n):
    solver = solve_all if n == 8 else nd.nash
    findings = sweep.run(family, n, COUNT, np.random.default_rng(0), sample=5, solver=solver)
    assert (findings.uncertified, findings.disagreed) == (0, 0)
    assert findings.checked > 0


def test_a_support_finer_than_float64_can_resolve_is_still_certified():
    rng = np.random.default_rng(0)
    p, log_reference = games.broken_ties(rng, 250, 64), games.references(rng, 250, 64)
    result = nd.nash(p, log_reference, np.zeros(250), games.masks(rng, 250, 64, 40))
    assert result.converged.all()


@pytest.mark.parametrize("family", [games.odd_panel, games.even_panel])
def test_games_that_a_shortlist_may_decide(family):
    findings = sweep.run(family, 64, 250, np.random.default_rng(0), sample=4)
    assert findings == (250, 0, 4, 0)


def test_a_shortlist_overlooks_no_bad_value_and_no_weak_response_that_matters():
    p = np.tile(games.from_margins(np.full((64, 64), 0.4)), (250, 1, 1))
    p[:, :3, :3] = W
    p[0, 60, 61] = 1.5
    # The weakest response beats the three strongest, or else ties with them.
    p[1, 63, :3], p[1, :3, 63] = 0.6, 0.4
    p[2, 63, :3], p[2, :3, 63] = 0.5, 0.5
    result = nd.nash(p, np.zeros((250, 64)), np.zeros(250), np.ones((250, 64), bool))
    np.testing.assert_array_equal(result.converged[:4], [False, True, True, True])
    np.testing.assert_array_equal(result.unique[2:4], [False, True])
    assert (result.policy[1:3, 63] > 0).all()
    np.testing.assert_allclose(result.policy[3, :3], [1 / 3, 1 / 2, 1 / 6])


def test_theory_of_strict_majorities():
    p = games.odd_panel(np.random.default_rng(0), COUNT, 8)
    result, structure = solve_all(p), nd.tournament(p)
    assert result.unique.all()
    assert not (result.policy[~np.asarray(structure.smith_set)]).any()
    np.testing.assert_array_equal(result.policy.max(axis=1) == 1, structure.condorcet_winner >= 0)


@pytest.mark.parametrize("family", [games.even_panel, games.clones, games.signs])
def test_order_scale_and_neighbours_change_nothing(family):
    rng = np.random.default_rng(0)
    p, log_reference = family(rng, COUNT, 8), games.references(rng, COUNT, 8)
    result, order = solve_all(p, log_reference), rng.permutation(8)
    shuffled = solve_all(p[::-1, order][:, :, order], log_reference[::-1, order])
    np.testing.assert_allclose(shuffled.policy[::-1], result.policy[:, order], atol=1e-6)
    np.testing.assert_array_equal(shuffled.unique[::-1], result.unique)
    shrunk = solve_all(0.5 + (p - 0.5) * 1e-6, log_reference)
    np.testing.assert_allclose(shrunk.policy, result.policy, atol=1e-6)
    np.testing.assert_array_equal(shrunk.unique, result.unique)


def test_bad_values_spoil_only_their_own_game():
    p, log_reference, tau = np.tile(W, (8, 1, 1)), np.zeros((8, 3)), np.zeros(8)
    p[0, 0, 1], p[1, 0, 1], p[7, 0, 0] = np.nan, 1.5, np.nan
    log_reference[2, 0], log_reference[3] = np.nan, -np.inf
    tau[4], tau[5] = -1, np.nan
    result = solve_all(p, log_reference, tau)
    np.testing.assert_array_equal(result.converged, [False] * 6 + [True] * 2)
    assert np.isnan(result.policy[:6]).all()
    np.testing.assert_allclose(result.policy[6:], [[1 / 3, 1 / 2, 1 / 6]] * 2)


@pytest.mark.parametrize("tau", [0.0, 0.1])
def test_exploitability_of_any_policy(tau):
    policy, reference = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.2, 0.6])
    if tau:
        divergence = policy @ np.log(policy / reference)
        expected = tau * (np.log(reference @ np.exp(W @ policy / tau)) + divergence) - 0.5
    else:
        expected = (W @ policy).max() - 0.5
    assert nd.exploitability(W, policy, np.log(reference), tau) == pytest.approx(expected)


def test_public_games(public_data):
    def check(p, support, entropy=None):
        result = nd.nash(np.pad(p, (0, 286 - len(p))), mask=np.arange(286) < len(p))
        assert result.converged
        assert (result.policy > 0).sum() == support
        if entropy:
            assert nd.diversity.spread(result.policy).entropy == pytest.approx(entropy, abs=1e-5)
        return np.asarray(result.policy[: len(p)])

    soccer = np.load(public_data / "games" / "soccer-10.npy")
    policy = check(soccer, 3)
    np.testing.assert_allclose(policy[[1, 8, 9]], [0.5218, 0.3308, 0.1474], atol=1e-4)
    structure = nd.tournament(soccer)
    assert (structure.cyclic_triples, structure.smith_set.sum()) == (6, 6)
    tiled = check(np.tile(soccer, (20, 20)), 60)
    np.testing.assert_allclose(tiled, np.tile(policy, 20) / 20, atol=1e-8)
    check(np.load(public_data / "games" / "blotto-286.npy"), 146, 4.96597)
    check(np.load(public_data / "games" / "kuhn-poker-64.npy"), 15, 2.31921)
