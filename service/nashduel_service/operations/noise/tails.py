"""From replicates and moments to p-values, for single prompts and for their sum."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.scipy import special

from nashduel_service.engine.device import precision
from nashduel_service.operations.noise.statistics import MISSPECIFICATION
from nashduel_service.ragged import Floats

# A spread of the deviance below this is rounding: nothing else could have happened.
NO_SPREAD = 1e-6
# Up to this many prompts that vary, their sum is too lumpy for a smooth tail.
_LUMPY = 100
_PERMUTATIONS = 9_999
_TAILS_AT_ONCE = 256


class Evidence(NamedTuple):
    """One row a prompt."""

    observed: Floats
    """Its statistics."""
    noise: Floats
    """Their means under the null."""
    cumulants: Floats
    """How far the deviance is above its mean, its variance and its third cumulant."""
    p_value: Floats
    """NaN where there are too few votes to test the prompt alone."""


def from_moments(
    moments: Sequence[Floats], cycles: Floats, noise_cycles: Floats, votes_a_pair: Floats
) -> Evidence:
    deviance, mean, variance, third = moments
    observed, noise = (np.maximum(x, 0) / (2 * votes_a_pair) for x in (deviance, mean))
    cumulants = np.column_stack([deviance - mean, variance, third])
    return Evidence(
        np.column_stack([observed, cycles]),
        np.column_stack([noise, noise_cycles]),
        cumulants,
        upper_tail(cumulants),
    )


def from_simulation(observed: Floats, table: Floats, votes_a_pair: Floats) -> Evidence:
    """A cube root makes the deviance nearly normal, and Student's t allows for few replicates."""
    count, drawn = table.shape[1], deviances(table, votes_a_pair)
    deviance = deviances(observed[:, None], votes_a_pair)[:, 0]
    roots = np.cbrt(drawn)
    spread = np.maximum(roots.std(axis=1, ddof=1), NO_SPREAD) * np.sqrt(1 + 1 / count)
    t = (np.cbrt(deviance) - roots.mean(axis=1)) / spread
    tail = _special(special.betainc, (count - 1) / 2, 0.5, (count - 1) / (count - 1 + t**2)) / 2
    p_value = np.where(drawn.std(axis=1) < NO_SPREAD, 1, np.where(t > 0, tail, 1 - tail))
    cumulants = _cumulants(deviance, drawn) * [1, (count + 1) / (count - 1), 1]
    return Evidence(observed, table.mean(axis=1), cumulants, p_value)


def from_chains(table: Floats, votes_a_pair: Floats) -> Evidence:
    """Under the null the data, in the first column, could as well have been in any other."""
    drawn = deviances(table, votes_a_pair)
    cumulants = _cumulants(drawn[:, 0], drawn)
    return Evidence(table[:, 0], table[:, 1:].mean(axis=1), cumulants, np.full(len(table), np.nan))


def deviances(table: Floats, votes_a_pair: Floats) -> Floats:
    return 2 * votes_a_pair[:, None] * table[:, :, MISSPECIFICATION]


def permutation_tail(values: Floats, rng: np.random.Generator) -> float:
    """The chance that one value from each row sums to as much as the first column does."""
    values = values[values.std(axis=1) > NO_SPREAD]
    if len(values) > _LUMPY:
        return float(upper_tail(summed_cumulants(values)[None])[0])
    picks = rng.integers(values.shape[1], size=(len(values), _PERMUTATIONS))
    sums = np.take_along_axis(values, picks, axis=1).sum(axis=0)
    return float(1 + (sums >= values[:, 0].sum() - NO_SPREAD).sum()) / (1 + _PERMUTATIONS)


def summed_cumulants(values: Floats) -> Floats:
    """Of the sum that `permutation_tail` tests."""
    total: Floats = _cumulants(values[:, 0], values).sum(axis=0)
    return total


def upper_tail(cumulants: Floats) -> Floats:
    """By the gamma distribution, shifted and scaled, that has the same three moments."""
    excess, variance, third = cumulants.T
    spread = np.sqrt(np.maximum(variance, NO_SPREAD**2))
    shape = 4 / np.clip(third / spread**3, 0.02, 10) ** 2
    tail = _special(special.gammaincc, shape, np.maximum(shape + excess / spread * shape**0.5, 0))
    return np.where(spread > NO_SPREAD, tail, 1.0)


def q_values(p_values: Floats) -> Floats:
    """Benjamini and Hochberg: the least false-discovery rate at which each test is a discovery."""
    order = p_values.argsort()[: np.count_nonzero(~np.isnan(p_values))]
    scaled = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return adjusted


def _cumulants(observed: Floats, drawn: Floats) -> Floats:
    mean = drawn.mean(axis=1)
    centred = drawn - mean[:, None]
    return np.column_stack([observed - mean, (centred**2).mean(axis=1), (centred**3).mean(axis=1)])


def _special(function: Any, *arguments: Any) -> Floats:
    """A special function of JAX's, always at one shape, so that it compiles once."""
    columns = np.array(np.broadcast_arrays(*arguments), float)
    count = len(columns.T)
    padded = np.pad(columns, ((0, 0), (0, -count % _TAILS_AT_ONCE)), constant_values=1)
    with precision():
        parts = [function(*part) for part in np.split(padded, padded.shape[1] // _TAILS_AT_ONCE, 1)]
    return np.concatenate(parts, dtype=float)[:count]
