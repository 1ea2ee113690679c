"""Chooses each prompt's null distribution, within a budget of work."""

from typing import NamedTuple

import numpy as np

from nashduel_service.operations.misfit.chains import chain_cost
from nashduel_service.operations.misfit.observations import Observations
from nashduel_service.ragged import Flags

_MIN_REPLICATES = 2
# A prompt gets a test of its own with this many votes per pair or, if it is large, per response.
_MIN_VOTES_PER_PAIR = 10
_MIN_VOTES_PER_RESPONSE = 20
# Time budgets, in the estimated nanoseconds of `chain_cost`.
_MAX_CHAIN_NS = 6e6  # one run of one prompt's chain
_MAX_ONLY_CHAIN_NS = 2.4e7  # the same, if the prompt has no other null; leaves 40 replicates
_MAX_REPLICATE_NS = 1.5e9  # one run of every pooled chain
_MAX_TOTAL_NS = 1e9  # all replicates, unless that leaves fewer than the minimum
_STATISTICS_NS = 2e4  # computing the statistics of one replicate of one prompt
# The nulls for rankings are slightly biased, and the bias adds up over the pooled prompts.
_MAX_RANKED_BY_CHAIN, _MAX_RANKED_BY_FIT = 10_000, 30


class Nulls(NamedTuple):
    """Which null each prompt gets. The arrays are masks over the prompts."""

    alone: Flags
    """Tested on its own, against the fitted model."""
    by_fit: Flags
    """Tested on its own, and pooled with that same null."""
    by_chain: Flags
    """Pooled with a Markov chain's replicates."""
    too_sparse: Flags
    """Not tested: too large for a chain, with too few votes for a fit."""
    replicates: int
    """Of each chain."""


def choose_nulls(data: Observations, max_replicates: int) -> Nulls:
    """Prompts are in random order, so those that fit a budget are a sample."""
    cost, ranked = chain_cost(data), data.ranked
    has_chain = cost <= _MAX_CHAIN_NS
    votes_per_response = np.where(ranked, data.listed, 2 * data.votes) / data.sizes
    # A fitted null's bias shrinks with the prompt's votes and adds up over the prompts, so this is
    # how many such prompts can be pooled.
    max_pooled = (data.votes_per_pair / _MIN_VOTES_PER_PAIR) ** 2
    alone = (max_pooled >= 1) | (~has_chain & (votes_per_response >= _MIN_VOTES_PER_RESPONSE))
    has_chain |= ranked & ~alone & (cost <= _MAX_ONLY_CHAIN_NS)
    by_chain = has_chain & (max_pooled < len(data))
    by_fit = alone & ~by_chain

    by_fit &= ~ranked | ((by_fit & ranked).cumsum() <= max_pooled.clip(min=_MAX_RANKED_BY_FIT))
    by_chain &= np.where(by_chain, cost, 0).cumsum() <= _MAX_REPLICATE_NS
    by_chain &= (by_chain & ranked).cumsum() <= _MAX_RANKED_BY_CHAIN
    affordable = int(_MAX_TOTAL_NS // max(1, (cost[by_chain] + _STATISTICS_NS).sum()))
    replicates = max(_MIN_REPLICATES, min(affordable, max_replicates))
    return Nulls(alone, by_fit, by_chain, ~alone & ~has_chain, replicates)
