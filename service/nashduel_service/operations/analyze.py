"""The tournament, the Nash policy, the Bradley–Terry fit and their diversity, in one pass."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import nashduel as nd
from nashduel_service.data.batch import Batch
from nashduel_service.data.tally import Grid
from nashduel_service.data.vectors import vector
from nashduel_service.operations import bradley_terry, nash, tournaments
from nashduel_service.operations.common import uncertainty
from nashduel_service.operations.common.operation import Findings, Operation, Total
from nashduel_service.operations.common.padded import PaddedBatch
from nashduel_service.operations.misfit import RELATIVE_COST, add_misfit
from nashduel_service.ragged import Flags, lengths_of
from nashduel_service.schemas import catalogue
from nashduel_service.schemas.analysis import (
    AnalyzeOptions,
    VoteSummary,
)

# The fit's own accuracy: targets closer than this are equal.
_EQUAL_TARGETS = 1e-6


class Solved(NamedTuple):
    tournament: tournaments.Solved
    nash: Any
    fit: Any
    diversity: dict[str, Any]
    likeliest: Any
    """The target of the maximum-likelihood fit, which describes the votes as cast."""
    uncertainty: uncertainty.Solved | None


def solve(padded: PaddedBatch, options: AnalyzeOptions) -> Solved:
    sure = uncertainty.solve(padded) if options.uncertainty else None
    # Nash goes first, so that its later stages compile beside the other kernels.
    equilibrium = nash.solve(padded, options)
    likeliest = bradley_terry.maximum_likelihood(padded, options)
    fit = bradley_terry.with_posterior(padded, likeliest)
    policies = {"nash": equilibrium.policy, "target": fit.target}
    diversity = {
        name: padded.call(nd.diversity.spread, policy) for name, policy in policies.items()
    }
    structure = tournaments.solve(padded, options)
    return Solved(structure, equilibrium, fit, diversity, likeliest.target, sure)


def describe(solved: Solved, batch: Batch) -> Findings:
    differs = _favourite_differs(solved, batch)
    columns: dict[str, Any] = {
        "diversity": {name: spread._asdict() for name, spread in solved.diversity.items()},
        "favourite_differs": differs,
    }
    totals: dict[str, Any] = {
        "unconverged": ~(solved.nash.converged & solved.fit.converged),
        "favourite_differs": differs,
        "votes": summarise_votes(batch),
    }
    findings = (
        tournaments.describe(solved.tournament, batch)
        | nash.describe(solved.nash, batch)
        | bradley_terry.describe(solved.fit, batch)
        | Findings(columns, totals)
    )
    if solved.uncertainty:
        findings |= uncertainty.describe(solved.uncertainty, batch, batch.voted)
    return findings


def _favourite_differs(solved: Solved, batch: Batch) -> Flags:
    winner, responses = solved.tournament.structure.condorcet_winner, batch.responses.segments
    target = solved.likeliest
    shortfall = responses.maximum(target) - target[responses.starts + winner]
    differs: Flags = (winner >= 0) & (shortfall > _EQUAL_TARGETS)
    return differs


def summarise_votes(batch: Batch) -> Total:
    votes = batch.votes
    if not votes:
        return lambda _: None
    responses, grid = batch.responses.segments, Grid.of(batch.responses.segments)
    weight = votes.weight * (votes.a != votes.b)
    first, second = (weight * (votes.share == share) for share in (1, 0))
    a, b = (responses.starts[votes.prompt] + side for side in (votes.a, votes.b))

    # Both orders of a pair share the cell above the diagonal.
    cell = grid.rows.starts[np.minimum(a, b)] + np.maximum(votes.a, votes.b)
    outcomes = (
        np.where(a < b, first, second),
        np.where(a < b, second, first),
        weight - first - second,
    )
    won, lost, tied = (np.bincount(cell, part, len(grid.mirror)) for part in outcomes)
    pairs = grid.matrices.count(won + lost + tied > 0)

    characters = lengths_of(batch.responses.values)
    lengths = np.where(batch.has("lengths")[responses.owner], vector(batch, "lengths"), characters)
    longer, shorter = lengths[a] > lengths[b], lengths[a] < lengths[b]
    by_prompt = partial(np.bincount, votes.prompt, minlength=len(batch))
    columns = {
        "prompts": by_prompt() > 0,
        "one_pair": pairs == 1,
        "pairs": pairs,
        "duplicated": grid.matrices.count((won > 1) | (lost > 1) | (tied > 1)),
        "both_ways": grid.matrices.count((won > 0) & (lost > 0)),
        "decisive": by_prompt(first + second),
        "first_wins": by_prompt(first),
        "unequal_length": by_prompt((first + second) * (longer | shorter)),
        "longer_wins": by_prompt(first * longer + second * shorter),
    }
    table = np.array(list(columns.values()), float)

    def total(prompts: slice) -> VoteSummary | None:
        sums = dict(zip(columns, table[:, prompts].sum(axis=1).tolist(), strict=True))
        return VoteSummary.model_validate(sums) if sums["prompts"] else None

    return total


ANALYZE = Operation(
    catalogue.ANALYZE,
    solve,
    describe,
    nash.NASH.vectors,
    work=lambda options: nash.NASH.work(options) + RELATIVE_COST * options.misfit,
    warm_options=[{"tau": 0.1}, {"uncertainty": True}],
    test_together=add_misfit,
)
