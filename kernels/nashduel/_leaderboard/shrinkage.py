"""The game of a leaderboard: each pair's preference, shrunk toward the fitted model."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nashduel._leaderboard import rows
from nashduel._leaderboard.estimate import Estimate
from nashduel._leaderboard.intervals import EQUAL_REWARDS
from nashduel._leaderboard.likelihoods import Duels, Table, chances
from nashduel._leaderboard.sandwich import Spread

if TYPE_CHECKING:
    from jaxtyping import Float

# Few clusters can agree by chance, and must not pass for data without noise.
MIN_DISPERSION = 0.25


class Game(NamedTuple):
    p: Float[Array, "n n"]
    """The shrunk preferences."""
    gap: Float[Array, "n n"]
    """The model's log-odds."""
    borrowed: Float[Array, "n n"]
    """The share of `p` that comes from the model, and not from the pair's own votes."""
    covariance: Float[Array, "n n"]
    """Of the shrunk rewards, under resampling."""
    noise: Float[Array, "n n"]
    """The standard deviation, under resampling, of what each pair adds to the model."""
    pair_variance: Float[Array, ""]
    """The variance τ² of the pairs' true departures from the model, in log-odds."""


@jax.jit
def shrink(table: Table, fitted: Estimate, spread: Spread, sampled: ArrayLike = True) -> Game:
    """The preferences of the fit under its prior, plus what is credible of each pair's own votes.

    A pair with information I keeps τ²I / (τ²I + dispersion) of its departure, where τ² is
    DerSimonian and Laird's (1986) estimate. Preferences that were not `sampled` keep all of it.
    """
    votes = fitted.wins + fitted.wins.T
    together = fitted.group[:, None] == fitted.group[None]
    model = jnp.where(together, _chances(table, fitted.shrunk), 0.5)
    residual = fitted.wins - _expected_wins(table, fitted.shrunk, votes * model)
    information = votes * model * model.T
    met = information > 0

    pairs = met.sum() / 2
    free = pairs - ((fitted.group >= 0) & (fitted.group != jnp.arange(len(votes)))).sum()
    dispersion = jnp.maximum(spread.dispersion, MIN_DISPERSION)
    excess = jnp.where(met, residual**2 / information, 0).sum() / 2 - dispersion * free
    scale = information.sum() / 2 * free / pairs
    tau_squared = jnp.where(free > 0, jnp.maximum(excess, 0) / scale, 0)

    signal = tau_squared * information
    kept = jnp.where(met, jnp.where(sampled, signal / (signal + dispersion), 1) / votes, 0)
    p = jnp.clip(model + kept * residual, 0, 1)
    p = jnp.where(jnp.abs(p - 0.5) < EQUAL_REWARDS / 4, 0.5, p)

    pull = fitted.prior_variance / (fitted.prior_variance + jnp.diagonal(fitted.covariance))
    return Game(
        p,
        jnp.log(model) - jnp.log(model.T),
        together * (1 - kept * votes),
        pull[:, None] * spread.covariance * pull[None],
        kept * jnp.sqrt(dispersion * information),
        tau_squared,
    )


def _chances(table: Table, parameters: Float[Array, " n"]) -> Float[Array, "n n"]:
    """The model's preferences with every covariate at 0, and a tie as half a win."""
    has_ties = isinstance(table, Duels) and table.tied is not None
    gap = parameters[:, None] - parameters[None]
    win, tie, _ = chances(gap, parameters[-1] if has_ties else None)
    return win + tie / 2


def _expected_wins(table: Table, parameters: Array, without_covariates: Array) -> Array:
    if not isinstance(table, Duels) or not len(table.covariates):
        return without_covariates

    def shares(window: Duels) -> Array:
        return window.expected(rows.gather(window, parameters)).results()[0]

    return rows.sum_pairs(shares, table, len(parameters))
