import jax
import numpy as np
import pytest

import nashduel as nd
from nashduel.simulate import Population, theory

KEY = jax.random.key(0)
TRIALS = 2**18

WINNER = {
    (3, 3): 204 / 6**3,
    (3, 5): 7_236 / 6**5,
    (3, 7): 258_936 / 6**7,
    (3, 9): 9_291_876 / 6**9,
    (4, 3): 0.88889,
    (5, 3): 0.84000,
    (6, 3): 0.79778,
    (4, 5): 0.86111,
    (5, 5): 0.80048,
    (6, 5): 0.74865,
}
# Niemi and Weisberg's, which are good to a unit of their last place.
NO_WINNER_IN_THE_LIMIT = {3: 0.0877, 4: 0.1755, 5: 0.2513, 6: 0.3152, 7: 0.3692, 10: 0.4887}
MIXTURE = Population(np.array([1.0, 2.0]), 1.0, np.arange(12.0).reshape(2, 6) / 5)


def assert_mean(values, expected, slack=0.0):
    values = np.asarray(values, float)
    assert abs(values.mean() - expected) <= 4 * values.std() / len(values) ** 0.5 + slack


def has_winner(n, m, trials=TRIALS):
    return np.asarray(nd.simulate.winners(jax.random.fold_in(KEY, n), n, m, trials)) >= 0


@pytest.mark.parametrize(("size", "published"), WINNER.items())
def test_the_chance_of_a_winner(size, published):
    assert theory.winner_probability(*size) == pytest.approx(published, abs=6e-6)
    assert_mean(has_winner(*size), published)


@pytest.mark.parametrize(("n", "published"), NO_WINNER_IN_THE_LIMIT.items())
def test_the_limit_of_many_labellers(n, published):
    assert 1 - theory.winner_limit(n) == pytest.approx(published, abs=1e-4)
    assert_mean(~has_winner(n, 501, 2**14), published)


@pytest.mark.parametrize(("m", "sizes"), [(3, (300, 3000)), (4, (10, 100)), (5, (300, 3000))])
def test_the_decay_is_near_its_exponent(m, sizes):
    few, many = (has_winner(n, m, 2**15).mean() for n in sizes)
    assert np.log10(many / few) == pytest.approx(theory.winner_exponent(m), abs=0.12)


@pytest.mark.parametrize(("n", "no_cycle"), [(4, 239 / 288), (5, 973 / 1440)])
def test_the_chance_of_no_cycle(n, no_cycle):
    wins = nd.simulate.profiles(KEY, 5, 3, 2**15)
    assert_mean(~nd.simulate.measure(wins, ["cycle"], np.arange(5) < n)["cycle"], no_cycle)
    beats = theory.every_profile(n, 3) > 1
    transitive = (np.sort(beats.sum(axis=2)) == np.arange(n)).all(axis=1)
    assert transitive.mean() == pytest.approx(no_cycle)


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("m", [4, 40])
def test_the_noise_floor(m, independent):
    wins = nd.simulate.profiles(KEY, 5, m, 2**15, independent=independent)
    found = nd.simulate.measure(wins, ["cyclic_energy", "misspecification"], np.ones(5, bool))
    energy = 4 * 3 / (24 * m) * (3 if independent else 1)
    assert theory.cyclic_energy(5, m, independent=independent) == pytest.approx(energy)
    assert_mean(found["cyclic_energy"], energy)
    if m >= 20:
        assert found["misspecification"].mean() == pytest.approx(2 * energy, rel=0.05)


@pytest.mark.parametrize(("m", "population"), [(4, None), (11, MIXTURE)])
def test_winners_profiles_and_rankings_are_of_the_same_trials(m, population):
    places = np.asarray(nd.simulate.rankings(KEY, 6, m, 300, population)).argsort(-1)
    wins = (places[..., None] < places[..., None, :]).sum(axis=1)
    unbeaten = (2 * wins > m).sum(axis=2) == 5
    winners = np.where(unbeaten.any(axis=1), unbeaten.argmax(axis=1), -1)
    assert (nd.simulate.profiles(KEY, 6, m, 200, population, first=100) == wins[100:]).all()
    assert (nd.simulate.winners(KEY, 6, m, 200, population, first=100) == winners[100:]).all()


def test_a_mixture_has_its_groups_preferences():
    rewards = np.array([[2.0, 0, 0], [0, 1, 3]])
    wins = nd.simulate.profiles(KEY, 3, 1, 2**15, Population(np.array([3.0, 1]), rewards=rewards))
    within = 1 / (1 + np.exp(rewards[:, None] - rewards[:, :, None]))
    for a, b in [(0, 1), (0, 2), (1, 2)]:
        assert_mean(wins[:, a, b], within[:, a, b] @ [0.75, 0.25])


def test_a_spread_makes_labellers_agree_by_as_much_as_it_should():
    wins = nd.simulate.profiles(KEY, 2, 2, 2**15, Population(spread=2.0))
    p = 1 / (1 + np.exp(np.random.default_rng(0).normal(0, 2 * 2**0.5, 10**6)))
    assert_mean(wins[:, 0, 1] == 1, np.mean(2 * p * (1 - p)))


def test_a_run_traces_and_reaches_100_000_responses():
    found = jax.jit(lambda key: nd.simulate.run(key, 100_000, 1, 16, measures=["winner"]))(KEY)
    assert found == {"winner": (1, 0)}
