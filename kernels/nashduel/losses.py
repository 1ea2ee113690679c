"""Differentiable losses on pairs of responses, whose minimisers are the policies of `targets`.

Each returns one loss a pair, for the caller to weight and reduce. The arguments broadcast, but a
column of shape (8, 1) beside a vector of shape (8,) is an error. Where `mask` is false the loss and
its gradient are 0, whatever the other arguments hold.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nashduel._core.arguments import (
    POSITIVE_SCALAR,
    PROBABILITY,
    SCALAR,
    Spec,
)
from nashduel._core.batching import as_float
from nashduel._core.kernel import kernel

__all__ = ["bradley_terry", "dpo", "ipo", "pmo"]

P = ParamSpec("P")
_PER_PAIR = "chosen", "rejected", "reference_chosen", "reference_rejected", "mask"


def _loss(**specs: Spec) -> Callable[[Callable[P, Array]], Callable[P, Array]]:
    """Here a problem is one pair, so every argument is a batch of scalars."""
    specs |= dict.fromkeys(_PER_PAIR, SCALAR) | {"label": Spec("", PROBABILITY)}
    return kernel(static=(), differentiable=True, threaded_up_to=0, **specs)


@_loss()
def bradley_terry(
    chosen: ArrayLike, rejected: ArrayLike, label: ArrayLike = 1.0, mask: ArrayLike | None = None
) -> Array:
    """The cross-entropy of `label` and σ(chosen − rejected) (Bradley and Terry, 1952).

    Args:
        chosen: Shape (...). The reward of the chosen sequence.
        rejected: Shape (...). The reward of the rejected sequence.
        label: Shape (...). The probability that the chosen sequence is the better.
        mask: Shape (...). False on padding, where the loss and its gradient are 0.

    Returns:
        Shape (...). One loss a pair, for the caller to weight and reduce.

    >>> round(float(bradley_terry(1.0, 1.0)), 4)
    0.6931
    """
    real, (chosen, rejected, label) = _masked(mask, chosen, rejected, label)
    lead = chosen - rejected
    return jnp.where(real, _expected(label, jax.nn.softplus(-lead), jax.nn.softplus(lead)), 0)


@_loss()
def pmo(
    chosen: ArrayLike,
    rejected: ArrayLike,
    reference_chosen: ArrayLike,
    reference_rejected: ArrayLike,
    alpha: ArrayLike,
    beta: ArrayLike,
    label: ArrayLike = 1.0,
    mask: ArrayLike | None = None,
) -> Array:
    """−log σ((α + β) Δπ − β Δμ), whose minimiser is `targets.pmo`.

    Δ is the chosen sequence's log-probability less the rejected one's.

    Args:
        chosen: Shape (...). The policy's log-probability of the chosen sequence.
        rejected: Shape (...). The policy's log-probability of the rejected sequence.
        reference_chosen: Shape (...). The reference's log-probability of the chosen sequence.
        reference_rejected: Shape (...). The reference's log-probability of the rejected sequence.
        alpha: Shape (...). The weight α ≥ 0 of the entropy bonus.
        beta: Shape (...). The weight β ≥ 0 of the KL penalty.
        label: Shape (...). The probability that the chosen sequence is the better.
        mask: Shape (...). False on padding, where the loss and its gradient are 0.

    Returns:
        Shape (...). One loss a pair, for the caller to weight and reduce.
    """
    real, (chosen, rejected, reference_chosen, reference_rejected, alpha, beta) = _masked(
        mask, chosen, rejected, reference_chosen, reference_rejected, alpha, beta
    )
    # With β = 0 the reference plays no part, even where it is −inf.
    reference_lead = jnp.where(beta == 0, 0, reference_chosen - reference_rejected)
    lead = (alpha + beta) * (chosen - rejected) - beta * reference_lead
    loss: Array = bradley_terry(
        jnp.where((alpha >= 0) & (beta >= 0), lead, jnp.nan), 0, label, real
    )
    return loss


@_loss()
def dpo(
    chosen: ArrayLike,
    rejected: ArrayLike,
    reference_chosen: ArrayLike,
    reference_rejected: ArrayLike,
    beta: ArrayLike,
    label: ArrayLike = 1.0,
    mask: ArrayLike | None = None,
) -> Array:
    """−log σ(β (Δπ − Δμ)), which is `pmo` with α = 0 (Rafailov et al., arXiv 2305.18290).

    Args:
        chosen: Shape (...). The policy's log-probability of the chosen sequence.
        rejected: Shape (...). The policy's log-probability of the rejected sequence.
        reference_chosen: Shape (...). The reference's log-probability of the chosen sequence.
        reference_rejected: Shape (...). The reference's log-probability of the rejected sequence.
        beta: Shape (...). The weight β ≥ 0 of the KL penalty.
        label: Shape (...). The probability that the chosen sequence is the better.
        mask: Shape (...). False on padding, where the loss and its gradient are 0.

    Returns:
        Shape (...). One loss a pair, for the caller to weight and reduce.
    """
    loss: Array = pmo(chosen, rejected, reference_chosen, reference_rejected, 0, beta, label, mask)
    return loss


@_loss(tau=POSITIVE_SCALAR)
def ipo(
    chosen: ArrayLike,
    rejected: ArrayLike,
    reference_chosen: ArrayLike,
    reference_rejected: ArrayLike,
    tau: ArrayLike,
    label: ArrayLike = 1.0,
    mask: ArrayLike | None = None,
) -> Array:
    """(Δπ − Δμ − 1/(2τ))² (Azar et al., arXiv 2310.12036).

    Args:
        chosen: Shape (...). The policy's log-probability of the chosen sequence.
        rejected: Shape (...). The policy's log-probability of the rejected sequence.
        reference_chosen: Shape (...). The reference's log-probability of the chosen sequence.
        reference_rejected: Shape (...). The reference's log-probability of the rejected sequence.
        tau: Shape (...). The strength τ > 0 of the KL penalty toward μ.
        label: Shape (...). The probability that the chosen sequence is the better.
        mask: Shape (...). False on padding, where the loss and its gradient are 0.

    Returns:
        Shape (...). One loss a pair, for the caller to weight and reduce.
    """
    real, (chosen, rejected, reference_chosen, reference_rejected, tau, label) = _masked(
        mask, chosen, rejected, reference_chosen, reference_rejected, tau, label
    )
    lead = (chosen - rejected) - (reference_chosen - reference_rejected)
    target = jnp.where(tau > 0, 0.5 / tau, jnp.nan)
    return jnp.where(real, _expected(label, (lead - target) ** 2, (lead + target) ** 2), 0)


def _masked(
    mask: ArrayLike | None, first: ArrayLike, *rest: ArrayLike
) -> tuple[Array, list[Array]]:
    """The arguments in one shape and dtype, with a harmless 1 on padding.

    Masking the loss alone would not do: the gradient of a discarded NaN is still NaN.
    """
    first = as_float(first)
    real, *arrays = jnp.broadcast_arrays(
        jnp.asarray(True if mask is None else mask, bool),
        *(jnp.asarray(x, first.dtype) for x in (first, *rest)),
    )
    return real, [jnp.where(real, x, 1) for x in arrays]


def _expected(label: Array, if_right: Array, if_wrong: Array) -> Array:
    """The mean loss under a soft label. An outcome that cannot happen adds 0, not 0 · inf."""
    right = label * jnp.where((label == 0) & jnp.isinf(if_right), 0, if_right)
    wrong = (1 - label) * jnp.where((label == 1) & jnp.isinf(if_wrong), 0, if_wrong)
    return jnp.where((label >= 0) & (label <= 1), right + wrong, jnp.nan)
