import jax
import numpy as np
import pytest
from scipy.stats import chisquare

from nashduel import sampling
from objectives import COUNT, LOG_MU, MASK, MU, PI, REAL, N, P, assert_close, pad, single, spoil

DRAWS, TAU = 4000, 0.25


@pytest.fixture
def keys():
    return sampling.keys(jax.random.key(0), np.arange(COUNT) + 100)


def fits(samples, distribution):
    counts = np.bincount(np.asarray(samples), minlength=len(distribution))
    return chisquare(counts, counts.sum() * distribution / distribution.sum()).pvalue > 1e-3


def assert_opponents(samples, acceptance, mu):
    """The draws fit the right inequality, and would not fit the reversed one."""
    assert fits(samples, mu * acceptance)
    assert not fits(samples, mu * (1 - acceptance))
    assert not fits(samples, mu)


def test_draws_follow_the_policy(keys):
    samples = sampling.sample(keys, 7 * PI, DRAWS)
    for k in range(COUNT):
        assert fits(samples[k], PI[k])
        assert not fits(samples[k], MU[k])


def test_a_prompts_draws_depend_on_its_key_alone(keys):
    samples = np.asarray(sampling.sample(keys, PI, DRAWS))
    assert (sampling.sample(keys, pad(PI), 7, MASK) == REAL[samples[:, :7]]).all()
    assert (sampling.sample(keys[::-1], PI[::-1], DRAWS) == samples[::-1]).all()
    with jax.threefry_partitionable(False):
        assert (sampling.sample(jax.random.key_data(keys[3]), PI[3], 50) == samples[3, :50]).all()
    assert (jax.vmap(sampling.sample)(keys, PI) == samples[:, :1]).all()


def test_a_batch_of_many_chunks_gives_each_prompt_its_own_draws():
    keys = sampling.keys(jax.random.key(0), np.arange(DRAWS))
    samples = np.asarray(sampling.sample(keys, single(PI[0]), 2))
    assert fits(samples[:, 0] * N + samples[:, 1], np.outer(PI[0], PI[0]).ravel())
    assert (sampling.sample(keys[-1], single(PI[0]), 2) == samples[-1]).all()


def test_a_response_with_no_mass_is_never_drawn(keys):
    policy = PI * [0, 1, 0, 1, 0]
    assert set(np.unique(np.asarray(sampling.sample(keys, policy, DRAWS)))) == {1, 3}


@pytest.mark.parametrize(
    "policy", [spoil(PI), spoil(PI, -0.1), spoil(PI, np.inf), PI * (PI[0] != PI)]
)
def test_a_bad_policy_draws_nothing(keys, policy):
    samples = np.asarray(sampling.sample(keys, policy, DRAWS))
    assert (samples[0] == -1).all()
    assert (samples[1:] == sampling.sample(keys, PI, DRAWS)[1:]).all()


def test_exact_nash_rs_draws_the_best_reply(keys):
    taus = np.full(COUNT, TAU)
    result = sampling.nash_rs(keys, P, PI, DRAWS, LOG_MU - 2000, taus)
    for k in range(COUNT):
        acceptance = np.exp(-PI[k] @ P[k] / TAU)
        assert_opponents(result.samples[k], acceptance, MU[k])
        assert_close(result.acceptance_rate[k], MU[k] @ acceptance)

    padded = sampling.nash_rs(keys, pad(P), pad(PI), 9, pad(LOG_MU), TAU, MASK)
    assert (padded.samples == REAL[result.samples[:, :9]]).all()

    cold = sampling.nash_rs(keys, P, PI, DRAWS, LOG_MU, spoil(taus * 1e-6, 0))
    assert (cold.samples[0] == -1).all()
    assert (cold.samples[1:] == np.einsum("ki,kij->kj", PI, P).argmin(-1)[1:, None]).all()


def model(probabilities):
    """Plain Python, with texts for responses."""

    def generate(key, count):
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return [str(index) for index in rng.choice(N, count, p=probabilities)]

    return generate


def indices(texts):
    return np.array(texts, int)


def judge(rows, columns):
    return P[0][np.ix_(indices(rows), indices(columns))].tolist()


def reject(policy=None, preference=judge, **options):
    models = policy or model(PI[0]), model(MU[0]), preference
    return sampling.rejection_sample(jax.random.key(1), *models, **{"tau": TAU, **options})


def test_the_rejection_sampler_draws_the_best_reply_to_its_group():
    result = reject(group_size=16, count=DRAWS, budget=100_000, batch_size=5000)
    against_group = P[0, indices(result.responses)]
    acceptance = np.exp(-against_group.mean(axis=0) / TAU)
    assert result.complete
    assert len(result.opponents) == DRAWS
    assert_opponents(indices(result.opponents), acceptance, MU[0])
    assert result.acceptance_rate == pytest.approx(MU[0] @ acceptance, rel=0.05)
    assert_close(result.rewards, against_group[:, indices(result.opponents)].mean(axis=1) / TAU)
    assert reject().opponents == reject().opponents


def test_the_rejection_sampler_stops_at_its_budget():
    partial = reject(count=100, budget=70)
    assert (partial.complete, partial.proposals) == (False, 70)
    assert partial.acceptance_rate == len(partial.opponents) / 70 > 0
    assert np.isfinite(partial.rewards).all()

    hopeless = reject(tau=1e-3, budget=70)
    assert (hopeless.complete, hopeless.opponents, hopeless.acceptance_rate) == (False, [], 0)
    assert np.isnan(hopeless.rewards).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tau": 0}, "tau must be positive"),
        ({"budget": 0}, "at least 1"),
        ({"policy": lambda key, count: ["0"]}, "policy was asked for 8"),
        ({"preference": lambda rows, columns: judge(columns, rows)}, "shape"),
        ({"preference": lambda *pair: np.array(judge(*pair)) * np.nan}, "probabilities"),
    ],
)
def test_the_rejection_sampler_says_what_is_wrong(options, message):
    with pytest.raises(ValueError, match=message):
        reject(**options)
