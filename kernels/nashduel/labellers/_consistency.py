"""Whether labellers who follow no group agree with themselves, or with one another.

A taste may be too rare to be fitted as a group, and still show here. If votes are random, the
residuals of two votes on the same response are uncorrelated. Under a taste, their product has a
mean of a quarter of their correlation, and still a variance of about a sixteenth. So a sum of such
products is weighed as a normal variable, and where votes barely overlap the prior stays.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nashduel.labellers._mixture import Crowd, probabilities
from nashduel.labellers._votes import Votes, add_at, broadcasting, take

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

# The prior: that any of many suspects has a taste, which is half as likely among three; if so, what
# share of them have it; and the correlation that it gives to two votes on one response, which is
# 0.13 for standard normal rewards.
_ANY_TASTE, _FEW_SUSPECTS = 0.3, 3
_SHARES = np.array([0.1, 0.2, 0.35, 0.5, 0.8])[:, None, None]
_USUAL = 0.13
_CORRELATIONS = np.array([0.08, _USUAL, 0.2])[:, None]
# Every subset of this many of the likeliest suspects is weighed.
_SHORTLIST = 15


class _Products(NamedTuple):
    """A sum of products of residuals, and its variance if the votes are random."""

    total: Array
    variance: Array

    def evidence(self, correlation: ArrayLike) -> Array:
        """The log likelihood ratio for this correlation against none."""
        return (self.total - self.variance * 2 * correlation) * 4 * correlation

    def expected_evidence(self, correlation: float) -> Array:
        return self.variance * 8 * correlation**2


@broadcasting
def chance_of_taste(
    votes: Votes, cells: Int[Array, "2 v"], crowd: Crowd, suspect: Bool[Array, " k"]
) -> tuple[Float[Array, " k"], Float[Array, " k"]]:
    """The probability that each suspect votes by a taste, and how well the votes could show it.

    The probability is the greater of two. A large minority shows in its members' agreement with
    all the other suspects. A few people are lost in that sum, and show as a subset whose every pair
    agrees. The second result is the evidence to expect, in nats, if half of them had a taste.

    Args:
        votes: The suspects' alone.
        cells: A number below 2v for each vote's labeller and `a`, and for its labeller and `b`.
        crowd: The fit, whose predictions are taken out first.
        suspect: Who they are.
    """
    residual = votes.share - probabilities(votes, crowd, take(crowd.fold, votes.labeller))
    weight, responses = votes.decisive, jnp.stack([votes.a, votes.b])

    def net_wins(ends: Array, size: int, weights: Array) -> Array:
        """For each vote, the residual wins of its first end less its second's, in each column."""
        won = weights * residual[:, None]
        net = add_at(jnp.zeros((size, won.shape[1])), ends, jnp.stack([won, -won]))
        return take(net, ends[0]) - take(net, ends[1])

    def products(predicted: Array, weights: Array) -> _Products:
        terms = (residual[:, None] * predicted).T
        zeros = jnp.zeros((len(suspect), len(terms)))
        return _Products(
            *(add_at(zeros, votes.labeller, (x * weights).T).T for x in (terms, terms**2))
        )

    # The pairs of one ranking agree with one another whoever makes it.
    alone = weight * (votes.weight == 1)
    others = net_wins(cells, cells.size, alone[:, None]) - 2 * (alone * residual)[:, None]
    # Each product of a labeller's own two votes is counted from both ends.
    repeated = products(others, alone)
    own = repeated.evidence(_CORRELATIONS) / 2

    everyone = net_wins(responses, len(crowd.rewards), weight[:, None])
    shared = products(everyone - net_wins(cells, cells.size, weight[:, None]), weight)
    log_odds = np.log(_SHARES / (1 - _SHARES)) + own + shared.evidence(_CORRELATIONS * _SHARES)
    log_factors = (suspect * (np.log1p(-_SHARES) + jax.nn.softplus(log_odds))).sum(axis=-1)
    among_all = (
        jnp.tensordot(_posterior(log_factors, suspect.sum()), jax.nn.sigmoid(log_odds), 2) * suspect
    )

    _, shortlist = jax.lax.top_k(among_all, min(_SHORTLIST, len(suspect)))
    by_each = net_wins(
        responses, len(crowd.rewards), weight[:, None] * (votes.labeller[:, None] == shortlist)
    )
    pairwise = _Products(*(x[:, shortlist] for x in products(by_each, weight)))
    among_few = _weigh_subsets(own[:, shortlist], pairwise, suspect[shortlist], suspect.sum())
    expected = repeated.expected_evidence(_USUAL) / 2 + shared.expected_evidence(_USUAL / 2)
    return among_all.at[shortlist].max(among_few), expected[0]


def _weigh_subsets(
    own: Float[Array, "c s"], pairwise: _Products, real: Bool[Array, " s"], suspects: Array
) -> Float[Array, " s"]:
    """The chance that each of a shortlist has a taste, if nobody outside it does."""
    subsets = (jnp.arange(2 ** len(real))[:, None] >> jnp.arange(len(real)) & 1).astype(own.dtype)
    halves = (1 - jnp.eye(len(real))) / 2
    within = _Products(*((subsets @ (x * halves) * subsets).sum(axis=1) for x in pairwise))
    size = subsets.sum(axis=1)
    log_prior = size * np.log(_SHARES) + (suspects - size) * np.log1p(-_SHARES)
    log_factors = log_prior + own @ subsets.T + within.evidence(_CORRELATIONS)
    possible = subsets @ ~real == 0
    return (
        _posterior(jnp.where(possible, log_factors, -jnp.inf), suspects).sum(axis=(0, 1)) @ subsets
    )


def _posterior(log_factors: Array, suspects: Array) -> Array:
    """The probability of each way of having a taste. The rest is that of nobody's having one."""
    prior = _ANY_TASTE * suspects / (suspects + _FEW_SUSPECTS)
    nobody = jnp.log((1 - prior) / prior * _SHARES.size * _CORRELATIONS.size)
    return jnp.exp(log_factors - jnp.logaddexp(jax.nn.logsumexp(log_factors), nobody))
