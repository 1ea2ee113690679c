"""The distribution of the deviance under Bradley–Terry, at a cost that follows the pairs.

Each pair's binomial is summed directly, so sparse and one-sided pairs need no χ² approximation.
Conditioning on the responses' wins is then a second-order correction, by each pair's leverage.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve
from jax.typing import ArrayLike

from nashduel._bradley_terry.fit import Sides, fit, valid_wins
from nashduel._core import batching, control
from nashduel._core.kernel import kernel
from nashduel._core.layout import lanes_for
from nashduel.misfit._binomial import Moments, PairCounts

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

Chances = tuple[Array, Array]
"""The fitted chance that the row beats the column, and which responses end their components."""


class NoiseFloor(NamedTuple):
    """The deviance of a Bradley–Terry fit, and its distribution under the model.

    Attributes:
        deviance: Shape (...). Twice the log-likelihood that the fit loses to the observed shares,
            with ties as halves.
        mean: Shape (...). Of the deviance, when noise is all that there is.
        variance: Shape (...). Of that deviance.
        third_cumulant: Shape (...). Of that deviance.
        p: Shape (..., n, n). The fitted chance that the row wins a vote that is not a tie.
    """

    deviance: Float[Array, "*batch"]
    mean: Float[Array, "*batch"]
    variance: Float[Array, "*batch"]
    third_cumulant: Float[Array, "*batch"]
    p: Float[Array, "*batch n n"]


@kernel(differentiable=False)
def noise_floor(wins: ArrayLike, ties: ArrayLike = 0.0) -> NoiseFloor:
    """The deviance of independent votes, and its moments given each response's wins and the ties.

    The moments are accurate where each response has many votes, however few a pair has.

    Args:
        wins: Shape (..., n, n). Counts of votes for the row over the column, without the ties.
        ties: Shape (..., n, n). Symmetric counts of ties, or one number.

    Returns:
        A `NoiseFloor`: the `deviance`, and its first three cumulants if noise is its only cause.
    """
    wins = batching.as_float(wins)
    n = wins.shape[-1]
    wins, ties = jnp.broadcast_arrays(wins, jnp.asarray(ties, wins.dtype))
    batch, arrays = batching.flatten((wins, 2), (ties, 2))
    lanes = lanes_for(n * n)
    return batching.unflatten(batch, batching.map_chunks(_noise_floor, *arrays, lanes=lanes))


def _noise_floor(wins: Float[Array, "n n b"], ties: Float[Array, "n n b"]) -> NoiseFloor:
    n, everyone = len(wins), jnp.ones(wins.shape[1:], bool)
    (wins, valid), (ties, valid_ties) = valid_wins(wins, everyone), valid_wins(ties, everyone)

    # A loop of one or two rounds compiles the fit once and, with no ties, runs it once.
    def refit(round_: Array, fits: tuple[Chances, Chances]) -> tuple[Chances, Chances]:
        latest = _chances(wins + round_ * ties / 2)
        return batching.select(round_ == 0, latest, fits[0]), latest

    blank = wins, everyone
    (p, is_last), (halved, _) = control.fori_loop(0, 1 + ties.any(), refit, (blank, blank))
    a, b = _pairs(n)
    pairs = PairCounts(wins[a, b] + wins[b, a], ties[a, b], p[a, b], halved[a, b])
    moments = Moments.of(pairs).mean

    def spread(values: Array, sign: int) -> Array:
        upper = jnp.zeros_like(wins).at[a, b].add(values)
        return upper + sign * batching.transpose(upper)

    inverse = _invert(_laplacian(spread(moments(0, 2), 1)), is_last)
    resistance = inverse[a, a] + inverse[b, b] - 2 * inverse[a, b]

    def slope_on_wins(covariance: Array) -> Array:
        """Regress on the responses' wins: what is linear in them is fixed along with them."""
        potential = (inverse * spread(covariance, -1).sum(axis=1)[:, None]).sum(axis=0)
        return potential[a] - potential[b]

    mean = moments(1, 0)
    rest = partial(moments, shift=mean, slope=slope_on_wins(moments(1, 1)))
    curvature, variance = rest(1, 2), rest(2, 0)
    shrinkage = rest(2, 2) - variance * rest(0, 2) - 2 * rest(1, 1) ** 2
    shrinkage -= slope_on_wins(rest(2, 1)) * rest(0, 3)
    overlap = jnp.einsum(
        "ijb,jkb->ikb", inverse, _laplacian(spread(curvature, 1)), precision="highest"
    )
    free_variance = (variance - resistance * shrinkage / 2).sum(axis=0)
    free_variance += (overlap * batching.transpose(overlap)).sum(axis=(0, 1)) / 2
    free_variance = jnp.maximum(free_variance, 0)
    free_share = jnp.where(free_variance > 0, free_variance / variance.sum(axis=0), 0)
    totals = (
        2 * pairs.half_deviance(wins[a, b] - pairs.mean).sum(axis=0),
        2 * (pairs.half_deviance(0.0) + mean - resistance * curvature / 2).sum(axis=0),
        4 * free_variance,
        8 * free_share * rest(3, 0).sum(axis=0),
    )
    return NoiseFloor._make([*(jnp.where(valid & valid_ties, x, jnp.nan) for x in totals), p])


def _chances(wins: Float[Array, "n n b"]) -> Chances:
    rewards, components, _ = fit(Sides.of(wins))
    within = jax.nn.sigmoid(rewards[:, None] - rewards[None])
    return jnp.where(components.together, within, components.reach), components.is_last


def _pairs(n: int) -> tuple[Array, Array]:
    """Every pair once: each response with the next n/2 on a circle, and with itself as filler."""
    a, step = jnp.divmod(jnp.arange(n * (n // 2), dtype=jnp.int32), max(1, n // 2))
    repeated = (2 * (step + 1) == n) & (a > step)
    return a, jnp.where(repeated, a, (a + step + 1) % n)


def _laplacian(weights: Float[Array, "n n b"]) -> Float[Array, "n n b"]:
    return jnp.where(batching.diagonal(len(weights)), weights.sum(axis=0)[None], -weights)


def _invert(
    laplacian: Float[Array, "n n b"], grounded: Bool[Array, "n b"]
) -> Float[Array, "n n b"]:
    """A generalised inverse: the same differences as the pseudo-inverse, within a component."""
    anchor = batching.diagonal(len(laplacian)) & grounded[None]
    identity = jnp.eye(len(laplacian), dtype=laplacian.dtype)
    return batching.one_by_one(
        lambda matrix: cho_solve((jnp.linalg.cholesky(matrix), True), identity),
        jnp.where(anchor, 2 * laplacian + 1, laplacian).T,
    ).T
