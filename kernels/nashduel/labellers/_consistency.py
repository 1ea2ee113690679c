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

from nashduel.labellers._mixture import Crowd, probabilities
from nashduel.labellers._votes import Votes, add_at, broadcasting, take

if TYPE_CHECKING:
    from jaxtyping import Float, Int

# The prior: that any suspect has a taste; if so, what share of them do, and their mean z-score.
_ANY_TASTE = 0.3
_SHARES, _STRENGTHS = np.meshgrid([0.1, 0.25, 0.5, 0.9], [1.0, 2.0, 3.0, 5.0])


@broadcasting
def chance_of_taste(votes: Votes, cells: Int[Array, "2 v"], crowd: Crowd) -> Float[Array, " k"]:
    """The probability that each suspect votes by a taste, and not at random.

    The suspects are weighed together, since a few who each agree a little make a strong case.

    Args:
        votes: The suspects' alone.
        cells: A number below 2v for each vote's labeller and `a`, and for its labeller and `b`.
        crowd: The fit, whose predictions are taken out first.
    """
    z, tested = _agreement(votes, cells, crowd)
    share, strength = _SHARES.reshape(-1, 1), _STRENGTHS.reshape(-1, 1)
    log_odds = jnp.log(share / (1 - share)) + tested * strength * (z - strength / 2)
    log_factors = (jnp.log1p(-share) + jax.nn.softplus(log_odds)).sum(axis=1)
    nobody = np.log((1 - _ANY_TASTE) / _ANY_TASTE * share.size)
    return jax.nn.softmax(jnp.append(log_factors, nobody))[:-1] @ jax.nn.sigmoid(log_odds)


def _agreement(votes: Votes, cells: Array, crowd: Crowd) -> tuple[Array, Array]:
    """A z-score of each labeller's agreement with themselves and the rest, and who has one."""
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
    variances = jnp.stack([variance, 2 * own_variance])
    tests = (variances > 1e-9).sum(axis=0)
    z = (jnp.stack([shared, own]) / jnp.sqrt(variances + 1e-9)).sum(axis=0)
    return z / jnp.sqrt(jnp.maximum(tests, 1)), tests > 0
