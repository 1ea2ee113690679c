"""How varied a policy is, and how faithful to a target, to the preferences and to the votes.

Vectors have shape (..., n), and matrices (..., n, n). A policy need not be normalised, so sample
counts serve as one, and their logarithms as a `log_policy`. Where ratios matter the argument is
`log_policy`, so that they survive underflow. Everything is in nats, and NaN where undefined.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp
from jax.typing import ArrayLike

from nashduel._core.arguments import MATRIX, Spec
from nashduel._core.arithmetic import apply, with_finite_gradient
from nashduel._core.batching import as_float, materialise, per_response
from nashduel._core.game import margins, normalise
from nashduel._core.kernel import kernel
from nashduel._core.policies import nan_unless, rounding, shares
from nashduel._core.prompts import Prompts
from nashduel.diversity._entropy import entropy, spectral_entropy
from nashduel.diversity._fidelity import Audit, Matching, audit, collapse_rate, matching
from nashduel.diversity._texts import Overlap, classes, coverage, overlap

if TYPE_CHECKING:
    from jaxtyping import Float, Int

__all__ = [
    "Audit",
    "Distance",
    "Matching",
    "Overlap",
    "Spread",
    "audit",
    "classes",
    "collapse_rate",
    "coverage",
    "distance",
    "matching",
    "overlap",
    "similarity_vendi",
    "spread",
    "vendi",
    "win_rate",
]

# Responses whose mass differs by this factor are equally good: solvers promise no more.
EQUAL_MASS = 1e-6


class Spread(NamedTuple):
    """How varied a policy is.

    Attributes:
        entropy: Shape (...). In nats.
        effective_responses: Shape (...). exp(entropy): the size of a uniform policy that is as
            varied.
        top_mass: Shape (...). The largest probability.
        support_size: Shape (...). The number of responses with any mass.
        gini_simpson: Shape (...). The chance that two draws differ.
    """

    entropy: Float[Array, "*batch"]
    effective_responses: Float[Array, "*batch"]
    top_mass: Float[Array, "*batch"]
    support_size: Int[Array, "*batch"]
    gini_simpson: Float[Array, "*batch"]


class Distance(NamedTuple):
    """How far a policy is from a target.

    Attributes:
        kl: Shape (...). KL(policy ‖ target).
        jensen_shannon: Shape (...). The mean KL divergence of the two from their mixture.
        total_variation: Shape (...). Half the sum of their absolute differences.
        minority_retention: Shape (...). The policy's mass outside the target's best responses, over
            the target's. 0 is collapse.
        log_kept: Shape (...). The logarithm of that mass of the policy's.
        log_wanted: Shape (...). And of the target's. Over a data set, divide the sums of the
            masses: ratios are unbounded.
    """

    kl: Float[Array, "*batch"]
    jensen_shannon: Float[Array, "*batch"]
    total_variation: Float[Array, "*batch"]
    minority_retention: Float[Array, "*batch"]
    log_kept: Float[Array, "*batch"]
    log_wanted: Float[Array, "*batch"]


@kernel()
def spread(policy: ArrayLike, mask: ArrayLike | None = None) -> Spread:
    """The diversity of a policy taken alone. Padding that has no mass needs no mask.

    Args:
        policy: Shape (..., n). The policy π, as probabilities or sample counts.
        mask: Shape (..., n). False on padding.

    Returns:
        A `Spread`: entropy, effective number of responses and related measures, each of shape
        (...).

    >>> round(float(spread(jnp.array([0.5, 0.5, 0.0])).effective_responses), 4)
    2.0
    """

    def on_chunk(policy: Array, mask: Array) -> Spread:
        policy = shares(policy, mask)
        nats = entropy(policy)
        support_size = (policy > 0).sum(axis=0, dtype=jnp.int32)
        gini_simpson = (policy * (1 - policy)).sum(axis=0)
        top_mass = nan_unless(~jnp.isnan(nats), policy.max(axis=0))
        return Spread(nats, jnp.exp(nats), top_mass, support_size, gini_simpson)

    prompts = Prompts.of_vector(policy)
    return prompts.map(on_chunk, prompts.mask(mask))


@kernel()
def distance(
    log_policy: ArrayLike, log_target: ArrayLike, mask: ArrayLike | None = None
) -> Distance:
    """How far a policy is from a target, and how much of the target's minority it keeps.

    Args:
        log_policy: Shape (..., n). The log of the policy π, up to a constant.
        log_target: Shape (..., n). The log of the target, up to a constant.
        mask: Shape (..., n). False on padding.

    Returns:
        A `Distance`: divergences and minority retention, each of shape (...).
    """
    prompts = Prompts.of_vector(log_policy)
    return prompts.map(_distance, prompts.vector(log_target), prompts.mask(mask))


@kernel()
def win_rate(
    p: ArrayLike, policy: ArrayLike, opponent: ArrayLike, mask: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """πᵀPπ′: the chance that a draw from `policy` beats one from `opponent`.

    Args:
        p: Shape (..., n, n). The probability that the row's response is preferred to the column's.
        policy: Shape (..., n). The policy π, as probabilities or sample counts.
        opponent: Shape (..., n). The other policy π′, in the same form.
        mask: Shape (..., n). False on padding.

    Returns:
        Shape (...). A probability.
    """

    def on_chunk(p: Array, policy: Array, opponent: Array, mask: Array) -> Array:
        payoffs = apply(margins(p, mask), shares(opponent, mask))
        return 0.5 + (shares(policy, mask) * payoffs).sum(axis=0)

    prompts = Prompts.of_matrix(p)
    players = prompts.vector(policy), prompts.vector(opponent)
    return prompts.map(on_chunk, *players, prompts.mask(mask))


@kernel(embeddings=Spec("n d"))
def vendi(
    embeddings: ArrayLike, policy: ArrayLike | None = None, mask: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """The effective number of dissimilar responses (Friedman and Dieng, arXiv 2210.02410).

    It is the exponential of the entropy of the eigenvalues of √πᵢ cos(eᵢ, eⱼ) √πⱼ.

    Args:
        embeddings: Shape (..., n, d). Each response's embedding e, of any length but 0.
        policy: Shape (..., n). The policy π, as probabilities or sample counts. Uniform by default.
        mask: Shape (..., n). False on padding.

    Returns:
        Shape (...). From 1, if all responses are alike, to n.

    >>> round(float(vendi(jnp.array([[1, 0], [1, 0], [0, 1]]))), 4)
    1.8899
    """
    return _vendi(_gram(as_float(embeddings)), policy, mask)


@kernel(similarity=MATRIX)
def similarity_vendi(
    similarity: ArrayLike, policy: ArrayLike | None = None, mask: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """`vendi`, from the responses' similarities in place of their embeddings.

    Args:
        similarity: Shape (..., n, n). Positive semidefinite. It is scaled to a diagonal of 1.
        policy: Shape (..., n). The policy π, as probabilities or sample counts. Uniform by default.
        mask: Shape (..., n). False on padding.

    Returns:
        Shape (...). From 1, if all responses are alike, to n.

    >>> round(float(similarity_vendi(jnp.eye(3))), 4)
    3.0
    """
    similarity = as_float(similarity)
    return _vendi((similarity + similarity.mT) / 2, policy, mask)


def _vendi(gram: Array, policy: ArrayLike | None, mask: ArrayLike | None) -> Array:
    def on_chunk(gram: Array, policy: Array, mask: Array) -> Array:
        policy = shares(policy, mask)
        used = policy != 0
        scale = jnp.sqrt(jnp.where(used, policy, 1) / jnp.where(used, jnp.diagonal(gram).T, 1))
        weighted = scale[:, None] * jnp.where(used[:, None] & used[None], gram, 0) * scale[None]
        valid = jnp.isfinite(weighted).all(axis=(0, 1))
        density = materialise(lambda: jnp.where(valid[None, None], weighted, 0))
        return nan_unless(valid, jnp.exp(spectral_entropy(density)))

    prompts = Prompts.of_matrix(gram)
    weights = per_response(policy, prompts.n, 1, gram.dtype)
    return prompts.map(on_chunk, (weights, 1), prompts.mask(mask))


@jax.custom_jvp
def _gram(vectors: Float[Array, "... n d"]) -> Float[Array, "... n n"]:
    return jnp.matmul(vectors, vectors.mT, precision=lax.Precision.HIGHEST)


def _gram_tangent(tangent: Array, _: Array, vectors: Array) -> Array:
    """Padding may hold NaN. Clearing it only here saves the forward pass a copy."""
    finite = jnp.where(jnp.isfinite(vectors), vectors, 0)
    half = jnp.matmul(tangent, finite.mT, precision=lax.Precision.HIGHEST)
    return half + half.mT


_gram.defjvps(_gram_tangent)


@jax.custom_jvp
def _log_sum(log_terms: Array, where: Array) -> Array:
    return logsumexp(log_terms, axis=0, where=where)


def _log_sum_tangent(tangent: Array, total: Array, log_terms: Array, where: Array) -> Array:
    """0, and not NaN, where the sum is empty."""
    counted = where & (log_terms > -jnp.inf)
    return (jnp.where(counted, jnp.exp(log_terms - total[None]), 0) * tangent).sum(axis=0)


_log_sum.defjvps(_log_sum_tangent, None)


def _distance(log_policy: Array, log_target: Array, mask: Array) -> Distance:
    log_policy, log_target = normalise(log_policy, mask), normalise(log_target, mask)
    policy, target = jnp.exp(log_policy), jnp.exp(log_target)

    def divergence(log_from: Array, log_to: Array) -> Array:
        # Mass that underflows is still infinitely far from none.
        terms = with_finite_gradient(lambda a, b: jnp.exp(a) * (a - b))(log_from, log_to)
        terms = jnp.where(log_to == -jnp.inf, jnp.inf, terms)
        return jnp.maximum(jnp.where(log_from == -jnp.inf, 0, terms).sum(axis=0), 0)

    log_middle = with_finite_gradient(jnp.logaddexp)(log_policy, log_target) - jnp.log(2)
    best = log_target.max(axis=0, keepdims=True)
    minority = log_target < best - jnp.maximum(EQUAL_MASS, 16 * rounding(best))
    kept, wanted = (_log_sum(x, minority) for x in (log_policy, log_target))
    total_variation = jnp.abs(policy - target).sum(axis=0) / 2
    defined = ~jnp.isnan(total_variation)
    return Distance(
        kl=nan_unless(defined, divergence(log_policy, log_target)),
        jensen_shannon=(divergence(log_policy, log_middle) + divergence(log_target, log_middle))
        / 2,
        total_variation=total_variation,
        minority_retention=jnp.exp(kept - wanted),
        log_kept=nan_unless(defined, kept),
        log_wanted=nan_unless(defined, wanted),
    )
