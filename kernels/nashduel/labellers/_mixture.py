"""A mixture of groups of labellers, and one step of its fit.

For labeller k in group g, `logit P(a wins) = skill (r[g, a] − r[g, b]) + side + length · Δ`. One
more class, the careless, has biases and no rewards. Three things make this work on sparse votes:

- Cross-fitting. Labellers are dealt into folds, and each is measured against rewards fitted without
  their fold. Otherwise their own votes would vouch for them.
- Stacking. A group's predictions are a learnt combination of all groups' rewards. So a small group
  borrows from a large one where they agree, or reverses it where they are opposed.
- A tie says something of the responses, but nothing of a labeller's traits.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nashduel._core import control
from nashduel.labellers._votes import (
    Votes,
    add_at,
    broadcasting,
    fold,
    log_likelihood,
    sigmoid,
    take,
)

if TYPE_CHECKING:
    from jaxtyping import Float, Int

FOLDS = 7
EVERYONE = FOLDS
"""The index of the rewards that are fitted to every fold, and the fold of those who are in none."""

# The priors' standard deviations of skill, side bias and length bias.
_ATTENTIVE_SPREADS, _CARELESS_SPREADS = (0.4, 0.4, 0.5), (1.0, 2.0, 2.0)
_LEAST_SKILL = 0.1
# A vote's curvature is at most ¼. The margin damps two responses that move toward each other.
_CURVATURE = 0.33
_LONGEST_STEP, _DAMPING = 1.5, 0.15
_STACKING_RIDGE = 2.0
_TIE_PRIOR = 2.0
_UPPER = np.triu_indices(3)


class Crowd(NamedTuple):
    """A fit of g groups to k labellers and n responses. Class g is that of the careless.

    Attributes:
        rewards: Shape (n, g, 8). Each group's rewards without each of seven folds, then with all.
            They are most of the memory, so they are in float32.
        stacking: Shape (g, g). A row combines all groups' rewards into one group's predictions.
        membership: Shape (g + 1, k). The probability that a labeller is in a class.
        traits: Shape (3, g + 1, k). A labeller's skill, side bias and length bias, if in a class.
        separable: Shape (3, k). The share of the information on a trait that the others leave.
        shares: Shape (g + 1,). The prior probability of each class. Padding has 0.
        typical: Shape (3,). The prior means of the traits.
        fold: Shape (k,). `EVERYONE` for a labeller who is measured, but shapes no fit.
    """

    rewards: Float[Array, "n g 8"]
    stacking: Float[Array, "g g"]
    membership: Float[Array, "g+1 k"]
    traits: Float[Array, "3 g+1 k"]
    separable: Float[Array, "3 k"]
    shares: Float[Array, " g+1"]
    typical: Float[Array, " 3"]
    fold: Int[Array, " k"]


class Phase(NamedTuple):
    """What a step may change, beside the rewards."""

    labellers: np.bool_
    """Their traits and membership."""
    priors: np.bool_
    """The shares, the typical traits and the stacking."""


class Score(NamedTuple):
    """How well a fit predicts held-out votes, from other labellers' rewards."""

    log_likelihood: Float[Array, ""]
    votes: Float[Array, ""]
    loyalty: Float[Array, "g g"]
    """A z-score: where two groups disagree, whether the row's members side with their own."""


class _Sums(NamedTuple):
    reward_gradient: Float[Array, "n g 8"]
    reward_curvature: Float[Array, "n*8 g"]
    """Of each fold's own votes."""
    labellers: Float[Array, "k 10 g+1"]
    """The log-likelihood, its gradient in the traits, and the upper triangle of its curvature."""
    stacking_gradient: Float[Array, "g g"]
    stacking_curvature: Float[Array, "g g g"]


@broadcasting
def step(votes: Votes, crowd: Crowd, held_out: Int[Array, ""], phase: Phase) -> tuple[Crowd, Array]:
    """One pass of expectation-maximisation over all parts of the votes but `held_out`.

    Returns:
        The new fit, and the root mean square change in its rewards and memberships.
    """
    sums = _sum_votes(votes, crowd, held_out)
    by_fold = sums.reward_curvature.reshape(len(crowd.rewards), FOLDS + 1, -1).mT
    curvature = by_fold.sum(-1, keepdims=True) - by_fold
    # The prior on the rewards is the standard normal.
    move = (sums.reward_gradient - crowd.rewards) / (curvature + 1)

    regrouped, variance = _update_labellers(crowd, sums.labellers.transpose(1, 2, 0))
    voters = (crowd.fold != EVERYONE) & (sums.labellers[:, 0, -1] < 0)
    new = _choose(phase.labellers, regrouped, crowd)
    new = _choose(phase.priors, _update_priors(new, sums, variance, voters), new)

    information = curvature[..., EVERYONE]
    change = (information * move[..., EVERYONE] ** 2).sum() / (information.sum() + 1)
    change += (voters * (new.membership - crowd.membership) ** 2).sum() / (voters.sum() + 1)
    return new._replace(rewards=crowd.rewards + move), jnp.sqrt(change)


@broadcasting
def score(votes: Votes, crowd: Crowd, held_out: Int[Array, ""]) -> Score:
    """Test a fit on the decisive votes of the part that it never saw."""
    groups = len(crowd.stacking)

    def add(total: tuple[Array, ...], window: Votes) -> tuple[Array, ...]:
        own_fold = take(crowd.fold, window.labeller)
        weight = window.decisive * (window.part == held_out) * (own_fold != EVERYONE)
        gaps = predicted_gaps(window, crowd, own_fold)
        p = _mean_probability(window, crowd, gaps)
        likelihood = window.share * jnp.log(p) + (1 - window.share) * jnp.log(1 - p)
        # Each vote counts by how clearly the two groups disagree on its pair.
        clash = jnp.sqrt(jnp.maximum(-gaps[:, None] * gaps, 0))
        member = of_labellers(crowd.membership, window)[:-1]
        siding = clash * (member * jnp.sign(gaps) * (2 * window.share - 1))[:, None]
        sums = likelihood @ weight, weight.sum(), siding @ weight, siding**2 @ weight
        return tuple(x + y for x, y in zip(total, sums, strict=True))

    number, matrix = jnp.zeros(()), jnp.zeros((groups, groups))
    zeros: tuple[Array, ...] = number, number, matrix, matrix
    likelihood, count, siding, variance = fold(add, zeros, votes)
    return Score(likelihood, count, siding / jnp.sqrt(variance + 1e-9))


@broadcasting
def expected_shares(new: Votes, crowd: Crowd, votes: Votes) -> Float[Array, " v"]:
    """The expected share of `a` in new votes, with Davidson's ties at each labeller's own rate."""

    def chances(rows: Votes) -> tuple[Array, Array]:
        p = probabilities(rows, crowd, jnp.full_like(rows.labeller, EVERYONE))
        return p, jnp.sqrt(p * (1 - p))

    def by_labeller(values: Array) -> Array:
        return add_at(jnp.zeros(len(crowd.fold)), votes.labeller, values)

    # The odds of a tie are `tying * closeness`. A gamma prior holds `tying` near the crowd's.
    ties, (_, closeness) = by_labeller(votes.weight - votes.decisive), chances(votes)

    def refit(_: Array, tying: Array) -> Array:
        odds = take(tying, votes.labeller) * closeness
        exposure = by_labeller(votes.weight * closeness / (1 + odds))
        return (ties + _TIE_PRIOR) / (exposure + _TIE_PRIOR * exposure.sum() / (ties.sum() + 1e-9))

    tying = control.fori_loop(0, 20, refit, jnp.ones(len(crowd.fold)))
    p, closeness = chances(new)
    return 0.5 + (p - 0.5) / (1 + take(tying, new.labeller) * closeness)


def probabilities(votes: Votes, crowd: Crowd, without: Int[Array, " v"]) -> Float[Array, " v"]:
    """The chance that `a` wins each vote, if it is not a tie."""
    return _mean_probability(votes, crowd, predicted_gaps(votes, crowd, without))


def predicted_gaps(votes: Votes, crowd: Crowd, without: Int[Array, " v"]) -> Float[Array, "g v"]:
    """Each group's log-odds for `a`, from the rewards that leave out each vote's fold."""
    return _stack(crowd, _gaps(votes, crowd, without))


def of_labellers(values: Float[Array, "*axes k"], votes: Votes) -> Float[Array, "*axes v"]:
    return values.at[..., votes.labeller].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _gaps(votes: Votes, crowd: Crowd, without: Array) -> Float[Array, "g v"]:
    by_group = crowd.rewards.at
    a, b = (by_group[x, :, without].get(mode="promise_in_bounds") for x in (votes.a, votes.b))
    return (a - b).T.astype(crowd.stacking.dtype)


def _stack(crowd: Crowd, gaps: Float[Array, "g v"]) -> Float[Array, "g v"]:
    return (crowd.stacking[..., None] * gaps).sum(1)


def _with_careless(gaps: Float[Array, "g v"]) -> Float[Array, "g+1 v"]:
    return jnp.pad(gaps, ((0, 1), (0, 0)))


def _mean_probability(votes: Votes, crowd: Crowd, gaps: Float[Array, "g v"]) -> Array:
    skill, side, length = of_labellers(crowd.traits, votes)
    logit = skill * _with_careless(gaps) + side * votes.side + length * votes.length
    p = (of_labellers(crowd.membership, votes) * sigmoid(logit)).sum(0)
    return jnp.clip(p, 1e-6, 1 - 1e-6)


def _sum_votes(votes: Votes, crowd: Crowd, held_out: Array) -> _Sums:
    responses, groups, _ = crowd.rewards.shape

    def add(sums: _Sums, window: Votes) -> _Sums:
        window = window._replace(weight=window.weight * (window.part != held_out))
        own_fold = take(crowd.fold, window.labeller)
        member = of_labellers(crowd.membership, window)[:-1] * (own_fold != EVERYONE)
        skill, side, length = of_labellers(crowd.traits, window)
        bias = side * window.side + length * window.length

        # The rewards: each fold's votes pull on every fit but the one that leaves it out.
        gaps = take(crowd.rewards, window.a) - take(crowd.rewards, window.b)
        columns = skill[:-1], bias[:-1], member * window.weight, window.share[None]
        slope, offset, weight, share = (x.T[..., None].astype(gaps.dtype) for x in columns)
        pull = weight * slope * (share - sigmoid(slope * gaps + offset))
        pull *= own_fold[:, None, None] != jnp.arange(FOLDS + 1)
        gradient = add_at(add_at(sums.reward_gradient, window.a, pull), window.b, -pull)
        curvature, bound = sums.reward_curvature, (_CURVATURE * weight * slope**2)[..., 0]
        for response in window.a, window.b:
            curvature = add_at(curvature, response * (FOLDS + 1) + own_fold, bound)

        # The labellers: a logistic regression for each class.
        unseen = _gaps(window, crowd, own_fold)
        predicted = _stack(crowd, unseen)
        x = jnp.broadcast_arrays(_with_careless(predicted), window.side, window.length)
        logit = skill * x[0] + bias
        p = sigmoid(logit)
        terms = [log_likelihood(window.share, logit), *((window.share - p) * each for each in x)]
        terms += [p * (1 - p) * x[i] * x[j] for i, j in zip(*_UPPER, strict=True)]
        rows = (jnp.stack(terms) * window.decisive).transpose(2, 0, 1)

        # The stacking: a logistic regression for each group, as if every member's skill were 1.
        p, weight = sigmoid(predicted + bias[:-1]), member * window.decisive
        outer = (unseen[:, None] * unseen).reshape(groups**2, -1)
        return _Sums(
            gradient,
            curvature,
            add_at(sums.labellers, window.labeller, rows),
            sums.stacking_gradient + (weight * (window.share - p)) @ unseen.T,
            sums.stacking_curvature + ((weight * p * (1 - p)) @ outer.T).reshape((groups,) * 3),
        )

    zeros = _Sums(
        jnp.zeros_like(crowd.rewards),
        jnp.zeros((responses * (FOLDS + 1), groups), crowd.rewards.dtype),
        jnp.zeros((len(crowd.fold), 10, groups + 1)),
        jnp.zeros((groups,) * 2),
        jnp.zeros((groups,) * 3),
    )
    return fold(add, zeros, votes)


def _precisions(groups: int) -> Any:
    """Shape (3, g + 1, 1). Those of the traits' priors."""
    spreads = np.array([*[_ATTENTIVE_SPREADS] * groups, _CARELESS_SPREADS])
    return np.float_power(spreads.T[..., None], -2)


def _update_labellers(crowd: Crowd, sums: Float[Array, "10 g+1 k"]) -> tuple[Crowd, Array]:
    """A Newton step on the traits, and membership by Laplace's approximation of the evidence.

    Returns:
        The fit, and the traits' posterior variances.
    """
    precision = _precisions(len(crowd.stacking))
    distance = crowd.traits - crowd.typical[:, None, None]
    gradient = sums[1:4] - precision * distance
    entry = np.zeros((3, 3), int)
    entry[_UPPER] = entry.T[_UPPER] = np.arange(4, 10)
    hessian = sums[entry] + np.eye(3)[..., None, None] * precision
    cofactors = jnp.cross(jnp.roll(hessian, -1, 0), jnp.roll(hessian, -2, 0), axis=1)
    determinant = (hessian[0] * cofactors[0]).sum(0)
    covariance = cofactors / determinant

    move = (covariance * gradient).sum(1)
    move /= jnp.maximum(1, jnp.abs(move).max(0) / _LONGEST_STEP)
    # Someone who votes against a group is no member of it.
    move = move.at[0].max(_LEAST_SKILL - crowd.traits[0])
    gain = (move * (gradient - (hessian * move).sum(1) / 2)).sum(0)
    occam = (precision * distance**2).sum(0) + jnp.log(determinant / precision.prod(0))
    membership = jax.nn.softmax(jnp.log(crowd.shares)[:, None] + sums[0] + gain - occam / 2, 0)
    # Rewards and membership are updated at once, and would otherwise swing against each other.
    membership += _DAMPING * (crowd.membership - membership)

    diagonal = np.arange(3)
    variance, alone = covariance[diagonal, diagonal], sums[entry.diagonal()]
    separable = ((1 / variance - precision + 1e-6) / (alone + 1e-6) * membership).sum(1)
    moved = crowd._replace(traits=crowd.traits + move, membership=membership, separable=separable)
    return moved, variance


def _update_priors(crowd: Crowd, sums: _Sums, variance: Array, voters: Array) -> Crowd:
    groups = len(crowd.stacking)
    member = crowd.membership * voters
    counts = member.sum(1) + np.array([*[1.0] * groups, 0.2]) * (crowd.shares > 0)

    # A Newton step on the marginal likelihood, with a standard normal prior on the typical biases.
    precision = _precisions(groups)
    pull = (member * precision * (crowd.traits - crowd.typical[:, None, None])).sum((1, 2))
    curvature = (member * precision * (1 - precision * variance)).sum((1, 2))
    typical = crowd.typical + (pull - crowd.typical) / (curvature + 1) * np.array([0, 0.5, 0.5])

    identity = jnp.eye(groups)
    gradient = sums.stacking_gradient - _STACKING_RIDGE * (crowd.stacking - identity)
    hessian = sums.stacking_curvature + _STACKING_RIDGE * identity
    # One matrix at a time, since a batch can deadlock LAPACK.
    move = jax.lax.map(lambda system: jnp.linalg.solve(*system), (hessian, gradient))
    move /= jnp.maximum(1, 2 * jnp.abs(move).max(1, keepdims=True))
    shares = counts / counts.sum()
    return crowd._replace(shares=shares, typical=typical, stacking=crowd.stacking + move)


def _choose(condition: Array | np.bool_, new: Crowd, old: Crowd) -> Crowd:
    return Crowd(
        *(x if x is y else jnp.where(condition, x, y) for x, y in zip(new, old, strict=True))
    )
