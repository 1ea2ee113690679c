"""Which null each prompt gets, and how many prompts and replicates the budget allows."""

from typing import NamedTuple

import numpy as np

from nashduel_service.operations.noise import chains
from nashduel_service.operations.noise.design import Design
from nashduel_service.ragged import Flags

# A prompt can be tested alone with this many votes a pair or, if it is large, a response.
_VOTES_A_PAIR = 10
_VOTES_A_RESPONSE = 20
# In nanoseconds, as `chains.cost` has them: one run of one chain, one run of all that are pooled,
# all runs together unless that leaves too few replicates, and measuring one replicate.
_LONGEST_CHAIN = 6e6
_ALL_CHAINS = 1.5e9
_ALL_RUNS = 1e9
_MEASURING = 2e4
_FEWEST_REPLICATES = 2
# One run of the chain of a prompt that has no other null. Alone, it still gets 40 replicates.
_LONGEST_LAST_RESORT = 2.4e7
# Beyond these, the small errors of the nulls for rankings would begin to add up.
_CHAINED_RANKED_PROMPTS, _FITTED_RANKED_PROMPTS = 10_000, 30


class Allotment(NamedTuple):
    alone: Flags
    """The prompts that get a test of their own, from a fitted null."""
    by_fit: Flags
    """Those of them that are pooled by it."""
    by_chain: Flags
    """The prompts that are pooled by their chains."""
    too_sparse: Flags
    """Those that have no null: too large for a chain, with too few votes for a fit."""
    replicates: int


def allot(design: Design, most_replicates: int) -> Allotment:
    """The design is in a random order, so the first prompts that fit a budget are a sample."""
    cost, ranked = chains.cost(design), design.ballots > 0
    has_chain = cost <= _LONGEST_CHAIN
    listed = np.bincount(design.prompt_of_ballot, design.lengths, len(design))
    a_response = np.where(ranked, listed, 2 * design.votes) / design.sizes
    # The error of a fitted null shrinks with a prompt's votes, and adds up over the prompts.
    poolable = (design.votes_a_pair / _VOTES_A_PAIR) ** 2
    alone = (poolable >= 1) | (~has_chain & (a_response >= _VOTES_A_RESPONSE))
    has_chain |= ranked & ~alone & (cost <= _LONGEST_LAST_RESORT)
    by_chain = has_chain & (poolable < len(design))
    by_fit = alone & ~by_chain

    by_fit &= ~ranked | ((by_fit & ranked).cumsum() <= poolable.clip(min=_FITTED_RANKED_PROMPTS))
    by_chain &= np.where(by_chain, cost, 0).cumsum() <= _ALL_CHAINS
    by_chain &= (by_chain & ranked).cumsum() <= _CHAINED_RANKED_PROMPTS
    affordable = int(_ALL_RUNS // max(1, (cost[by_chain] + _MEASURING).sum()))
    replicates = max(_FEWEST_REPLICATES, min(affordable, most_replicates))
    return Allotment(alone, by_fit, by_chain, ~alone & ~has_chain, replicates)
