"""Nash rejection sampling over callables, for responses that cannot be listed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

Response = TypeVar("Response")


@dataclass(frozen=True)
class Rejection(Generic[Response]):
    responses: Sequence[Response]
    """The group drawn from the policy."""
    opponents: list[Response]
    """The accepted proposals."""
    rewards: NDArray[np.float64]
    """Each response's mean chance against the opponents, over τ. NaN if none was accepted."""
    proposals: int
    acceptance_rate: float
    complete: bool
    """Whether the budget sufficed for all the opponents that were asked for."""


def rejection_sample(
    key: Array,
    policy: Callable[[Array, int], Sequence[Response]],
    reference: Callable[[Array, int], Sequence[Response]],
    preference: Callable[[Sequence[Response], Sequence[Response]], ArrayLike],
    *,
    tau: float,
    group_size: int = 8,
    count: int = 8,
    budget: int = 1024,
    batch_size: int = 32,
) -> Rejection[Response]:
    """Draw a group Y from π, and `count` opponents of it (Liu et al., arXiv 2503.10990v1).

    A proposal y′ from μ is accepted with probability exp(−mean P(Y ≻ y′)/τ), which near the
    equilibrium is about exp(−1/(2τ)). At most `budget` are made, `batch_size` at a time. A small
    group biases the opponents' distribution.

    `policy(key, k)` and `reference(key, k)` return k responses of any type, and
    `preference(rows, columns)` the matrix of chances that a row beats a column. This runs on the
    host, so they can be any Python code, and bad values raise `ValueError`.
    """
    if not 0 < tau < np.inf:
        raise ValueError(f"tau must be positive and finite, not {tau}")
    if min(group_size, count, budget, batch_size) < 1:
        raise ValueError("group_size, count, budget and batch_size must each be at least 1")

    group_key, key = jax.random.split(key)
    responses = _generate(policy, group_key, group_size, "policy")
    accepted: list[Response] = []
    verdicts: list[NDArray[np.float64]] = []
    proposals = 0
    while len(accepted) < count and proposals < budget:
        key, proposal_key, coin_key = jax.random.split(key, 3)
        size = min(batch_size, budget - proposals)
        candidates = _generate(reference, proposal_key, size, "reference")
        chances = _chances(preference(responses, candidates), (group_size, size))
        # In float64 whatever JAX's setting: float32 would accept 1 in 2²³ at any τ.
        coins = np.random.default_rng(np.asarray(jax.random.key_data(coin_key))).random(size)
        for index in np.flatnonzero(coins < np.exp(-chances.mean(axis=0) / tau)):
            accepted.append(candidates[int(index)])
            verdicts.append(chances[:, index])
        proposals += size

    rewards = np.mean(verdicts[:count], axis=0) / tau if accepted else np.full(group_size, np.nan)
    rate = len(accepted) / proposals
    return Rejection(responses, accepted[:count], rewards, proposals, rate, len(accepted) >= count)


def _generate(
    model: Callable[[Array, int], Sequence[Response]], key: Array, size: int, name: str
) -> Sequence[Response]:
    responses = model(key, size)
    if len(responses) != size:
        raise ValueError(f"{name} was asked for {size} responses and returned {len(responses)}")
    return responses


def _chances(verdicts: ArrayLike, shape: tuple[int, int]) -> NDArray[np.float64]:
    chances = np.asarray(verdicts, np.float64)
    if chances.shape != shape:
        raise ValueError(f"preference must return a matrix of shape {shape}, not {chances.shape}")
    if not ((chances >= 0) & (chances <= 1)).all():
        raise ValueError("preference must return probabilities, from 0 to 1")
    return chances
