"""Each labeller's skill and biases, by empirical Bayes on a grid.

The fit's normal approximation fails for the very labellers of interest, such as one who always
picks the first side. So each trait's likelihood is evaluated exactly, at every point of a grid. Its
prior is a mixture of fixed normals, whose weights are learnt from the crowd, as in adaptive
shrinkage (Stephens, 2017).
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nashduel._core import control
from nashduel.labellers._mixture import EVERYONE, Crowd, of_labellers, predicted_gaps
from nashduel.labellers._votes import Votes, add_at, broadcasting, fold, log_likelihood, take

if TYPE_CHECKING:
    from jaxtyping import Float, Int

SKILL, SIDE, LENGTH = range(3)
LEVEL = 0.95
_CELLS = 48
_PRIOR_STEPS = 100


class Scale(NamedTuple):
    """A trait's grid, and what its prior is made of."""

    edges: Any
    """Shape (s + 1,). Of the grid's cells."""
    points: Any
    """Shape (s,). Their middles."""
    components: Any
    """Shape (c, s). Distributions over the grid's cells."""
    pseudo_counts: Any
    """Shape (c,). Labellers imagined in each component. They set the prior of a small crowd."""
    learnt: Any
    """Shape (c,). 1 where real labellers add to those, and 0 where they do not."""
    faulty: Any
    """Shape (s,). The cells that deserve a flag."""


class Trait(NamedTuple):
    """A trait's posterior. Each field has shape (k,), and is NaN where no vote bears on it.

    Attributes:
        value: The mean.
        lower: The end of a 95% interval.
        upper: Its other end.
        faulty: The probability that the trait deserves a flag.
        evidence: The log Bayes factor of the labeller's own votes against that.
    """

    value: Float[Array, " k"]
    lower: Float[Array, " k"]
    upper: Float[Array, " k"]
    faulty: Float[Array, " k"]
    evidence: Float[Array, " k"]


def _scale(edges: np.ndarray, faulty: np.ndarray, *normals: tuple[float, float, float]) -> Scale:
    """Each of `normals` is a mean, a standard deviation and a pseudo-count."""
    mean, spread, counts = np.array(normals).T[..., None]
    points = (edges[1:] + edges[:-1]) / 2
    mass = np.exp(-(((points - mean) / spread) ** 2) / 2) * np.diff(edges)
    mass /= mass.sum(axis=1, keepdims=True)
    return Scale(edges, points, mass, counts[:, 0], np.ones(len(mass)), faulty)


RANDOM_SKILL = 0.25
"""A skill nearer to 0 than this deserves a flag."""
BIAS_LIMITS = {SIDE: 0.5, LENGTH: 0.7}
"""So does a bias beyond these log-odds, which are 62% and 67% of the votes on even pairs."""


def skill_scale(groups: int) -> Scale:
    edges = np.r_[np.linspace(-2.25, -0.75, 6, False), np.linspace(-0.75, 1.75, 25, False)]
    edges = np.r_[edges, np.geomspace(1.75, 5, _CELLS + 1 - len(edges))]
    faulty = np.abs(edges[1:] + edges[:-1]) / 2 < RANDOM_SKILL
    contrary, careless = [(-1, 0.5, 0.05)], [(0, 0.04, 0.3)]
    attentive = [(0.5, 0.1, 0.15), (0.75, 0.12, 0.4), (1, 0.2, 2), (1.3, 0.3, 1), (2, 0.7, 0.3)]
    scale = _scale(edges, faulty, *contrary, *careless, *attentive)
    # To reverse one group is to follow its opposite. With several, following is the explanation.
    scale.learnt[0] = groups == 1
    return scale


def bias_scale(trait: int) -> Scale:
    limit = BIAS_LIMITS[trait]
    outer = np.geomspace(limit, 12 * limit, _CELLS // 2 - 6)
    edges = np.r_[-outer[::-1], np.linspace(-limit, limit, 15)[1:-1], outer]
    faulty = np.abs(edges[1:] + edges[:-1]) / 2 > limit
    fair = [(0, 0.08, 1.5), (0, 0.25, 1.5), (0, 0.6, 0.7)]
    biased = [(x, abs(x) / 2.5, 0.15) for x in np.array([-6, -2, 2, 6]) * limit]
    return _scale(edges, faulty, *fair, *biased)


@broadcasting
def profile(
    votes: Votes,
    crowd: Crowd,
    trait: Int[Array, ""],
    group: Int[Array, ""],
    points: Float[Array, " s"],
) -> Float[Array, "k s"]:
    """Each labeller's log-likelihood as one trait runs over `points`, less its value at 0.

    Skill is measured against the rewards of `group`. The other traits stay at their estimates, and
    the result is flattened by as much as they could stand in for this one.
    """
    weighted = crowd.traits * crowd.membership
    skills, biases = weighted[SKILL, :-1], weighted[1:].sum(axis=1)

    def add(total: Array, window: Votes) -> Array:
        gaps = predicted_gaps(window, crowd, take(crowd.fold, window.labeller))
        covariates = jnp.stack([gaps[group], window.side, window.length])
        merit = (of_labellers(skills, window) * gaps).sum(0, keepdims=True)
        terms = jnp.concatenate([merit, of_labellers(biases, window) * covariates[1:]])
        others, share = terms.sum(0) - terms[trait], window.share
        logit = others[:, None] + covariates[trait][:, None] * points
        gain = log_likelihood(share[:, None], logit) - log_likelihood(share, others)[:, None]
        return add_at(total, window.labeller, window.decisive[:, None] * gain)

    total = fold(add, jnp.zeros((len(crowd.fold), len(points))), votes)
    return total * jnp.clip(crowd.separable[trait], 0, 1)[:, None]


@broadcasting
def posterior(profiles: Float[Array, "k s"], scale: Scale, folds: Int[Array, " k"]) -> Trait:
    """Learn the prior from the log-likelihoods of all who are in a fold, and apply it."""
    informed = jnp.ptp(profiles, axis=1) > 1e-3
    likelihood = jnp.exp(jnp.maximum(profiles - profiles.max(axis=1, keepdims=True), -600))
    by_component, counted = likelihood @ scale.components.T, informed & (folds != EVERYONE)

    def refit(_: Array, weights: Array) -> Array:
        members = weights * ((counted / (by_component @ weights)) @ by_component)
        return jnp.add(scale.pseudo_counts, scale.learnt * members)

    # The floor lets enough votes carry a labeller anywhere on the grid.
    prior = control.fori_loop(0, _PRIOR_STEPS, refit, scale.pseudo_counts) @ scale.components
    prior = prior / prior.sum() + 1e-9
    mass = likelihood * prior
    mass /= mass.sum(axis=1, keepdims=True)
    below = mass @ np.triu(np.ones((_CELLS, _CELLS)), 1)

    def quantile(level: float) -> Array:
        filled = jnp.clip((level - below) / (mass + 1e-300), 0, 1)
        return jnp.add(scale.edges[0], filled @ jnp.diff(scale.edges))

    def log_odds(distribution: Array) -> Array:
        return jnp.log(distribution @ ~scale.faulty) - jnp.log(distribution @ scale.faulty)

    ends = quantile((1 - LEVEL) / 2), quantile((1 + LEVEL) / 2)
    found = mass @ scale.points, *ends, mass @ scale.faulty, log_odds(mass) - log_odds(prior)
    return Trait(*(jnp.where(informed, x, jnp.nan) for x in found))
