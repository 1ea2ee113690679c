"""Whether labellers who follow no group agree with themselves, or with one another.

A taste may be too rare to be fitted as a group, and still show here. If votes are random, the
residuals of two votes on the same response are uncorrelated.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nashduel.labellers._mixture import Crowd, probabilities
from nashduel.labellers._votes import Votes, add_at, broadcasting, take

if TYPE_CHECKING:
    from jaxtyping import Float, Int

# The prior: that any suspect has a taste; if so, what share of them have it; and the correlation
# that it gives to two votes on one response, which is 0.13 for standard normal rewards.
_ANY_TASTE = 0.2
_SHARES, _CORRELATIONS = np.meshgrid([0.1, 0.2, 0.35, 0.5, 0.8], [0.08, 0.13, 0.2])


@broadcasting
def chance_of_taste(votes: Votes, cells: Int[Array, "2 v"], crowd: Crowd) -> Float[Array, " k"]:
    """The probability that each suspect votes by a taste, and not at random.

    The suspects are weighed together, since a few who each agree a little make a strong case.

    Args:
        votes: The suspects' alone.
        cells: A number below 2v for each vote's labeller and `a`, and for its labeller and `b`.
        crowd: The fit, whose predictions are taken out first.
    """
    (shared, own), (shared_variance, own_variance) = _agreement(votes, cells, crowd)
    share, correlation = _SHARES.reshape(-1, 1), _CORRELATIONS.reshape(-1, 1)

    def evidence(found: Array, variance: Array, slope: ArrayLike) -> Array:
        """The log likelihood ratio of a normal sum, whose mean is `slope * variance` and not 0."""
        return (found - variance * slope / 2) * slope

    # Under a taste, a product of two residuals has a mean of a quarter of their correlation, and
    # a variance of about a sixteenth. Where votes barely overlap, the prior therefore stays.
    log_odds = jnp.log(share / (1 - share)) + evidence(own, own_variance, 4 * correlation)
    log_odds += evidence(shared, shared_variance, 4 * correlation * share)
    log_factors = (jnp.log1p(-share) + jax.nn.softplus(log_odds)).sum(axis=1)
    nobody = np.log((1 - _ANY_TASTE) / _ANY_TASTE * share.size)
    return jax.nn.softmax(jnp.append(log_factors, nobody))[:-1] @ jax.nn.sigmoid(log_odds)


def _agreement(votes: Votes, cells: Array, crowd: Crowd) -> tuple[Array, Array]:
    """Each labeller's sums of products of residuals, with the rest and with themselves.

    Returns:
        The two sums, and their variances if the votes are random. Each has shape (2, k).
    """
    residual = votes.share - probabilities(votes, crowd, take(crowd.fold, votes.labeller))

    def net_wins(ends: Array, size: int, weight: Array) -> Array:
        """For each vote, the residual wins of its first end, less those of its second."""
        won = weight * residual
        net = add_at(jnp.zeros(size), ends, jnp.stack([won, -won]))
        return take(net, ends[0]) - take(net, ends[1])

    def sums(predicted: Array, weight: Array) -> Array:
        terms = residual * predicted
        rows = jnp.stack([terms, terms**2], axis=1) * weight[:, None]
        return add_at(jnp.zeros((len(crowd.fold), 2)), votes.labeller, rows).T

    weight = votes.decisive
    everyone = net_wins(jnp.stack([votes.a, votes.b]), len(crowd.rewards), weight)
    shared, variance = sums(everyone - net_wins(cells, cells.size, weight), weight)
    # The pairs of one ranking agree with one another whoever makes it.
    alone = weight * (votes.weight == 1)
    own, own_variance = sums(net_wins(cells, cells.size, alone) - 2 * alone * residual, alone)
    # In `own`, each product of two votes is counted from both ends.
    return jnp.stack([shared, own / 2]), jnp.stack([variance, own_variance / 2])
