"""Rewards for training on a group of responses to one prompt, as GRPO and RLOO do.

`p` and `observed` have shape (..., n, n), the vectors (..., n), and the options (...). Only
`observed` pairs count. A group fails as a whole, with NaN, if it holds a bad value or a response
with fewer than `min_verdicts` verdicts. Padding gets 0.

Trainers divide by the group's standard deviation, which would turn rounding into a full-sized
advantage. So rewards within `tolerance` (before any division by τ) come back exactly equal.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nashduel import targets
from nashduel._core.arguments import (
    POSITIVE_SCALAR,
    Spec,
)
from nashduel._core.arithmetic import apply
from nashduel._core.batching import diagonal, iterate, pairs_of, per_response, transpose
from nashduel._core.game import margins
from nashduel._core.kernel import kernel
from nashduel._core.policies import best_opponent, nan_unless, relative, shares, softmax, tilt
from nashduel._core.prompts import Prompts
from nashduel._verdicts import complete

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

__all__ = [
    "NashRS",
    "complete",
    "nash_rs",
    "nash_rs_group",
    "nash_rs_opponents",
    "preference_matching",
    "win_rate",
]

TOLERANCE = 1e-6


class NashRS(NamedTuple):
    """Policy gradient on these rewards, with a KL coefficient of 1, ends at the Nash policy.

    Attributes:
        rewards: Shape (..., n). E P(y ≻ y′) / τ, over opponents y′ from the best reply q (Liu et
            al., arXiv 2503.10990v1).
        opponent: Shape (..., m). q, or the weights that estimate it.
        effective_sample_size: Shape (...). 1 / Σ q². For an estimate, a value near 1 means that one
            opponent decides the rewards.
    """

    rewards: Float[Array, "*batch n"]
    opponent: Float[Array, "*batch m"]
    effective_sample_size: Float[Array, "*batch"]


@kernel()
def win_rate(
    p: ArrayLike,
    observed: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    min_verdicts: ArrayLike = 1,
    tolerance: ArrayLike = TOLERANCE,
) -> Float[Array, "*batch n"]:
    """Each response's mean chance against the group, itself included at ½.

    Args:
        p: Shape (..., n, n). The probability that the row's response is preferred to the column's.
        observed: Shape (..., n, n). Which pairs were compared; all of them by default.
        mask: Shape (..., n). False on padding.
        min_verdicts: Shape (...). A group gets NaN if any response has fewer observed pairs than
            this.
        tolerance: Shape (...). Rewards this close, before any division by τ, come back exactly
            equal.

    Returns:
        Shape (..., n). 0 on padding, and NaN throughout a group that fails.

    >>> win_rate(jnp.array([[0.5, 1.0], [0.0, 0.5]])).tolist()
    [0.75, 0.25]
    """

    def on_chunk(p: Array, observed: Array, mask: Array, fewest: Array, tolerance: Array) -> Array:
        wins, seen, enough = _verdicts(p, observed, mask, fewest)
        return _merge_close(jnp.mean(wins, axis=1, where=seen), mask, enough, tolerance)

    prompts = Prompts.of_matrix(p)
    options = prompts.option(min_verdicts), prompts.option(tolerance)
    return prompts.map(on_chunk, prompts.observed(observed), prompts.mask(mask), *options)


@kernel()
def preference_matching(
    rewards: ArrayLike,
    log_policy: ArrayLike,
    log_reference: ArrayLike | None = None,
    log_alpha: ArrayLike = -jnp.inf,
    lengths: ArrayLike | None = None,
    length_penalty: ArrayLike = 0.0,
    observed: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    min_verdicts: ArrayLike = 1,
    tolerance: ArrayLike = TOLERANCE,
) -> Float[Array, "*batch n"]:
    """`targets.shaped_rewards`, made safe for a trainer (Xiao et al., arXiv 2405.16455).

    Train with no KL term.

    Args:
        rewards: Shape (..., n). A reward model's scores, or a Bradley–Terry fit to the `observed`
            verdicts.
        log_policy: Shape (..., n). The policy's log-probability of each whole sequence.
        log_reference: Shape (..., n). The reference's log-probability of each whole sequence, not
            renormalised.
        log_alpha: Shape (...). log α. A response with μ < α is rare, and is held to the reference.
        lengths: Shape (..., n). Each response's length.
        length_penalty: Shape (...). The reward that each unit of length costs.
        observed: Shape (..., n, n). Which pairs were compared; all of them by default.
        mask: Shape (..., n). False on padding.
        min_verdicts: Shape (...). A group gets NaN if any response has fewer observed pairs than
            this.
        tolerance: Shape (...). Rewards this close, before any division by τ, come back exactly
            equal.

    Returns:
        Shape (..., n). 0 on padding, and NaN throughout a group that fails.
    """

    def on_chunk(shaped: Array, seen: Array, mask: Array, fewest: Array, tolerance: Array) -> Array:
        return _merge_close(shaped, mask, _compared(seen, mask, fewest)[1], tolerance)

    shaped = targets.shaped_rewards(
        rewards, log_policy, log_reference, log_alpha, lengths, length_penalty, mask
    )
    prompts = Prompts.of_vector(shaped)
    options = prompts.option(min_verdicts), prompts.option(tolerance)
    return prompts.map(on_chunk, prompts.observed(observed), prompts.mask(mask), *options)


@kernel(tau=POSITIVE_SCALAR)
def nash_rs(
    p: ArrayLike,
    policy: ArrayLike,
    log_reference: ArrayLike | None = None,
    tau: ArrayLike = 0.1,
    mask: ArrayLike | None = None,
    tolerance: ArrayLike = TOLERANCE,
) -> NashRS:
    """The exact Nash-RS rewards (Liu et al., arXiv 2503.10990v1).

    The responses must be all that π and μ can produce, and every pair needs a value:
    `nashduel.preferences` fills those never compared.

    Args:
        p: Shape (..., n, n). The probability that the row's response is preferred to the column's.
        policy: Shape (..., n). The policy π, as probabilities or sample counts.
        log_reference: Shape (..., n). The log of the reference μ, up to a constant; −inf rules a
            response out. Uniform by default.
        tau: Shape (...). The strength τ > 0 of the KL penalty toward μ.
        mask: Shape (..., n). False on padding.
        tolerance: Shape (...). Rewards this close, before any division by τ, come back exactly
            equal.

    Returns:
        A `NashRS`: `rewards` (..., n), the `opponent` weights, and their `effective_sample_size`.
    """

    def on_chunk(
        p: Array, policy: Array, log_mu: Array, tau: Array, mask: Array, tol: Array
    ) -> NashRS:
        margin = margins(p, mask)
        opponent = best_opponent(margin, shares(policy, mask), relative(log_mu, mask), tau)
        return _result(
            _merge_close(0.5 + apply(margin, opponent), mask, tau > 0, tol), opponent, tau
        )

    prompts = Prompts.of_matrix(p)
    vectors = prompts.vector(policy), prompts.vector(log_reference)
    return prompts.map(
        on_chunk, *vectors, prompts.option(tau), prompts.mask(mask), prompts.option(tolerance)
    )


@kernel(tau=POSITIVE_SCALAR)
def nash_rs_group(
    p: ArrayLike,
    log_policy: ArrayLike,
    log_reference: ArrayLike,
    tau: ArrayLike = 0.1,
    observed: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    min_verdicts: ArrayLike = 1,
    tolerance: ArrayLike = TOLERANCE,
) -> NashRS:
    """The estimate of `nash_rs` for a group drawn from π, whose members are also the opponents.

    They are weighted by (μ/π) · exp(−P(π ≻ y′)/τ). Small groups are biased at small τ, and the
    weights degenerate once π is a few nats from μ.

    Args:
        p: Shape (..., n, n). The probability that the row's response is preferred to the column's.
        log_policy: Shape (..., n). The policy's log-probability of each whole sequence.
        log_reference: Shape (..., n). The reference's log-probability of each whole sequence, not
            renormalised.
        tau: Shape (...). The strength τ > 0 of the KL penalty toward μ.
        observed: Shape (..., n, n). Which pairs were compared; all of them by default.
        mask: Shape (..., n). False on padding.
        min_verdicts: Shape (...). A group gets NaN if any response has fewer observed pairs than
            this.
        tolerance: Shape (...). Rewards this close, before any division by τ, come back exactly
            equal.

    Returns:
        A `NashRS`: `rewards` (..., n), the `opponent` weights, and their `effective_sample_size`.
    """

    def on_chunk(
        p: Array, log_ratio: Array, tau: Array, seen: Array, mask: Array, fewest: Array, tol: Array
    ) -> NashRS:
        wins, seen, enough = _verdicts(p, seen, mask, fewest)
        chances, opponent = _estimate(wins, seen, relative(log_ratio, mask), tau)
        return _result(_merge_close(chances, mask, enough & (tau > 0), tol), opponent, tau)

    prompts = Prompts.of_matrix(p)
    log_mu, log_pi = jnp.broadcast_arrays(
        prompts.vector(log_reference)[0],
        prompts.vector(log_policy)[0],
    )
    masks = prompts.observed(observed), prompts.mask(mask)
    options = prompts.option(min_verdicts), prompts.option(tolerance)
    return prompts.map(on_chunk, (log_mu - log_pi, 1), prompts.option(tau), *masks, *options)


@kernel(p=Spec("n m"), observed=Spec("n m"), opponent_mask=Spec("m"), tau=POSITIVE_SCALAR)
def nash_rs_opponents(
    p: ArrayLike,
    tau: ArrayLike = 0.1,
    observed: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    opponent_mask: ArrayLike | None = None,
    min_verdicts: ArrayLike = 1,
    tolerance: ArrayLike = TOLERANCE,
) -> NashRS:
    """The estimate of `nash_rs` for n responses drawn from π against m opponents drawn from μ.

    The weights are exp(−P(π ≻ y′)/τ) alone, so no log-probabilities are needed, however far π has
    moved.

    Args:
        p: Shape (..., n, m). The probability that the response is preferred to the opponent.
        tau: Shape (...). The strength τ > 0 of the KL penalty toward μ.
        observed: Shape (..., n, m). Which pairs were compared; all of them by default.
        mask: Shape (..., n). False on padding.
        opponent_mask: Shape (..., m). False on opponents that are padding.
        min_verdicts: Shape (...). A group gets NaN if any response has fewer observed pairs than
            this.
        tolerance: Shape (...). Rewards this close, before any division by τ, come back exactly
            equal.

    Returns:
        A `NashRS`: `rewards` (..., n), the `opponent` weights, and their `effective_sample_size`.
    """

    def on_chunk(
        p: Array, tau: Array, seen: Array, mask: Array, rivals: Array, fewest: Array, tol: Array
    ) -> NashRS:
        seen &= mask[:, None] & rivals[None]
        enough = _enough(seen, mask, jnp.minimum(fewest, rivals.sum(axis=0, dtype=p.dtype)))
        wins = jnp.where((p >= 0) & (p <= 1), p, jnp.nan)
        chances, opponent = _estimate(wins, seen, jnp.zeros_like(p[0]), tau)
        return _result(_merge_close(chances, mask, enough & (tau > 0), tol), opponent, tau)

    prompts = Prompts.of_matrix(p)
    rivals = per_response(opponent_mask, jnp.shape(p)[-1], True, bool), 1
    masks = prompts.observed(observed), prompts.mask(mask), rivals
    options = prompts.option(min_verdicts), prompts.option(tolerance)
    return prompts.map(on_chunk, prompts.option(tau), *masks, *options)


def _enough(seen: Array, mask: Array, fewest: Array) -> Bool[Array, " b"]:
    return (~mask | (seen.sum(axis=1, dtype=fewest.dtype) >= fewest[None])).all(axis=0)


def _compared(observed: Array, mask: Array, fewest: Array) -> tuple[Array, Bool[Array, " b"]]:
    """The pairs with a verdict in both orders, and whether each response has enough of them."""
    seen = observed & transpose(observed) & pairs_of(mask)
    others = mask.sum(axis=0, dtype=fewest.dtype) - 1
    return seen, _enough(seen, mask, jnp.minimum(fewest, others))


def _verdicts(p: Array, observed: Array, mask: Array, fewest: Array) -> tuple[Array, Array, Array]:
    """A group's chances, where they count (each response meets itself), and if that is enough."""
    seen, enough = _compared(observed, mask, fewest)
    return 0.5 + margins(p, mask), seen | (diagonal(len(p)) & mask[None]), enough


def _estimate(
    wins: Float[Array, "n m b"],
    seen: Bool[Array, "n m b"],
    log_prior: Float[Array, "m b"],
    tau: Float[Array, " b"],
) -> tuple[Float[Array, "n b"], Float[Array, "m b"]]:
    """Each response's chance against the weighted opponents that it met, and their weights."""
    log_prior = jnp.where(seen.any(axis=0), log_prior, -jnp.inf)
    log_weights = tilt(log_prior, -jnp.mean(wins, axis=0, where=seen), tau)
    # Normalised for each response, since all the opponents that it met may underflow.
    met = softmax(jnp.where(transpose(seen), log_weights[:, None], -jnp.inf))
    chances = (met * transpose(jnp.where(seen, wins, 0))).sum(axis=0)
    return chances, softmax(log_weights)


def _merge_close(
    rewards: Float[Array, "n b"],
    mask: Bool[Array, "n b"],
    valid: Bool[Array, " b"],
    tolerance: Float[Array, " b"],
) -> Float[Array, "n b"]:
    """Give each run of rewards, with gaps of at most `tolerance`, the value of its lowest."""
    valid &= (tolerance >= 0) & (~mask | jnp.isfinite(rewards)).all(axis=0)
    close = pairs_of(mask) & (jnp.abs(rewards[:, None] - rewards[None]) <= tolerance[None, None])
    return jnp.where(mask, nan_unless(valid, _lowest_of_run(rewards, close)), 0)


@jax.custom_jvp
def _lowest_of_run(rewards: Float[Array, "n b"], close: Bool[Array, "n n b"]) -> Array:
    # The loop copies stored values. Unrolled, XLA could compute one twice and round it two ways.
    def lower(state: tuple[Array, Array]) -> tuple[Array, Array]:
        rewards, _ = state
        lowest = jnp.where(close, rewards[:, None], rewards[None]).min(axis=0)
        return lowest, (lowest < rewards).any(axis=0)

    state = rewards, close.any(axis=(0, 1))
    settled, _ = iterate(lower, state, lambda state: ~state[1], len(rewards))
    return settled


# Removing rounding does not change the gradient.
_lowest_of_run.defjvps(lambda tangent, *_: tangent, None)


def _result(chances: Array, opponent: Array, tau: Array) -> NashRS:
    opponent = nan_unless(~jnp.isnan(chances).any(axis=0), opponent)
    rewards = chances / jnp.where(tau > 0, tau, 1)[None]
    return NashRS(rewards, opponent, 1 / jnp.square(opponent).sum(axis=0))
