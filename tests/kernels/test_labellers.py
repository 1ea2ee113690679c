"""The fit and the flags are tested on whole crowds, in `tests/service/test_labellers.py`."""

import evalica
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_expit

import nashduel as nd
from nashduel.labellers import _flags, _traits
from nashduel.labellers._votes import jit_call

PAIRS, LABELLERS, CLUSTERS = 60, 4, 12
EVERYONE = np.ones(LABELLERS, bool)


def opinions(outcomes):
    """`outcomes` has a row for each labeller, of 0, 1 or 2, and −1 for a pair that they lack."""
    labeller, pair = np.indices(outcomes.shape).reshape(2, -1)
    rows = (outcomes.reshape(-1, 1) == np.arange(3)).astype(float)
    cluster = np.arange(outcomes.size) % CLUSTERS
    return nd.labellers.Opinions(pair, labeller, rows, cluster, np.ones(outcomes.size))


def draw(seed):
    rng = np.random.default_rng(seed)
    truth, noise = rng.integers(3, size=PAIRS), rng.integers(-1, 3, (LABELLERS, PAIRS))
    return np.where(rng.random(noise.shape) < 0.4, truth, noise)


def alpha(outcomes):
    return evalica.alpha(pd.DataFrame(np.where(outcomes < 0, np.nan, outcomes)), "nominal").alpha


@pytest.mark.parametrize("seed", range(3))
def test_alpha_and_its_jackknife_match_evalica(seed):
    outcomes = draw(seed)
    found = nd.labellers.agreement(opinions(outcomes), EVERYONE).alpha
    assert found.value == pytest.approx(alpha(outcomes))
    without = [alpha(outcomes[:, np.arange(PAIRS) % CLUSTERS != x]) for x in range(CLUSTERS)]
    variance = np.square(without - found.value).sum() * (CLUSTERS - 1) / CLUSTERS
    reach = stats.t.ppf(0.975, CLUSTERS - 1) * np.sqrt(variance)
    assert found.value - found.lower == pytest.approx(reach, rel=0.01)


def test_a_labeller_who_does_not_count_is_still_compared():
    outcomes = draw(0)
    found = nd.labellers.agreement(opinions(outcomes), np.arange(LABELLERS) > 0)
    assert found.alpha.value == pytest.approx(alpha(outcomes[1:]))
    hits = [
        np.mean(1 - np.abs(others[others >= 0] - own) / 2)
        for own, others in zip(outcomes[0], outcomes[1:].T, strict=True)
        if own in (0, 2) and (others >= 0).any()
    ]
    assert found.labellers[0] == pytest.approx(np.mean(hits))


def test_a_judge_is_scored_alone_where_no_pair_has_two_people():
    outcomes = np.full((LABELLERS, PAIRS), -1)
    outcomes[0], outcomes[1, :20], outcomes[2, 20:] = 0, 0, 2
    rates = nd.labellers.compare(opinions(outcomes), np.arange(LABELLERS) > 0, judge=0).rates
    np.testing.assert_allclose(rates.value, [1 / 3, np.nan, np.nan, np.nan])


def test_a_posterior_matches_quadrature_of_its_prior():
    """With nobody in a fold, the prior is that of the pseudo-counts."""
    scale = _traits.bias_scale(_traits.SIDE)
    first, second = np.array([[30, 10], [12, 0], [5, 5], [0, 0]]).T[..., None]

    def log_likelihood(bias):
        return first * log_expit(bias) + second * log_expit(-bias)

    found = jit_call(_traits.posterior, log_likelihood(scale.points), scale, np.full(4, 7))
    fine = np.linspace(-6, 6, 6001)
    density = scale.pseudo_counts @ scale.components / np.diff(scale.edges)
    mass = np.interp(fine, scale.points, density) * np.exp(log_likelihood(fine))[:3]
    mass /= mass.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(found.value[:3], mass @ fine, atol=0.03)
    np.testing.assert_allclose(found.faulty[:3], mass @ (np.abs(fine) > 0.5), atol=0.01)
    np.testing.assert_allclose(found.lower[:3], fine[(mass.cumsum(1) < 0.025).sum(1)], atol=0.05)
    assert np.isnan(found.value[3])


def test_equal_doubts_are_flagged_together_or_not_at_all():
    assert _flags.discoveries(np.array([0, 0.09, 0.09, 0.09])).tolist() == [True] + [False] * 3
    assert _flags.discoveries(np.array([0, 0, 0, 0.09, 0.09])).all()
