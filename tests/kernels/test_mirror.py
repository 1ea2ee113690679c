import jax
import numpy as np
import pytest
from scipy.optimize import root
from scipy.special import rel_entr, softmax

import nashduel as nd
from games import from_margins
from nashduel.mirror import mirror_descent
from objectives import (
    COUNT,
    LOG_MU,
    MASK,
    MU,
    PI,
    REAL,
    N,
    P,
    assert_close,
    assert_only_first_is_nan,
    pad,
    single,
    spoil,
)

TAU = np.linspace(0.1, 0.6, COUNT)
BOUND = np.abs(P - 0.5).max(axis=(1, 2))
STEPS = 300
TIMES = np.arange(STEPS + 1)
W = from_margins(np.array([[0, 0.1, -0.3], [0, 0, 0.2], [0, 0, 0]]))


def equilibrium(taus):
    """π ∝ μ exp(Pπ/τ), by SciPy."""

    def solve(p, log_mu, tau):
        found = root(lambda x: x - log_mu - (p - 0.5) @ softmax(x) / tau, log_mu, tol=1e-13)
        assert np.abs(found.fun).max() < 1e-11
        return softmax(found.x)

    return np.array([solve(*problem) for problem in zip(P, LOG_MU, taus, strict=True)])


def run(method, p=P, tau=TAU, log_mu=LOG_MU, max_steps=10_000, tolerance=1e-9, **options):
    return mirror_descent(
        p, method, tau, log_mu, max_steps=max_steps, tolerance=tolerance, **options
    )


def path(method, **options):
    result = run(method, max_steps=STEPS, tolerance=-1.0, trajectory=True, **options)
    return np.asarray(result.trajectory)


def distances(trajectory):
    return rel_entr(equilibrium(TAU)[:, None], trajectory).sum(axis=-1)


def product(policy):
    return np.einsum("kij,kj->ki", P, policy)


def mix(policy, share):
    return softmax((1 - share) * np.log(policy) + share * LOG_MU, axis=-1)


@pytest.mark.parametrize("method", ["online", "magnetic", "extragradient", "nash_rs"])
def test_the_linear_methods_reach_the_equilibrium(method):
    result = run(method)
    assert result.converged.all()
    assert result.steps.max() < 500
    assert_close(result.policy, equilibrium(TAU), 1e-4)
    assert_close(result.exploitability, nd.exploitability(P, result.policy, LOG_MU, TAU))


def test_each_method_takes_the_step_that_defines_it():
    eta, tau = 0.7, TAU[:, None]

    def step(policy, payoffs):
        return softmax(np.log(mix(policy, eta * tau)) + eta * payoffs, axis=-1)

    magnet = (np.log(PI) + eta * tau * LOG_MU + eta * product(PI)) / (1 + eta * tau)
    opponent = softmax(LOG_MU - np.einsum("ki,kij->kj", PI, P) / tau, axis=-1)
    for method, expected in {
        "online": step(PI, product(PI)),
        "magnetic": softmax(magnet, axis=-1),
        "extragradient": step(PI, product(step(PI, product(PI)))),
        "nash_md": step(PI, product(mix(PI, eta * tau))),
        "ipo_md": step(PI, product(mix(PI, 0.125))),
        "nash_ema": (PI + softmax(LOG_MU + product(PI) / tau, axis=-1)) / 2,
        "nash_rs": step(PI, product(opponent)),
    }.items():
        result = run(method, max_steps=1, start=PI, step_size=np.full(COUNT, eta))
        assert_close(result.policy, expected)


def test_magnetic_descent_shrinks_kl_at_its_rate():
    eta = TAU / BOUND**2
    kl = distances(path("magnetic", step_size=eta))
    assert (kl[:, 1:] <= kl[:, :-1] / (1 + eta * TAU)[:, None] + 1e-14).all()


def test_nash_md_keeps_its_bound_and_a_fixed_step_stops_short():
    kl = distances(path("nash_md"))
    assert (kl <= 8 / (TAU[:, None] ** 2 * (TIMES + 1))).all()
    assert (kl[:, -1] < kl[:, 30] / 10).all()

    # The mixture, not the policy, then rests at an equilibrium: the one for τ/(1 − ητ).
    fixed = run("nash_md", start=MU, step_size=0.2 / TAU)
    assert not fixed.converged.any()
    assert_close(mix(fixed.policy, 0.2), equilibrium(TAU / 0.8), 1e-9)


def test_the_mixture_of_ipo_md_reaches_the_equilibrium_for_a_larger_tau():
    result = run("ipo_md", beta=0.3)
    assert not result.converged.any()
    assert_close(mix(result.policy, 0.3), equilibrium(TAU / 0.7), 1e-9)


def test_the_mean_of_nash_ema_converges():
    result = run("nash_ema", tolerance=1e-7)
    assert result.converged.all()
    assert_close(result.policy, equilibrium(TAU), 1e-3)


def test_sampled_nash_rs_comes_near_the_equilibrium():
    keys = jax.random.split(jax.random.key(0), COUNT)
    result = run("nash_rs", max_steps=2000, key=keys, samples=128)
    assert_close(result.policy, equilibrium(TAU), 0.01)


def test_without_regularisation_only_two_methods_converge():
    zero = np.zeros(COUNT)
    assert run("extragradient", tau=zero, tolerance=1e-6).converged.all()
    assert run("nash_ema", tau=zero, tolerance=1e-2).converged.all()
    stuck = run("magnetic", tau=zero)
    assert not stuck.converged.any()
    assert not stuck.steps.any()
    assert_close(stuck.exploitability, (product(MU) - 0.5).max(axis=-1))


def test_w_at_any_scale_and_with_one_step():
    games = np.stack([W, 0.5 + (W - 0.5) * 1e-6, W])
    limits, tolerance = np.array([10_000, 10_000, 1]), np.array([1e-9, 1e-15, 1e-9])
    result = run("extragradient", games, 0.0, None, limits, tolerance)
    assert result.converged.tolist() == [True, True, False]
    assert_close(result.policy[:2], [[1 / 3, 1 / 2, 1 / 6]] * 2, 1e-6)
    assert result.steps[2] == 1
    assert_close(result.exploitability[2], (W @ result.policy[2]).max() - 0.5)


def test_the_trajectory_starts_at_the_reference_and_rests_at_the_answer():
    eta = TAU / (TAU**2 + BOUND**2)
    plain = run("magnetic", max_steps=STEPS)
    result = run("magnetic", max_steps=STEPS, trajectory=True, step_size=eta)
    assert plain.trajectory is None
    assert result.trajectory.shape == (COUNT, STEPS + 1, N)
    assert_close(result[:4], plain[:4])
    assert_close(result.trajectory[:, 0], MU)
    for k, steps in enumerate(plain.steps.tolist()):
        assert_close(np.asarray(result.trajectory)[k, steps:] - np.asarray(plain.policy)[k], 0)


def test_a_warm_start_resumes_and_revives_responses_with_no_mass():
    for method in ("nash_md", "nash_ema"):
        first = run(method, max_steps=10, start=MU)
        resumed = run(method, max_steps=10, start=np.asarray(first.policy), start_step=10)
        assert_close(resumed.policy, run(method, max_steps=20, start=MU).policy)
    pure = np.eye(N)[np.zeros(COUNT, int)]
    assert run("magnetic", start=pure, step_size=np.full(COUNT, 0.3)).converged.all()


def test_a_bad_or_slow_neighbour_changes_nothing():
    plain = run("magnetic")
    for result in (
        run("magnetic", p=spoil(P, 1.5)),
        run("magnetic", tau=spoil(TAU, -1)),
        run("magnetic", log_mu=spoil(LOG_MU)),
    ):
        assert_only_first_is_nan(result.policy, plain.policy)
        assert_only_first_is_nan(result.exploitability, plain.exploitability)
        assert result.converged.tolist() == [False] + [True] * (COUNT - 1)
    slow = run("magnetic", tau=spoil(TAU, 0.01))
    assert (slow.policy[1:] == plain.policy[1:]).all()
    assert (slow.steps[1:] == plain.steps[1:]).all()


def test_padding_float32_and_vmap():
    def solve(p, tau, log_mu):
        return mirror_descent(p, "extragradient", tau, log_mu, MASK)

    result = jax.jit(jax.vmap(solve))(single(pad(P)), TAU, pad(LOG_MU - 50))
    assert result.policy.dtype == np.float32
    assert result.converged.all()
    assert_close(result.policy[:, REAL], equilibrium(TAU), 1e-2)
    assert not result.policy[:, ~MASK].any()


def test_a_response_that_the_reference_rules_out_is_out_of_the_game():
    result = run("magnetic", log_mu=spoil(LOG_MU, -np.inf))
    assert result.converged.all()
    assert result.policy[0, 1] == 0


def test_options_that_make_no_sense_are_refused():
    with pytest.raises(ValueError, match="method must be one of"):
        mirror_descent(W, "newton")
    with pytest.raises(ValueError, match="only nash_rs takes a key"):
        mirror_descent(W, key=jax.random.key(0))
