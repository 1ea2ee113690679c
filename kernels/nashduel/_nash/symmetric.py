"""The Nash policy of a preference matrix, and the exploitability of any other."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nashduel._core import batching
from nashduel._core.arithmetic import apply
from nashduel._core.game import margins, normalise, regret
from nashduel._core.kernel import kernel
from nashduel._core.layout import lanes_for
from nashduel._core.threads import MAX_THREADED
from nashduel._nash.shortcuts import by_shortcuts, by_winner
from nashduel._nash.solver import Game, Nash, solve

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

MAX_STEPS = 1000


@kernel(differentiable=False, threaded_up_to=MAX_THREADED)
def nash(
    p: ArrayLike,
    log_reference: ArrayLike | None = None,
    tau: ArrayLike = 0.0,
    mask: ArrayLike | None = None,
    max_steps: ArrayLike = MAX_STEPS,
) -> Nash:
    """The equilibrium of πᵀPπ′ − τ KL(π‖μ) + τ KL(π′‖μ) (Munos et al., arXiv 2312.00886).

    If τ = 0 leaves many equilibria, this is the one nearest μ in KL, with exactly 0 on responses
    that none plays.

    Args:
        p: Shape (..., n, n). The probability that the row's response is preferred to the column's.
        log_reference: Shape (..., n). The log of the reference μ, up to a constant; −inf rules a
            response out. Uniform by default.
        tau: Shape (...). The strength τ ≥ 0 of the KL penalty toward μ.
        mask: Shape (..., n). False on padding.
        max_steps: Shape (...). The most steps in each stage of the solver.

    Returns:
        A `Nash`: `policy` (..., n), its `exploitability`, `unique` and `converged`. Bad values give
        NaN and `converged=False`.

    >>> cycle = jnp.array([[0.5, 0.6, 0.2], [0.4, 0.5, 0.7], [0.8, 0.3, 0.5]])
    >>> [round(float(x), 4) for x in nash(cycle).policy]
    [0.3333, 0.5, 0.1667]
    """
    batch, arrays = flatten_game(p, log_reference, tau, mask, (jnp.asarray(max_steps, "int32"), 0))
    known = by_shortcuts(game, arrays[0], _eligible(*arrays[1:]), arrays[-1])
    return batching.unflatten(batch, solve(game, arrays, known, ~known.converged))


@kernel()
def exploitability(
    p: ArrayLike,
    policy: ArrayLike,
    log_reference: ArrayLike | None = None,
    tau: ArrayLike = 0.0,
    mask: ArrayLike | None = None,
) -> Float[Array, "*batch"]:
    """How much the best reply gains against `policy`. It is 0 exactly at an equilibrium.

    Args:
        p: Shape (..., n, n). The probability that the row's response is preferred to the column's.
        policy: Shape (..., n). A distribution over the responses.
        log_reference: Shape (..., n). The log of the reference μ, up to a constant; −inf rules a
            response out. Uniform by default.
        tau: Shape (...). The strength τ ≥ 0 of the KL penalty toward μ.
        mask: Shape (..., n). False on padding.

    Returns:
        Shape (...). The gain, which at τ = 0 is the best reply's win rate less ½.

    >>> rock_paper_scissors = jnp.array([[0.5, 0, 1], [1, 0.5, 0], [0, 1, 0.5]])
    >>> float(exploitability(rock_paper_scissors, jnp.array([1.0, 0.0, 0.0])))
    0.5
    """

    def on_chunk(p: Array, log_reference: Array, tau: Array, mask: Array, policy: Array) -> Array:
        policy = jnp.where(mask, policy, 0)
        payoffs = apply(margins(p, mask), policy)
        gap = regret(payoffs, policy, reference(log_reference, mask), tau)
        return jnp.where((tau >= 0) & ~jnp.isnan(payoffs).any(axis=0), gap, jnp.nan)

    p = batching.as_float(p)
    n = p.shape[-1]
    policy = batching.per_response(policy, n, 0, p.dtype)
    batch, arrays = flatten_game(p, log_reference, tau, mask, (policy, 1))
    gap = batching.map_chunks(on_chunk, *arrays, lanes=lanes_for(n * n))
    return batching.unflatten(batch, gap)


def flatten_game(
    matrix: ArrayLike,
    log_reference: ArrayLike | None,
    tau: ArrayLike,
    mask: ArrayLike | None,
    *more: tuple[Array, int],
) -> tuple[tuple[int, ...], list[Array]]:
    matrix = batching.as_float(matrix)
    n = matrix.shape[-1]
    return batching.flatten(
        (matrix, 2),
        (batching.per_response(log_reference, n, 0, matrix.dtype), 1),
        (jnp.asarray(tau, matrix.dtype), 0),
        (batching.per_response(mask, n, True, bool), 1),
        *more,
    )


def reference(log_reference: Float[Array, "n b"], mask: Bool[Array, "n b"]) -> Float[Array, "n b"]:
    return normalise(log_reference, _playing(log_reference, mask))


def by_condorcet_winner(p: Array, *options: Array) -> Nash:
    """The games that a Condorcet winner settles. It takes `game`'s arguments, batch first."""
    return by_winner(p, _eligible(*options))[0]


def _eligible(log_reference: Array, tau: Array, mask: Array, max_steps: Array) -> Array:
    """The responses of the games that a shortcut may settle."""
    eligible = mask & ((tau == 0) & (max_steps > 0))[:, None]
    return _playing(log_reference.T, eligible.T).T


def _playing(log_reference: Float[Array, "n b"], mask: Bool[Array, "n b"]) -> Bool[Array, "n b"]:
    """If the reference has a bad value, no response is left in the game."""
    valid = (~mask | (log_reference < jnp.inf)).all(axis=0, keepdims=True)
    return mask & valid & (log_reference > -jnp.inf)


def game(p: Array, log_reference: Array, tau: Array, mask: Array, max_steps: Array) -> Game:
    log_reference = reference(log_reference, mask)
    return Game(margins(p, log_reference > -jnp.inf), log_reference, tau, max_steps)
