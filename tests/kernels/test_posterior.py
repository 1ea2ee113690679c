import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, softmax

import few_votes
import nashduel as nd

PAIR_SPREAD = 0.4
# Most tests share this shape, and so one compilation.
PROMPTS, WIDTH = 64, 8


def posterior(wins, spread=1.0, means=None, ranking_size=2.0):
    """Of one matrix, padded."""
    n = len(wins)
    padded, prior = np.zeros((PROMPTS, WIDTH, WIDTH)), np.zeros(WIDTH)
    padded[:, :n, :n], prior[:n] = wins, 0 if means is None else means
    found = nd.posterior(padded, np.arange(WIDTH) < n, spread, prior, ranking_size)
    return jax.tree.map(lambda x: np.asarray(x)[(0, *[slice(n)] * (x.ndim - 1))], found)


def sparse_votes(rng, n, counts=(0, 0, 1, 3, 40)):
    votes = np.triu(rng.choice(counts, size=(n, n)), 1)
    upper = rng.binomial(votes, expit(rng.normal(size=(n, n))))
    return (upper + (votes - upper).T).astype(float)


def laplace(wins, spread, means, pair_spread=PAIR_SPREAD):
    """The same model in SciPy, with every reward and pair effect as a parameter of its own."""
    n = len(wins)
    a, b = np.triu_indices(n, 1)
    design = np.hstack([np.eye(n)[a] - np.eye(n)[b], np.eye(len(a))])
    centre = np.append(means, np.zeros(len(a)))
    precision = np.append(np.full(n, spread), np.full(len(a), pair_spread)) ** -2.0
    won, lost = wins[a, b], wins[b, a]

    def loss(x):
        odds = design @ x
        value = precision @ (x - centre) ** 2 / 2 - won @ log_expit(odds) - lost @ log_expit(-odds)
        return value, precision * (x - centre) + design.T @ ((won + lost) * expit(odds) - won)

    def hessian(x):
        curvature = (won + lost) * expit(design @ x) * expit(-design @ x)
        return np.diag(precision) + design.T @ (curvature[:, None] * design)

    x = minimize(loss, centre, jac=True, hess=hessian, method="trust-exact", tol=1e-10).x
    if pair_spread == PAIR_SPREAD and (extra := extra_variance(won, lost, design, x)) > 0:
        return laplace(wins, spread, means, min(2, np.sqrt(PAIR_SPREAD**2 + extra)))
    variance = np.einsum("pi,ij,pj->p", design, np.linalg.inv(hessian(x)), design)
    return expit(design @ x / np.sqrt(1 + np.pi * variance / 8))


def extra_variance(won, lost, design, x):
    """The method of moments, on the list of compared pairs."""
    votes, p = (won + lost)[won + lost > 0], expit(design @ x)[won + lost > 0]
    incidence = design[won + lost > 0, : -len(won)]
    incidence = incidence[:, incidence.any(axis=0)]
    residual = won[won + lost > 0] - votes * p
    weight = np.maximum(1 / (1 / (votes * p * (1 - p)) + PAIR_SPREAD**2), abs(residual) / 4)
    chi2 = sum(residual**2 / weight) - sum((residual @ incidence) ** 2 / (weight @ abs(incidence)))
    cycles = len(incidence) - incidence.shape[1] + 1
    return cycles > 0 and (chi2 - cycles - 1.5 * np.sqrt(2 * cycles)) / (cycles * weight.mean())


@pytest.mark.parametrize("seed", range(6))
def test_it_agrees_with_a_general_optimiser(seed):
    rng = np.random.default_rng(seed)
    n = 3 + seed
    wins, spread, means = sparse_votes(rng, n), rng.uniform(0.3, 3), rng.normal(size=n)
    found = posterior(wins, spread, means)
    assert found.converged
    assert found.p[np.triu_indices(n, 1)] == pytest.approx(laplace(wins, spread, means), abs=1e-7)
    # A Bradley–Terry fit gives each response as many expected wins as it has.
    fitted = expit(found.rewards[:, None] - found.rewards)
    assert fitted.sum(axis=1) == pytest.approx(found.p.sum(axis=1), abs=1e-9)
    assert found.target == pytest.approx(softmax(found.rewards))


def test_a_wide_prompt_agrees_too():
    wins = sparse_votes(np.random.default_rng(0), 20)
    found = nd.posterior(wins, uncertainty=False)
    assert found.uncertainty is None
    expected = laplace(wins, 1.0, np.zeros(20))
    assert np.asarray(found.p)[np.triu_indices(20, 1)] == pytest.approx(expected, abs=1e-7)


def test_it_is_near_the_exact_posterior():
    """The exact one comes from weighting draws of the prior by their likelihood."""
    wins = np.array([[0, 2, 0, 1], [1, 0, 3, 0], [0, 0, 0, 1], [0, 0, 1, 0]])
    rng = np.random.default_rng(0)
    rewards, effects = rng.normal(size=(200_000, 4)), np.triu(rng.normal(size=(200_000, 4, 4)), 1)
    odds = rewards[:, :, None] - rewards[:, None] + PAIR_SPREAD * (effects - effects.swapaxes(1, 2))
    weight, p = softmax((wins * log_expit(odds)).sum(axis=(1, 2))), expit(odds)
    found = posterior(wins)
    assert found.p == pytest.approx(np.tensordot(weight, p, 1), abs=0.015)
    # With all pairs weighted alike, the best Bradley–Terry reward is that of the most wins.
    best = np.bincount(p.sum(axis=2).argmax(axis=1), weight)
    assert found.uncertainty.chance_best == pytest.approx(best, abs=0.03)


def test_chance_best_respects_close_rivals_that_met_often():
    """The two pairs are each well measured, and are linked by one tie."""
    wins = np.array([[0, 600, 0.5, 0], [400, 0, 0, 0], [0.5, 0, 0, 600], [0, 0, 400, 0]])
    chance = posterior(wins).uncertainty.chance_best
    assert chance[0] == pytest.approx(chance[2])
    assert chance[0] > 2.5 * chance[1]


@pytest.mark.parametrize(
    ("won", "lost", "low", "high"),
    [
        (51, 49, 0.507, 0.513),
        (2, 1, 0.55, 0.64),
        (200, 100, 2 / 3 - 0.005, 2 / 3 + 0.005),
        (1, 0, 0.5, 0.75),
        (100, 0, 0.95, 0.999),
        (1e15, 1e15, 0.5, 0.5),
        (1e15, 0, 1 - 1e-12, 1),
    ],
)
def test_two_responses(won, lost, low, high):
    found = posterior([[0, won], [lost, 0]])
    assert found.converged
    assert low <= found.target[0] <= high
    assert found.target[1] > 0


def test_a_real_cycle_survives():
    wins = np.array([[0, 900, 100], [100, 0, 900], [900, 100, 0]])
    assert posterior(wins).p[[0, 1, 2], [1, 2, 0]] == pytest.approx(0.9, abs=0.015)
    plenty = posterior(1000 * wins, ranking_size=3.0)
    assert plenty.p[0, 1] == pytest.approx(0.9, abs=1e-4)
    assert plenty.uncertainty.upper - plenty.uncertainty.lower == pytest.approx(0, abs=3e-3)


def test_a_cycle_beyond_chance_keeps_its_nash_policy():
    """Its p-value is 0.0002. A fixed prior on the pair effects gave one response everything."""
    wins = np.array([[0, 11, 2], [1, 0, 8], [10, 4, 0]])
    as_cast = np.array([2, 4, 5]) / 11
    assert nd.nash(posterior(wins).p).policy == pytest.approx(as_cast, abs=0.01)


def test_single_votes_in_a_cycle_are_put_down_to_chance():
    p = posterior(np.roll(np.eye(3), 1, axis=1)).p
    assert 0.5 < p[0, 1] < 0.53


def test_true_cycles_seldom_collapse_on_a_dozen_votes():
    rng, ring = np.random.default_rng(0), ([0, 1, 2], [1, 2, 0])
    wins = np.zeros((PROMPTS, WIDTH, WIDTH))
    wins[:, *ring] = rng.binomial(12, 0.8, (PROMPTS, 3))
    wins[:, *ring[::-1]] = 12 - wins[:, *ring]
    p = nd.posterior(wins, np.arange(WIDTH) < 3, 1.0, np.zeros(WIDTH), 2.0).p
    assert (p[:, *ring] > 0.5).all(axis=1).mean() > 0.8


def test_a_ranking_counts_for_less_than_its_pairs_would():
    wins = np.triu(np.ones((8, 8)), 1)
    ranked, voted = (posterior(wins, ranking_size=size).uncertainty for size in (8.0, 2.0))
    assert ranked.chance_best[0] < voted.chance_best[0] - 0.05


@pytest.mark.parametrize(
    ("design", "count"),
    [(few_votes.votes, 1), (few_votes.votes, 10), (few_votes.rankings, 1), (few_votes.rankings, 5)],
)
def test_the_uncertainty_is_calibrated(design, count):
    found = few_votes.calibration(design(np.random.default_rng(0), 6000, 6, count))
    assert 0.87 <= found.coverage <= 0.94
    assert found.stated == pytest.approx(found.actual, abs=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_order_and_padding_change_nothing(seed):
    rng = np.random.default_rng(seed)
    wins, place = sparse_votes(rng, 6), rng.permutation(WIDTH)[:6]
    scattered, mask = np.full((PROMPTS, WIDTH, WIDTH), np.nan), np.isin(range(WIDTH), place)
    scattered[:, place[:, None], place] = wins
    moved, found = (
        nd.posterior(scattered, mask, 1.0, np.zeros(WIDTH), 5.0),
        posterior(wins, 1.0, None, 5.0),
    )
    assert np.asarray(moved.p)[0][np.ix_(place, place)] == pytest.approx(found.p, abs=1e-10)
    for got, wanted in zip(
        (moved.target, *moved.uncertainty), (found.target, *found.uncertainty), strict=True
    ):
        assert np.asarray(got)[0, place] == pytest.approx(wanted, abs=1e-9)
        assert not np.asarray(got)[0, ~mask].any()


def test_equal_responses_tie_exactly():
    assert posterior([[0, 0, 3], [0, 0, 3], [1, 1, 0]]).p[0, 1] == 0.5


def test_a_lone_response_is_sure():
    found = posterior([[0]])
    assert [float(x[0]) for x in (found.target, *found.uncertainty)] == [1, 1, 1, 1]


@pytest.mark.parametrize(
    "bad",
    [
        {"wins": [[0, -1], [1, 0]]},
        {"spread": np.zeros(PROMPTS)},
        {"means": [np.nan, 0]},
        {"ranking_size": np.full(WIDTH, np.nan)},
    ],
)
def test_bad_values_give_no_answer(bad):
    found = posterior(**{"wins": [[0, 2], [1, 0]]} | bad)
    assert not found.converged
    assert np.isnan(found.target).all()


def test_float32_agrees():
    rng = np.random.default_rng(0)
    wins = np.array([sparse_votes(rng, 6, (0, 1, 3, 40, 10**6)) for _ in range(6000)])
    narrow, wide = (nd.posterior(wins.astype(t), ranking_size=2.0) for t in ("float32", "float64"))
    assert narrow.converged.all()
    assert narrow.target.dtype == np.float32
    assert abs(narrow.target - wide.target).max() < 1e-4
    assert abs(narrow.uncertainty.upper - wide.uncertainty.upper).max() < 1e-3
