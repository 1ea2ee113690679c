"""What the tests of the alignment kernels share: a batch of prompts, and a numerical optimiser."""

import jax
import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from games import dense

COUNT, N = 6, 5
_rng = np.random.default_rng(7)
P = dense(_rng, COUNT, N)
REWARDS = _rng.normal(size=(COUNT, N))
LOG_MU = log_softmax(_rng.normal(size=(COUNT, N)), axis=-1)
LOG_PI = log_softmax(_rng.normal(size=(COUNT, N)), axis=-1)
MU, PI = np.exp(LOG_MU), np.exp(LOG_PI)

REAL = np.array([0, 2, 3, 5, 6])
MASK = np.isin(np.arange(8), REAL)


def pad(values, fill=np.nan):
    """The same prompts among eight places, with rubbish in the three that `MASK` leaves out."""
    padded = np.full((len(values),) + (8,) * (values.ndim - 1), fill, values.dtype)
    padded[np.ix_(range(len(values)), *[REAL] * (values.ndim - 1))] = values
    return padded


def single(values):
    return values.astype(np.float32)


def spoil(values, bad=np.nan):
    """A copy with one bad value, in the first prompt."""
    spoiled = np.array(values, float)
    spoiled[(0, 1, 2)[: spoiled.ndim]] = bad
    return spoiled


def assert_close(actual, expected, atol=1e-12):
    for got, wanted in zip(*map(jax.tree.leaves, (actual, _as_arrays(expected))), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=atol)


def assert_only_first_is_nan(values, clean):
    assert np.isnan(values[0]).all()
    assert_close(values[1:], clean[1:])


def kl(policy, log_other):
    return policy @ (np.log(policy) - log_other)


def maximise(objective, n=N):
    """The policy that maximises `objective`, found with no knowledge of its form."""
    found = minimize(lambda x: -objective(softmax(x)), np.zeros(n), jac="3-point", tol=1e-11)
    return softmax(found.x)


def _as_arrays(expected):
    return np.asarray(expected) if isinstance(expected, list) else expected
