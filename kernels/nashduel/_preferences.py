"""From counts of wins to the preference probabilities of the game."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nashduel._bradley_terry.fit import Sides, fit, flatten_wins, valid_wins
from nashduel._core import batching
from nashduel._core.batching import transpose
from nashduel._core.game import TIE
from nashduel._core.kernel import kernel

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

FILLED_TIE = 1e-6


class Preferences(NamedTuple):
    """A prompt's preference probabilities.

    Attributes:
        p: Shape (..., n, n). The chance that the row beats the column; ½ on the diagonal and on
            padding.
        observed: Shape (..., n, n). The pairs that have a vote.
    """

    p: Float[Array, "*batch n n"]
    observed: Bool[Array, "*batch n n"]


@kernel(static=("missing",), differentiable=False)
def preferences(
    wins: ArrayLike, mask: ArrayLike | None = None, missing: Literal["fit", "tie"] = "fit"
) -> Preferences:
    """Each pair's share of its votes, with uncompared pairs filled in.

    Args:
        wins: Shape (..., n, n). The votes for the row over the column. A tie is half a vote each
            way.
        mask: Shape (..., n). False on padding.
        missing: What an uncompared pair gets. With `"fit"`, the Bradley–Terry probability if chains
            of wins lead both ways between the two, 1 or 0 if they lead one way, and ½ if there is
            none. With `"tie"`, always ½.

    Returns:
        A `Preferences`: `p` and `observed`, of shape (..., n, n). Negative or non-finite wins make
        all of that prompt's `p` NaN.

    >>> float(preferences(jnp.array([[0, 1, 0], [0, 0, 1], [0, 0, 0]])).p[0, 2])
    1.0
    """
    if missing not in ("fit", "tie"):
        raise ValueError(f'missing must be "fit" or "tie", not {missing!r}')
    counts = jnp.asarray(wins)
    batch, (wins, mask), lanes = flatten_wins(counts, mask)
    _, (counts, _) = batching.flatten((counts, 2), (batching.unflatten(batch, mask), 1))
    result, has_gap = batching.map_chunks(_shares, counts, mask, lanes=lanes)
    if missing == "fit":
        p = batching.redo_where(has_gap, result.p, _fill, wins, mask, *result, lanes=lanes)
        result = result._replace(p=p)
    return batching.unflatten(batch, result)


def _shares(counts: Array, mask: Bool[Array, "n b"]) -> tuple[Preferences, Bool[Array, " b"]]:
    wins, valid = valid_wins(batching.as_float(counts), mask)
    observed = (wins > 0) | (transpose(wins) > 0)
    scale = jnp.where((wins > 1) | (transpose(wins) > 1), 0.5, 1)  # so that no sum overflows
    votes = wins * scale + transpose(wins) * scale
    p = jnp.where(observed, wins * scale / votes, 0.5)

    # Rounding neither makes a majority nor, in float32, unmakes one.
    lead = batching.as_float(
        jnp.maximum(counts, transpose(counts)) - jnp.minimum(counts, transpose(counts))
    )
    least = jnp.finfo(p.dtype).epsneg
    p = jnp.where(
        counts > transpose(counts), jnp.maximum(p, 0.5 + least), jnp.minimum(p, 0.5 - least)
    )
    p = jnp.where(observed & (lead * scale / votes >= 2 * TIE), p, 0.5)

    has_gap = valid & (batching.pairs_of(mask) & ~observed).any(axis=(0, 1))
    return Preferences(jnp.where(valid[None, None], p, jnp.nan), observed), has_gap


def _fill(
    wins: Float[Array, "n n b"],
    mask: Bool[Array, "n b"],
    p: Float[Array, "n n b"],
    observed: Bool[Array, "n n b"],
) -> Float[Array, "n n b"]:
    fitted = fit(Sides.of(valid_wins(wins, mask)[0]))
    modelled = jax.nn.sigmoid(fitted.rewards[:, None] - fitted.rewards[None])
    modelled = jnp.where(jnp.abs(modelled - 0.5) <= FILLED_TIE, 0.5, modelled)
    modelled = jnp.where(fitted.converged[None, None], modelled, jnp.nan)
    reach = fitted.components.reach.astype(p.dtype)
    implied = (1 + reach - transpose(reach)) / 2
    return jnp.where(observed, p, jnp.where(fitted.components.together, modelled, implied))
