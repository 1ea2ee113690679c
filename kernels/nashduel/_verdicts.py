"""Predicts the verdicts that a judge was not asked for, from a few that it gave.

The model is Bradley–Terry with a position bias: the response shown first wins with probability
σ(r_first − r_second + bias). It is fitted twice: to the verdicts, and to their ranks among the
prompt's verdicts. The first fit is exact for a judge that follows the model. The second does not
change when a judge is overconfident or its bias is not additive, as long as it keeps the order of
its verdicts. Each prompt blends the two by how well they reproduce what was observed.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid
from jax.scipy.special import logit
from jax.typing import ArrayLike

from nashduel._core import control, newton
from nashduel._core.batching import iterate, pairs_of, transpose
from nashduel._core.graph import reaches
from nashduel._core.kernel import kernel
from nashduel._core.linalg import conjugate_gradients
from nashduel._core.prompts import Prompts

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

# The prior's precision for a first fit, whose residuals then set that of the second.
_FIRST_RIDGE = 0.02
_LEAST_RIDGE = 1e-3
# All of a prompt's verdicts share the bias, so its prior is wider than that of a reward.
_BIAS_RIDGE_SHARE = 0.25
# Ranks are coarse, so their fit counts as missing each verdict by this much more than it does.
_RANK_HANDICAP = 0.03
_MAX_STEPS, _TOLERANCE = 50, 1e-3


@kernel(differentiable=False)
def complete(
    p: ArrayLike, observed: ArrayLike, mask: ArrayLike | None = None
) -> Float[Array, "*batch n n"]:
    """Every pair's verdict in both orders, from a fit of rewards and a position bias to a few.

    Ask each chosen pair in one order, with every response first and second equally often. The
    preference without the bias is then `(full + 1 - full.mT) / 2`.

    Args:
        p: Shape (..., n, n). The probability that the row's response wins when it is shown first.
            A judge that gives only a letter has 0 or 1, or ½ for a tie.
        observed: Shape (..., n, n). Which entries are verdicts. It need not be symmetric.
        mask: Shape (..., n). False on padding.

    Returns:
        Shape (..., n, n). `p` where it was observed, and predictions elsewhere. It is ½ on the
        diagonal and on padding, NaN for two responses that no chain of verdicts links, and NaN
        throughout if a verdict is not a probability.

    >>> ring = jnp.roll(jnp.eye(3, dtype=bool), 1, axis=1)
    >>> full = complete(jnp.full((3, 3), 0.8), ring)  # the first response always has 0.8
    >>> round(float(full[1, 0]), 2)
    0.8
    """
    prompts = Prompts.of_matrix(p)
    return prompts.map(_complete, prompts.observed(observed), prompts.mask(mask))


def _complete(
    p: Float[Array, "n n b"], observed: Bool[Array, "n n b"], mask: Bool[Array, "n b"]
) -> Float[Array, "n n b"]:
    real = pairs_of(mask)
    seen = observed & real
    valid = (~seen | ((p >= 0) & (p <= 1))).all(axis=(0, 1), keepdims=True)
    p = jnp.where(seen & valid, p, 0.5)
    scale = _Ranks(p, seen)

    # The two fits are lanes of one batch, so that they compile once.
    side_by_side = jnp.concatenate([p, scale.ranks], axis=-1), jnp.tile(seen, 2)
    direct, ranked = jnp.split(_predict(*side_by_side), 2, axis=-1)
    ranked = scale.verdicts_at(ranked)

    misses = [_total(jnp.where(seen, x - p, 0) ** 2) / scale.count for x in (direct, ranked)]
    # The ranks of letters say nothing more than the letters do.
    graded = _total(((p > 0) & (p < 1) & (p != 0.5)).astype(p.dtype)) / scale.count
    weight = graded * misses[0] ** 2 / (misses[0] ** 2 + (misses[1] + _RANK_HANDICAP**2) ** 2)
    # Equal verdicts are all bias. The ranks then predict exactly that, so that the rewards are
    # flat, where a trainer would scale the prior's small differences up to full advantages.
    full = jnp.where(scale.is_constant, ranked, direct + weight * (ranked - direct))
    full = jnp.where(seen, p, full)
    full = jnp.where(reaches(seen | transpose(seen)), full, jnp.nan)
    return jnp.where(valid, jnp.where(real, full, 0.5), jnp.nan)


class _Ranks:
    """Maps a prompt's verdicts to their ranks among each other, scaled to (0, 1), and back."""

    def __init__(self, p: Float[Array, "n n b"], seen: Bool[Array, "n n b"]) -> None:
        flat = jnp.where(seen, p, 2).reshape(-1, p.shape[-1])
        self._sorted = jnp.sort(flat, axis=0)
        self.count = jnp.maximum(_total(seen.astype(p.dtype)), 1)

        def position(side: str) -> Array:
            search = partial(jnp.searchsorted, side=side, method="scan_unrolled")
            return jax.vmap(search, 1, 1)(self._sorted, flat).reshape(p.shape).astype(p.dtype)

        below, up_to = position("left"), position("right")
        self.is_constant = (~seen | (below == 0)).all(axis=(0, 1), keepdims=True)
        self.ranks = jnp.where(seen, (below + up_to) / (2 * self.count), 0.5)

    def verdicts_at(self, ranks: Float[Array, "n n b"]) -> Float[Array, "n n b"]:
        last = self.count - 1
        place = jnp.clip(ranks * self.count - 0.5, 0, last)

        def verdict(index: Array) -> Array:
            rows = index.astype(jnp.int32).reshape(self._sorted.shape)
            return jnp.take_along_axis(self._sorted, rows, axis=0, mode="clip").reshape(ranks.shape)

        low, high = verdict(jnp.floor(place)), verdict(jnp.ceil(place))
        return low + (place - jnp.floor(place)) * (high - low)


def _predict(p: Float[Array, "n n b"], seen: Bool[Array, "n n b"]) -> Float[Array, "n n b"]:
    """The fit's verdicts, except that a pair's second order follows from its observed one."""

    def refit(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rewards, bias = _fit(p, seen, *state)
        fitted = sigmoid(_leads(rewards, bias))
        # About 1 for letters and 0 for exact probabilities, so only noisy verdicts are shrunk.
        noise, expected = (
            _total(jnp.where(seen, x, 0)) for x in ((p - fitted) ** 2, fitted * (1 - fitted))
        )
        dispersion = noise / (expected + jnp.finfo(p.dtype).tiny)
        return rewards, bias, _LEAST_RIDGE + jnp.minimum(dispersion, 1)

    zero = jnp.zeros_like(p[:1, :1])
    rewards, bias, _ = control.fori_loop(
        0, 2, refit, (jnp.zeros_like(p[0]), zero, zero + _FIRST_RIDGE)
    )
    leads = _leads(rewards, bias)
    # A letter's log-odds are infinite, so they are held within the range of the fitted ones.
    lowest = jnp.where(seen, leads, jnp.inf).min(axis=(0, 1), keepdims=True)
    highest = jnp.where(seen, leads, -jnp.inf).max(axis=(0, 1), keepdims=True)
    swapped = transpose(2 * bias - jnp.clip(logit(p), lowest, highest))
    return sigmoid(jnp.where(transpose(seen) & ~seen, swapped, leads))


def _fit(
    p: Float[Array, "n n b"],
    seen: Bool[Array, "n n b"],
    rewards: Float[Array, "n b"],
    bias: Float[Array, "1 1 b"],
    ridge: Float[Array, "1 1 b"],
) -> tuple[Float[Array, "n b"], Float[Array, "1 1 b"]]:
    """Newton's method on the posterior under a normal prior, from the given rewards and bias."""

    def net(matrix: Array) -> Array:
        return matrix.sum(axis=1) - matrix.sum(axis=0)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rewards, bias, _ = state
        fitted = sigmoid(_leads(rewards, bias))
        residual, curvature = (jnp.where(seen, x, 0) for x in (p - fitted, fitted * (1 - fitted)))
        links, coupling = curvature + transpose(curvature), net(curvature)
        # The Hessian is a graph Laplacian with one more row, which the Schur complement removes.
        sides = jnp.concatenate([net(residual) - ridge[0] * rewards, coupling], axis=-1)
        degree = jnp.tile(links.sum(axis=0) + ridge[0], 2)
        solved, _ = conjugate_gradients(jnp.tile(links, 2), degree, sides, _TOLERANCE, 0)
        alone, per_bias = jnp.split(solved, 2, axis=-1)
        bias_ridge = _BIAS_RIDGE_SHARE * ridge
        slope = _total(residual) - bias_ridge * bias - _total((coupling * alone)[None])
        shift = slope / (_total(curvature) + bias_ridge - _total((coupling * per_bias)[None]))
        change = alone - shift[0] * per_bias
        size = jnp.ptp(change, axis=0) + jnp.abs(shift[0, 0])
        taken = newton.damping(size)[None]
        return rewards + taken * change, bias + taken[None] * shift, size

    start = rewards, bias, jnp.full_like(rewards[0], jnp.inf)
    rewards, bias, _ = iterate(step, start, lambda state: ~(state[2] > _TOLERANCE), _MAX_STEPS)
    return rewards, bias


def _leads(rewards: Float[Array, "n b"], bias: Float[Array, "1 1 b"]) -> Float[Array, "n n b"]:
    return rewards[:, None] - rewards[None] + bias


def _total(matrix: Float[Array, "n n b"]) -> Float[Array, "1 1 b"]:
    return matrix.sum(axis=(0, 1), keepdims=True)
