import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy.special import entr, expit

import nashduel as nd

nnx = pytest.importorskip("flax.nnx")

PAIRS, DIMENSIONS = 4000, 16


def draw(log_odds, seed):
    """Votes between responses that are all new, with their true probabilities."""
    random, index = np.random.default_rng(seed), np.arange(PAIRS)
    a, b = random.normal(size=(2, PAIRS, DIMENSIONS))
    p = expit(log_odds(a, b))
    votes = index * 0, index, index + PAIRS, random.random(PAIRS) < p, np.ones(PAIRS)
    return nd.models.Pairs(np.zeros((1, 0)), np.concatenate([a, b]), *votes), p


def cyclic(a, b):
    """Each response beats those that lie clockwise of it in one plane."""
    return 2 * (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0])


def transitive(a, b):
    return (a - b)[:, :3].sum(axis=1)


def fit(head, pairs):
    new = head(DIMENSIONS, rngs=nnx.Rngs(0))
    return nd.models.fit(new, pairs, np.arange(PAIRS) % 5)


def losses(fitted, log_odds, change=lambda pairs: pairs):
    """The expected log loss on new responses, and the best possible."""
    pairs, p = draw(log_odds, seed=1)
    found = nd.losses.bradley_terry(nd.models.log_odds(fitted.head, change(pairs)), 0, p)
    return np.mean(np.asarray(found)), np.mean(entr(p) + entr(1 - p))


def test_only_the_preference_head_learns_a_cycle():
    pairs, _ = draw(cyclic, seed=0)
    loss, best = losses(fit(nd.models.PreferenceHead, pairs), cyclic)
    assert best < loss < best + 0.02 < 0.5
    loss, _ = losses(fit(nd.models.RewardHead, pairs), cyclic)
    assert loss == pytest.approx(np.log(2), abs=0.005)


def test_a_majority_of_one_size_and_axes_in_other_units_are_learnt():
    def steps(a, b):
        return 2.2 * np.sign(cyclic(a, b))

    def in_units(pairs):
        return pairs._replace(responses=pairs.responses * [1e-3, *[1] * 14, 1e4])

    pairs, p = draw(steps, seed=0)
    fitted = fit(nd.models.PreferenceHead, in_units(pairs._replace(label=p)))
    loss, best = losses(fitted, steps, in_units)
    assert loss < best + 0.03


def test_rewards_are_learnt_by_weight_and_keep_their_best_epoch():
    pairs, _ = draw(transitive, seed=0)
    lies = np.arange(PAIRS) % 2 == 0
    pairs = pairs._replace(label=pairs.label ^ lies, weight=np.where(lies, 0, 1e9))
    fitted = fit(nd.models.RewardHead, pairs)
    loss, best = losses(fitted, transitive)
    assert loss < best + 0.01
    assert fitted.best_epoch < len(fitted.losses) - 1 < 60
    held_out = np.asarray(nd.losses.bradley_terry(fitted.log_odds, 0, pairs.label))[~lies].mean()
    assert held_out == pytest.approx(fitted.losses[fitted.best_epoch], abs=1e-5)


def test_held_out_labels_are_not_learnt():
    pairs, _ = draw(lambda a, b: 0 * a[:, 0], seed=0)
    assert min(fit(nd.models.RewardHead, pairs).losses) > np.log(2) - 0.002


@pytest.mark.parametrize("kind", ["RewardHead", "PreferenceHead"])
def test_log_odds_are_antisymmetric_whatever_the_weights(kind):
    random = np.random.default_rng(0)
    new = nnx.eval_shape(lambda: getattr(nd.models, kind)(5, 3, rngs=nnx.Rngs(0)))
    head = jax.tree.map(lambda x: random.normal(size=x.shape).astype(x.dtype), new)
    prompts = random.normal(size=(2, 3))
    responses = np.broadcast_to(random.normal(size=(4, 5)), (2, 4, 5))
    odds = np.asarray(jax.jit(lambda head: head(prompts, responses))(head))
    np.testing.assert_array_equal(odds, -odds.mT)
    assert not np.allclose(odds[0], odds[1], rtol=0.01)
    around = odds[:, 0, 1] + odds[:, 1, 2] + odds[:, 2, 0]
    assert (np.abs(around).max() < 1e-5 * np.abs(odds).max()) == (kind == "RewardHead")


def test_flax_loads_only_with_the_models():
    code = "import sys; from nashduel import *; print({'flax', 'optax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
