"""What a report needs of an analysis, collected batch by batch in bounded memory."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import nashduel as nd
from nashduel_service.data.batch import Batch
from nashduel_service.data.tally import Tally
from nashduel_service.data.vectors import vector
from nashduel_service.engine.compute import Chunk
from nashduel_service.engine.engine import Engine
from nashduel_service.operations.bradley_terry import EXACT_FIT
from nashduel_service.operations.common.columns import Columns, to_frame
from nashduel_service.ragged import Flags, Floats
from nashduel_service.report.listing import Listing, PageLimits
from nashduel_service.report.misfit import Reservoir

# In nats. The first bin takes all below the first edge, and no prompt can reach the last edge.
BIN_EDGES = np.outer(10.0 ** np.arange(-2, 7), [1, 2, 5]).ravel()
RLHF_BETA = 0.1
COLLAPSED = 0.99
"""A policy with this much on one response has collapsed."""


class Policy(NamedTuple):
    """One objective's policy for every prompt of a batch."""

    shares: Floats
    """One for each response."""
    effective_responses: Floats
    top_mass: Floats


@dataclass
class Variety:
    """A policy's totals, over the prompts where it is known."""

    prompts: int = 0
    responses: int = 0
    effective_responses: float = 0.0
    collapsed: int = 0

    def add(self, policy: Policy, batch: Batch, counted: Flags) -> None:
        counted = counted & np.isfinite(policy.effective_responses)
        self.prompts += int(counted.sum())
        self.responses += int(batch.sizes[counted].sum())
        self.effective_responses += float(policy.effective_responses[counted].sum())
        self.collapsed += int((policy.top_mass[counted] >= COLLAPSED).sum())


class Digest:
    def __init__(self, limits: PageLimits | None = None) -> None:
        self.variety: defaultdict[str, Variety] = defaultdict(Variety)
        """By policy, over the prompts that could show a disagreement."""
        self.histogram = np.zeros(len(BIN_EDGES), np.int64)
        """The prompts that could show a cycle, by their misfit."""
        self.sample = Reservoir()
        self.listing = Listing(limits)
        self.judged = 0
        """The prompts whose preferences are a model's, and not their own."""

    def add(self, engine: Engine, batch: Batch, counted: Tally, columns: Columns) -> None:
        self.judged += int(batch.for_judge.sum())
        self.sample.add(batch, counted.could_show_cycle)
        # One vote or one ranking gives an exact fit, and says nothing of diversity.
        if not len(batch) or (self.listing.is_full and not counted.could_disagree.any()):
            return
        results = to_frame(columns)
        compared = _policies(engine, batch, counted.wins, results)
        for name, policy in compared.items():
            self.variety[name].add(policy, batch, counted.could_disagree)

        misfit = results["bradley_terry"].struct["misspecification"].to_numpy()
        misfit = np.where(misfit > EXACT_FIT, misfit, 0)
        bins = BIN_EDGES.searchsorted(misfit[counted.could_show_cycle], side="right")
        self.histogram += np.bincount(bins, minlength=len(BIN_EDGES))
        shares = {name: policy.shares for name, policy in compared.items()}
        self.listing.add(batch, counted.wins, misfit, results, shares)


def _policies(
    engine: Engine, batch: Batch, wins: Floats, results: pl.DataFrame
) -> Mapping[str, Policy]:
    """An analysis has the matching and Nash policies. RLHF's follows from its rewards."""

    def analysed(name: str, shares: pl.Series) -> Policy:
        spread = results["diversity"].struct[name].struct
        return Policy(
            _flat(shares), spread["effective_responses"].to_numpy(), spread["top_mass"].to_numpy()
        )

    def rlhf(chunk: Chunk) -> Policy:
        given = chunk.vectors["rewards"], chunk.vectors["reference"], chunk.mask
        return engine.call_batched(_rlhf, *given)

    rewards = _flat(results["bradley_terry"].struct["rewards"])
    vectors = {"rewards": rewards, "reference": vector(batch, "reference")}
    return {
        "RLHF": engine.map_prompts(rlhf, batch.responses.segments, wins, vectors),
        "Matching": analysed("target", results["target"]),
        "Nash": analysed("nash", results["nash"].struct["policy"]),
    }


def _rlhf(rewards: Any, reference: Any, mask: Any) -> Policy:
    shares = nd.targets.rlhf(rewards, reference, RLHF_BETA, mask).policy
    spread = nd.diversity.spread(shares)
    return Policy._make((shares, spread.effective_responses, spread.top_mass))


def _flat(lists: pl.Series) -> Floats:
    return lists.explode().to_numpy()
