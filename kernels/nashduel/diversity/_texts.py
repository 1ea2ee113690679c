"""What sampled texts have in common, from their counts of n-grams, and the classes they form."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from nashduel._core import control
from nashduel._core.arguments import MATRIX, Spec
from nashduel._core.batching import as_float
from nashduel._core.kernel import kernel
from nashduel._core.prompts import Prompts

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class Overlap(NamedTuple):
    """What n texts share. Both are sums over n-grams, so a vocabulary can be taken in parts.

    Attributes:
        products: Shape (..., n, n). The inner products of the texts' counts.
        matches: Shape (..., n). BLEU's clipped count of each text's n-grams, with all the other
            texts as its references.
    """

    products: Float[Array, "*batch n n"]
    matches: Float[Array, "*batch n"]


@kernel(differentiable=False, counts=Spec("n g"))
def overlap(counts: ArrayLike) -> Overlap:
    """The sums behind the cosine similarity of texts, and behind self-BLEU (arXiv 1802.01886).

    Args:
        counts: Shape (..., n, g). How often each of n texts has each of g n-grams. 0 on padding.

    Returns:
        An `Overlap`.

    >>> overlap(jnp.array([[3, 1, 0], [1, 1, 1]])).matches.tolist()
    [2.0, 2.0]
    """
    counts = as_float(counts)
    products = jnp.matmul(counts, counts.mT, precision=lax.Precision.HIGHEST)
    # A text's count is clipped only if it is the largest, and then to the second largest.
    return Overlap(products, jnp.minimum(counts, _second_largest(counts)).sum(axis=-1))


def _second_largest(counts: Float[Array, "... n g"]) -> Float[Array, "... 1 g"]:
    """By a knockout between halves, which XLA fuses into one pass. For one text it is 0."""
    n = counts.shape[-2]
    widths = [(0, 0)] * (counts.ndim - 2) + [(0, (1 << (n - 1).bit_length()) - n), (0, 0)]
    first = jnp.pad(counts, widths)
    second = jnp.zeros_like(first)
    while first.shape[-2] > 1:
        a, b = jnp.split(first, 2, axis=-2)
        second = jnp.maximum(jnp.minimum(a, b), jnp.maximum(*jnp.split(second, 2, axis=-2)))
        first = jnp.maximum(a, b)
    return second


@kernel(differentiable=False, weights=Spec("k n g"), counts=Spec("n g"))
def coverage(weights: ArrayLike, counts: ArrayLike) -> Float[Array, "*batch k n n"]:
    """How much of each text's words each other text also has.

    Args:
        weights: Shape (..., k, n, g). The weight of each of g words in each text, in k weightings.
        counts: Shape (..., n, g). How often each text has each word. 0 on padding.

    Returns:
        Shape (..., k, n, n). The weight of the row's words that the column has. It is a sum over
        words, so a vocabulary can be taken in parts.

    >>> counts = jnp.array([[3, 1, 0], [1, 0, 1]])
    >>> coverage(counts[None], counts).tolist()
    [[[4.0, 3.0], [1.0, 2.0]]]
    """
    weights = as_float(weights)
    has = (jnp.asarray(counts) > 0).astype(weights.dtype)
    return jnp.einsum("...kig,...jg->...kij", weights, has, precision=lax.Precision.HIGHEST)


@kernel(log_odds=MATRIX)
def classes(log_odds: ArrayLike, mask: ArrayLike | None = None) -> Int[Array, "*batch n"]:
    """Group samples around representatives, given the odds that two give the same answer.

    Samples are taken from the one with the most expected matches to the one with the fewest. Each
    becomes a representative unless it matches an earlier representative, and every other sample
    then joins the representative that it matches best. So a chain of near matches does not join
    two different answers, and the order of the samples only breaks exact ties.

    Args:
        log_odds: Shape (..., n, n). Symmetric. Two samples match if it is above 0.
        mask: Shape (..., n). False on padding.

    Returns:
        Shape (..., n). The index of each sample's representative, and −1 on padding.

    >>> classes(jnp.array([[0, 2, -1], [2, 0, -3], [-1, -3, 0]])).tolist()
    [0, 0, 2]
    """
    prompts = Prompts.of_matrix(log_odds)
    return prompts.map(_classes, prompts.mask(mask))


def _classes(log_odds: Float[Array, "n n b"], mask: Array) -> Int[Array, "n b"]:
    n = len(mask)
    index = jnp.arange(n, dtype=jnp.int32)[:, None]
    log_odds = jnp.where(mask[:, None] & mask[None], log_odds, -jnp.inf)
    log_odds = jnp.where((index == index.T)[..., None], jnp.inf, log_odds)
    # Rounded, so that the order of a sum does not break a tie.
    expected = jnp.round(lax.logistic(log_odds) * 2**16).astype(jnp.int32).sum(1, dtype=jnp.int32)

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        waiting, chosen = state
        next_up = jnp.argmax(jnp.where(waiting, expected, -1), axis=0)
        row = jnp.take_along_axis(log_odds, next_up[None, None], axis=0)[0]
        return waiting & ~(row > 0), chosen | (waiting & (index == next_up[None]))

    _, chosen = control.fori_loop(0, n, step, (mask, jnp.zeros_like(mask)))
    best = jnp.argmax(jnp.where(chosen[None], log_odds, -jnp.inf), axis=1)
    return jnp.where(mask, best, -1).astype(jnp.int32)
