"""Which pairs to have labelled next, under the model of `nashduel.posterior`.

The posterior is taken as normal. A vote then narrows it by the same amount whichever side wins, so
many votes can be planned before any is cast. Each goes where it most reduces Σ ρᵢⱼ Var(dᵢⱼ) / 2:

| Goal | dᵢⱼ | ρᵢⱼ | The sum approximates |
| --- | --- | --- | --- |
| `winner` | logit P[i, j] | qᵢ qⱼ / sd(dᵢⱼ), for chances q of being best | the leader's regret |
| `target` | rᵢ − rⱼ | πᵢ πⱼ, for the matching target π | the KL divergence from the true target |
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import sigmoid
from jax.typing import ArrayLike

from nashduel._bradley_terry.fit import Sides
from nashduel._core import batching, control
from nashduel._core.arguments import MATRIX, NON_NEGATIVE, POSITIVE, POSITIVE_SCALAR, VECTOR, Spec
from nashduel._core.arithmetic import apply, argmax, column_sums, matmul
from nashduel._core.batching import diagonal, pairs_of, positions, take, transpose
from nashduel._core.kernel import kernel
from nashduel._core.linalg import invert_definite
from nashduel._core.pairs import differences, laplacian, variance_of_differences
from nashduel._core.prompts import Argument, Prompts
from nashduel._posterior import PAIR_SPREAD, dependence_of_rankings

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

__all__ = ["NextPairs", "draw_preferences", "next_pairs"]

_PAIR_VARIANCE = PAIR_SPREAD**2
_RANKING_SIZE = Spec("n", POSITIVE, or_scalar=True)


class NextPairs(NamedTuple):
    """A prompt's next votes, in the order in which they were chosen.

    Attributes:
        first: Shape (..., steps). The lower index of each pair.
        second: Shape (..., steps). The higher one.
        gain: Shape (..., steps). How much each vote reduces the goal's loss, after those before
            it. Gains compare across prompts. It is 0 where no pair was chosen.
    """

    first: Int[Array, "*batch steps"]
    second: Int[Array, "*batch steps"]
    gain: Float[Array, "*batch steps"]


@kernel(
    static=("goal", "steps"),
    differentiable=False,
    focus=VECTOR,
    spread=POSITIVE_SCALAR,
    ranking_size=_RANKING_SIZE,
    planned=MATRIX,
    capacity=Spec("n n", NON_NEGATIVE),
    priority=VECTOR,
)
def next_pairs(
    p: ArrayLike,
    wins: ArrayLike,
    focus: ArrayLike,
    mask: ArrayLike | None = None,
    spread: ArrayLike = 1,
    ranking_size: ArrayLike = 2,
    planned: ArrayLike | None = None,
    capacity: ArrayLike | None = None,
    priority: ArrayLike | None = None,
    goal: Literal["winner", "target"] = "winner",
    steps: int = 16,
    count: ArrayLike | None = None,
) -> NextPairs:
    """Choose a prompt's next votes greedily, each on the pair that tells most about the goal.

    Args:
        p: Shape (..., n, n). `Posterior.p`.
        wins: Shape (..., n, n). The votes that it was estimated from.
        focus: Shape (..., n). For the goal `winner`, `Uncertainty.chance_best`. For `target`,
            `Posterior.target`.
        mask: Shape (..., n). False on padding.
        spread: As given to `posterior`.
        ranking_size: Likewise.
        planned: Shape (..., n, n), symmetric. The votes that are already planned on each pair.
        capacity: Shape (..., n, n), symmetric. The most votes that a pair may have planned.
        priority: Shape (..., n). A pair's gain counts 1 + priorityᵢ + priorityⱼ times. Tiny random
            values break ties.
        goal: Whether to make sure of the best response, or of every response's share.
        steps: The length of the results. Each value compiles again.
        count: How many of those steps to take; by default all. One number for the whole batch.

    Returns:
        `NextPairs`. A step costs O(n²).

    >>> from nashduel import posterior
    >>> wins = jnp.array([[0, 1, 9], [1, 0, 9], [0, 0, 0]])
    >>> found = posterior(wins)
    >>> pairs = next_pairs(found.p, wins, found.uncertainty.chance_best, steps=2)
    >>> pairs.first.tolist(), pairs.second.tolist()
    ([0, 0], [1, 1])
    """
    if goal not in ("winner", "target"):
        raise ValueError(f'the goal must be "winner" or "target", not {goal!r}')
    prompts = Prompts.of_matrix(p)
    taken = steps if count is None else jnp.minimum(jnp.asarray(count, jnp.int32), steps)
    return prompts.map(
        partial(_next_pairs, for_winner=goal == "winner", steps=steps, count=taken),
        *_model_arguments(prompts, wins, mask, spread, ranking_size),
        prompts.vector(focus),
        _matrix(prompts, planned, 0),
        _matrix(prompts, capacity, jnp.inf),
        prompts.vector(priority),
    )


@kernel(differentiable=False, noise=MATRIX, spread=POSITIVE_SCALAR, ranking_size=_RANKING_SIZE)
def draw_preferences(
    p: ArrayLike,
    wins: ArrayLike,
    noise: ArrayLike,
    mask: ArrayLike | None = None,
    spread: ArrayLike = 1,
    ranking_size: ArrayLike = 2,
) -> Float[Array, "*batch n n"]:
    """Draw a population's true preferences from the posterior.

    Args:
        p: Shape (..., n, n). `Posterior.p`, which is close to the mean of the draws.
        wins: Shape (..., n, n). The votes that it was estimated from.
        noise: Shape (..., n, n). Independent standard normal numbers.
        mask: Shape (..., n). False on padding.
        spread: As given to `posterior`.
        ranking_size: Likewise.

    Returns:
        Shape (..., n, n). The chance that the row beats the column; ½ on padding.

    >>> noise = jnp.array([[1.0, 0.0], [0.0, 0.0]])
    >>> round(float(draw_preferences(jnp.full((2, 2), 0.5), jnp.zeros((2, 2)), noise)[0, 1]), 2)
    0.73
    """
    prompts = Prompts.of_matrix(p)
    model = _model_arguments(prompts, wins, mask, spread, ranking_size)
    return prompts.map(_draw, *model, _matrix(prompts, noise, 0))


def _matrix(prompts: Prompts, values: ArrayLike | None, default: float) -> Argument:
    given = jnp.full((prompts.n, prompts.n), default) if values is None else values
    return jnp.asarray(given, prompts.first[0].dtype), 2


def _model_arguments(
    prompts: Prompts, wins: ArrayLike, mask: ArrayLike | None, spread: ArrayLike, size: ArrayLike
) -> tuple[Argument, ...]:
    sizes = prompts.vector(jnp.full(prompts.n, size) if jnp.ndim(size) == 0 else size)
    return _matrix(prompts, wins, 0), prompts.mask(mask), prompts.option(spread), sizes


class _Model(NamedTuple):
    """What the votes so far say, in a chunk of prompts."""

    pairs: Bool[Array, "n n b"]
    per_vote: Float[Array, "n n b"]
    """The Fisher information that one vote has on its pair's log-odds."""
    information: Float[Array, "n n b"]
    """That of the votes cast."""
    precision: Float[Array, " b"]
    """Of the prior on rewards."""

    @classmethod
    def of(cls, p: Array, wins: Array, mask: Array, spread: Array, size: Array) -> _Model:
        pairs = pairs_of(mask)
        sides = Sides.of(jnp.where(pairs, wins, 0))
        votes = (sides.wins + sides.losses) / dependence_of_rankings(
            sides, jnp.where(mask, size, 2)
        )
        per_vote = jnp.where(pairs, p * transpose(p), 0)
        return cls(pairs, per_vote, votes * per_vote, spread**-2)

    def covariance(self, information: Float[Array, "n n b"]) -> Float[Array, "n n b"]:
        """Of the rewards, given this information on each pair."""
        prior = jnp.where(diagonal(len(information)), self.precision[None, None], 0)
        return invert_definite(laplacian(information * _slack(information)) + prior)


def _slack(information: Array) -> Array:
    """How far a pair's log-odds follow rᵢ − rⱼ: 1 without votes, and 0 once its votes fix them."""
    return 1 / (1 + _PAIR_VARIANCE * information)


def _variance(slack: Array, of_rewards: Array) -> Array:
    """Of a pair's log-odds, given that of rᵢ − rⱼ."""
    return slack * (slack * of_rewards + _PAIR_VARIANCE)


class _Design(NamedTuple):
    planned: Float[Array, "n n b"]
    covariance: Float[Array, "n n b"]
    """C, of the rewards, once the planned votes are in."""
    reach: Float[Array, "n n b"]
    """C W C, where the loss is tr(W C) / 2 but for the pair effects."""
    chosen: NextPairs


def _next_pairs(
    p: Float[Array, "n n b"],
    wins: Float[Array, "n n b"],
    mask: Bool[Array, "n b"],
    spread: Float[Array, " b"],
    ranking_size: Float[Array, "n b"],
    focus: Float[Array, "n b"],
    planned: Float[Array, "n n b"],
    capacity: Float[Array, "n n b"],
    priority: Float[Array, "n b"],
    for_winner: bool,
    steps: int,
    count: ArrayLike,
) -> NextPairs:
    model, index = _Model.of(p, wins, mask, spread, ranking_size), positions(len(p))
    planned = jnp.where(model.pairs, planned, 0)

    def information(planned: Array) -> Array:
        return model.information + planned * model.per_vote

    now, covariance = lax.map(
        model.covariance, jnp.stack([model.information, information(planned)])
    )
    importance = jnp.where(model.pairs, focus[:, None] * focus[None], 0)
    if for_winner:
        importance *= lax.rsqrt(_variance(_slack(model.information), variance_of_differences(now)))
    upper = model.pairs & (index[:, None] < index[None])

    def gains(design: _Design) -> Array:
        slack, variance = (
            _slack(information(design.planned)),
            variance_of_differences(design.covariance),
        )
        # Σ ρ Cov(d, the pair's log-odds)², less the factor slack².
        shared = variance_of_differences(design.reach)
        if for_winner:
            shared += importance * _PAIR_VARIANCE * (2 * slack * variance + _PAIR_VARIANCE)
        gain = slack**2 * shared / (1 / model.per_vote + _variance(slack, variance)) / 2
        gain *= 1 + priority[:, None] + priority[None]
        return jnp.where(upper & (design.planned < capacity) & (gain > 0), gain, 0)

    def step(k: Array, design: _Design) -> _Design:
        found = batching.materialise(lambda: gains(design))
        second, gain = argmax(found.max(axis=0))
        first, _ = argmax(take(transpose(found), second))
        contrast = (index == first[None]).astype(p.dtype) - (index == second[None])
        contrast = jnp.where(gain[None] > 0, contrast, 0)

        def of_pair(matrix: Array) -> Array:
            return take(take(matrix, first), second)

        before = of_pair(model.information) + of_pair(design.planned) * of_pair(model.per_vote)
        after = before + of_pair(model.per_vote)
        # The vote changes one edge of each Laplacian, so both updates have rank one or two.
        added = after * _slack(after) - before * _slack(before)
        moved = apply(design.covariance, contrast)
        variance = _dot(contrast, moved)
        shrink = (added / (1 + added * variance))[None]
        reweighted = of_pair(importance) * (_slack(after) ** 2 - _slack(before) ** 2) * for_winner
        reached = apply(design.reach, contrast) + (reweighted * variance)[None] * moved
        scale = reweighted[None] + shrink**2 * _dot(contrast, reached)[None]
        half = scale / 2 * moved - shrink * reached
        return _Design(
            design.planned + (_outer(contrast, contrast) < 0),
            design.covariance - _outer(shrink * moved, moved),
            design.reach + _outer(half, moved) + _outer(moved, half),
            batching.tree_map(
                lambda x, new: x.at[k].set(new), design.chosen, NextPairs(first, second, gain)
            ),
        )

    weights = importance * _slack(information(planned)) ** 2 if for_winner else importance
    reach = matmul(matmul(covariance, laplacian(weights)), covariance)
    none = jnp.zeros((steps, p.shape[-1]), jnp.int32)
    start = _Design(planned, covariance, reach, NextPairs(none, none, none.astype(p.dtype)))
    return control.fori_loop(0, count, step, start).chosen


def _dot(x: Float[Array, "n b"], y: Float[Array, "n b"]) -> Float[Array, " b"]:
    return (x * y).sum(axis=0)


def _outer(x: Float[Array, "n b"], y: Float[Array, "n b"]) -> Float[Array, "n n b"]:
    return x[:, None] * y[None]


def _draw(
    p: Float[Array, "n n b"],
    wins: Float[Array, "n n b"],
    mask: Bool[Array, "n b"],
    spread: Float[Array, " b"],
    ranking_size: Float[Array, "n b"],
    noise: Float[Array, "n n b"],
) -> Float[Array, "n n b"]:
    """The diagonal of `noise` perturbs the prior, and its two triangles the votes and the pairs."""
    model, index = _Model.of(p, wins, mask, spread, ranking_size), positions(len(p))
    slack, covariance = _slack(model.information), model.covariance(model.information)

    def antisymmetric(kept: Array) -> Array:
        part = jnp.where(kept & model.pairs, noise, 0)
        return part - transpose(part)

    # A vector whose covariance is C⁻¹ becomes one whose covariance is C, with no factorisation.
    own = column_sums(jnp.where(diagonal(len(p)) & mask[None], noise, 0))
    flows = jnp.sqrt(model.information * slack) * antisymmetric(index[:, None] < index[None])
    rewards = apply(covariance, own / spread[None] + column_sums(flows))
    effects = jnp.sqrt(_PAIR_VARIANCE * slack) * antisymmetric(index[:, None] > index[None])
    # `p` is the mean of a sigmoid, which lies nearer to ½ than the sigmoid of the mean.
    stretch = jnp.sqrt(1 + math.pi / 8 * _variance(slack, variance_of_differences(covariance)))
    centre = stretch * (jnp.log(p) - jnp.log(transpose(p)))
    return jnp.where(model.pairs, sigmoid(centre + slack * differences(rewards) + effects), 0.5)
