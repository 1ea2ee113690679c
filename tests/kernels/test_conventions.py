"""What holds for every analysis kernel: shapes, tracing, precision and imports."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import games
import nashduel as nd
from nashduel._core import threads

KERNELS = [nd.preferences, nd.tournament, nd.shortest_cycle, nd.nash, nd.bradley_terry, nd.hodge]
KERNELS += [nd.posterior]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("batch", [(), (0,), (2, 300)])
def test_any_batch_shape_keeps_the_precision(kernel, batch):
    result = jax.eval_shape(kernel, jax.ShapeDtypeStruct((*batch, 5, 5), "float32"))
    for leaf in jax.tree.leaves(result):
        assert leaf.shape[: len(batch)] == batch
        assert leaf.dtype in (np.float32, np.int32, np.bool_)


@pytest.mark.parametrize("kernel", KERNELS)
def test_wrong_shapes_are_named(kernel):
    with pytest.raises(ValueError, match=r"must have shape \(\.\.\., n, n\)"):
        kernel(np.zeros((2, 3)))
    with pytest.raises(ValueError, match="mask must have shape"):
        kernel(np.zeros((3, 3)), mask=np.ones(2, bool))


def analyse(wins):
    preferences = nd.preferences(wins)
    fitted = nd.bradley_terry(wins)
    return nd.tournament(*preferences), nd.nash(preferences.p), fitted


def test_float32_under_jit_and_vmap_agrees_with_float64():
    wins = games.sparse_votes(np.random.default_rng(0), 100, 6)
    expected = analyse(wins)
    with jax.enable_x64(False):
        # Under vmap every stage is compiled for every game, which optimised takes long.
        lowered = jax.jit(jax.vmap(analyse)).lower(wins)
        compiled = lowered.compile({"xla_backend_optimization_level": 0})
        narrow = jax.tree.map(np.asarray, compiled(wins))
    assert narrow[1].policy.dtype == np.float32
    assert narrow[1].exploitability.max() <= 1e-5
    for ours, theirs in zip(jax.tree.leaves(narrow), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_float32_keeps_a_majority_of_one():
    with jax.enable_x64(False):
        preferences = nd.preferences(np.array([[0, 16_777_217], [16_777_216, 0]]), missing="tie")
        assert nd.tournament(*preferences).condorcet_winner == 0


def test_importing_needs_only_jax_and_changes_no_setting():
    script = """
import sys, jax
before, settings = set(sys.modules), dict(jax.config.values)
import nashduel
loaded = {name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
assert loaded <= {"nashduel", "jax", "jaxlib", "numpy"}, loaded
assert settings.items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("batch", [(7,), (5, 2), (1, 4)])
def test_threads_change_no_answer(batch, monkeypatch):
    wins = games.sparse_votes(np.random.default_rng(0), np.prod(batch), 4).reshape(*batch, 4, 4)
    p, mask = wins / np.maximum(wins + wins.mT, 1), np.arange(4) < 3
    monkeypatch.setenv("PJRT_NPROC", "3")
    monkeypatch.setattr(threads, "_MIN_CELLS", 1)
    with jax.enable_x64(False):  # a setting of this thread alone
        shared = nd.tournament(p, wins + wins.mT > 0, mask)
        whole = jax.jit(lambda: nd.tournament(p, wins + wins.mT > 0, mask))()
        with pytest.raises(ValueError, match="does not match"):
            nd.tournament(p, mask=np.ones((11, 4), bool))
    for ours, theirs in zip(shared, whole, strict=True):
        assert isinstance(ours, jax.Array)
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)


@pytest.mark.parametrize("prior", [0.5, np.linspace(0.1, 1, 5), np.array([[0.1], [1.0]])])
def test_threads_give_each_problem_its_own_options(prior, monkeypatch):
    wins = games.sparse_votes(np.random.default_rng(0), 5, 4)
    whole = jax.jit(nd.bradley_terry)(wins, prior)
    monkeypatch.setenv("PJRT_NPROC", "2")
    monkeypatch.setattr(threads, "_MIN_CELLS", 1)
    np.testing.assert_allclose(nd.bradley_terry(wins, prior).rewards, whole.rewards, strict=True)
