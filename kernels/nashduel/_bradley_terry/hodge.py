"""The Hodge split of the margins into a ranking and a cyclic rest (Jiang et al., 2011)."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nashduel import _batching as batching
from nashduel._batching import transpose
from nashduel._bradley_terry.fit import flatten_wins, last_of_component, rescale, valid_wins
from nashduel._game import TIE
from nashduel._graph import reaches
from nashduel._linalg import solve_laplacian

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Hodge(NamedTuple):
    scores: Float[Array, "*batch n"]
    """The s whose differences sᵢ − sⱼ are nearest P − ½, centred among responses that met."""
    cyclic: Float[Array, "*batch n n"]
    """What the scores leave of P − ½, and 0 on pairs never compared."""
    cyclic_share: Float[Array, "*batch"]
    """The cyclic part's share of the squared margins."""


@jax.jit
def hodge(wins: ArrayLike, mask: ArrayLike | None = None) -> Hodge:
    """Project P − ½ onto differences of scores by least squares, each pair weighted by its votes.

    `wins` has shape (..., n, n) and `mask` (..., n). Negative or non-finite wins give NaN.
    """

    def kernel(wins: Array, mask: Array) -> Hodge:
        wins, valid = valid_wins(wins, mask)
        result = split(wins)
        return batching.select(valid, result, batching.tree_map(lambda x: x * jnp.nan, result))

    batch, (wins, mask), lanes = flatten_wins(wins, mask)
    return batching.unflatten(batch, batching.map_chunks(kernel, wins, mask, lanes=lanes))


def split(wins: Float[Array, "n n b"]) -> Hodge:
    wins = rescale(wins)
    votes = wins + transpose(wins)
    margin = jnp.where(votes > 0, (wins - transpose(wins)) / (2 * votes), 0)
    margin = jnp.where(jnp.abs(margin) < TIE, 0, margin)
    met: Bool[Array, "n n b"] = reaches(votes > 0)
    scores = solve_laplacian(votes, last_of_component(met), -(votes * margin).sum(axis=0))
    scores -= jnp.where(met, scores[:, None], 0).sum(axis=0) / met.sum(axis=0, dtype=wins.dtype)
    cyclic = jnp.where(votes > 0, margin - (scores[:, None] - scores[None]), 0)
    total = (votes * margin**2).sum(axis=(0, 1))
    share = jnp.where(total > 0, (votes * cyclic**2).sum(axis=(0, 1)) / total, 0)
    return Hodge(scores, cyclic, jnp.minimum(share, 1))
