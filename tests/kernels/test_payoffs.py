import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logit

import nashduel as nd
from games import from_margins
from nashduel import payoffs
from nashduel.payoffs import Table
from objectives import MASK, REAL, N, P, assert_close, pad, single, spoil

KNOTS = np.array([0, 0.25, 0.5, 0.75, 1])


def table(*values):
    return Table(KNOTS, np.array(values, float))


# Each Ψ, and whether it is Condorcet consistent, mixed without a winner, and Smith consistent.
GUARANTEES = {
    "identity": ("identity", (True, True, True)),
    "logit": ("logit", (True, True, True)),
    "sign": ("sign", (True, True, True)),
    "odd, not monotone": (table(2, 0, 3, 6, 4), (True, True, True)),
    "convex": (jnp.square, (True, True, False)),
    "wins count double": (table(-2, -1, 0, 2, 4), (True, True, False)),
    "concave": (jnp.sqrt, (True, False, False)),
    "wins count nothing": (table(-2, -1, 0, 0, 0), (True, False, False)),
    "a rout pays": (table(1, -1, 0, 1, 2), (False, False, False)),
    "a rout costs": (table(-2, -1, 0, 1, -1), (False, False, False)),
}


def test_named_payoffs():
    diagonal = np.eye(N, dtype=bool)
    assert_close(payoffs.matrix(np.where(diagonal, np.nan, P)), P)
    assert_close(payoffs.matrix(P, "logit"), logit(P))
    assert_close(payoffs.matrix(P, "sign"), np.sign(P - 0.5))
    assert not payoffs.matrix(0.5 + (P - 0.5) * 1e-13, "sign").any()
    unanimous = single(np.array([[0.5, 1], [0, 0.5]]))
    assert_close(payoffs.matrix(unanimous, "logit")[0, 1], logit(1 - 1e-6), 1e-5)
    with pytest.raises(ValueError, match="psi must be"):
        payoffs.matrix(P, "probit")


def test_tables_and_functions_with_padding_and_bad_values():
    psi = table(1, -1, 0, 1, 2)
    padded = np.asarray(payoffs.matrix(single(pad(P)), psi, MASK))
    assert padded.dtype == np.float32
    assert_close(padded[:, REAL][:, :, REAL], np.interp(P, *psi), 1e-6)
    assert not padded[:, ~MASK].any()
    step = payoffs.matrix(spoil(P, 2), lambda t: t > 0.5)
    assert np.isnan(step[0, 1, 2])
    assert_close(step[1:], P[1:] > 0.5)


@pytest.mark.parametrize("name", GUARANTEES)
def test_which_guarantees_a_payoff_keeps(name):
    psi, expected = GUARANTEES[name]
    for guarantee, holds in zip(payoffs.check(psi), expected, strict=True):
        assert guarantee.holds == holds
        assert np.isnan(guarantee.fails_at) == holds


def test_a_table_is_decided_exactly_and_says_where():
    def failures(knots, values):
        return [float(x.fails_at) for x in payoffs.check(Table(np.array(knots), np.array(values)))]

    nan, narrow = np.nan, [0, 0.3, 0.3 + 1e-7, 0.3 + 2e-7, 1]
    assert_close(np.array(failures(narrow, [0, 0.3, 0.6, 0.3 + 2e-7, 1])), [0.3 + 1e-7] * 3)
    assert_close(np.array(failures(KNOTS, [-2, -1, 0, -0.5, 2])), [0.75, 0.25, 0.25])
    assert_close(np.array(failures(KNOTS, [-2, 0, 0, 0, 2.0])), [0.25] * 3)
    # Odd in decimals, though not in binary, and steep enough to magnify the difference.
    steep = [0.1, 0.499999, 0.500001, 0.9, 1]
    assert_close(np.array(failures(steep, [0.1, 0.2, 0.8, 0.9, 0.9])), [nan] * 3)


def test_a_payoff_that_is_not_a_finite_function_keeps_nothing():
    for psi in (Table(KNOTS[::-1], KNOTS), table(np.nan, 1, 2, 3, 4), jnp.log):
        assert not any(guarantee.holds for guarantee in payoffs.check(psi))


def test_tables_can_be_checked_in_a_batch_and_in_float32():
    values = single(np.array([KNOTS, KNOTS**2]))
    result = jax.vmap(lambda v: payoffs.check(Table(single(KNOTS), v)))(values)
    assert result.smith.holds.tolist() == [True, False]


def tournaments():
    """Tournaments on up to six responses: random ones, and the three that the proofs use."""
    rng = np.random.default_rng(0)
    margins = rng.choice([-0.5, -0.25, -0.01, 0.01, 0.25, 0.5], (64, 6, 6))
    sizes = rng.integers(2, 7, 64)
    cycle = np.array([[0, 0.5, -0.5], [0, 0, 0.5], [0, 0, 0]])
    # A rout; a cycle of routs that narrowly beats a fourth response; and one that beats another.
    margins[:3], sizes[:3] = 0.01, (2, 4, 6)
    margins[:3, :3, :3] = margins[:3, 3:, 3:] = cycle
    return from_margins(margins), np.arange(6) < sizes[:, None]


def guarantees_kept(psi):
    p, mask = tournaments()
    smith_set = np.asarray(nd.tournament(p, mask=mask).smith_set)
    solution = nd.solve_game(payoffs.matrix(p, psi, mask), mask=mask)
    assert solution.converged.all()
    support = np.asarray(solution.policy) > 1e-6
    has_winner = smith_set.sum(axis=-1) == 1
    condorcet = (support == smith_set)[has_winner].all()
    mixed = condorcet and (support.sum(axis=-1) > 1)[~has_winner].all()
    return condorcet, mixed, not (support & ~smith_set).any()


@pytest.mark.parametrize("name", GUARANTEES)
def test_the_solver_keeps_just_those_guarantees(name):
    psi, expected = GUARANTEES[name]
    assert guarantees_kept(psi) == expected


def test_a_payoff_that_jumps_can_keep_more_than_the_conditions_say():
    def lopsided(t):
        return jnp.where(t < 0.5, -3, jnp.sign(t - 0.5))

    assert [bool(x.holds) for x in payoffs.check(lopsided)] == [True, False, False]
    assert guarantees_kept(lopsided) == (True, True, True)
