"""The misfit test: are the data further from Bradley–Terry than sampling noise would put them?

1. `observations` reads the prompts into counts and ballots, in a canonical order.
2. `choice` picks a null distribution for each prompt, within a budget of work.
3. `nulls` and `chains` simulate those distributions, or compute their moments.
4. `p_values` compares the data with them, for single prompts and for their sum.

The test assumes independent votes and ballots, and ignores covariates.
See `docs/reference/results.md`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.engine.engine import Engine
from nashduel_service.operations.common.answer import Answer, Part
from nashduel_service.operations.misfit import chains, nulls, p_values
from nashduel_service.operations.misfit.choice import choose_nulls
from nashduel_service.operations.misfit.observations import Observations, read_prompts, read_table
from nashduel_service.operations.misfit.p_values import MIN_DEVIATION, TRIPLES, PromptTests
from nashduel_service.ragged import Floats, Segments
from nashduel_service.schemas.misfit import LEVEL, BesideNoise, Cumulants, MisfitOptions, MisfitTest
from nashduel_service.schemas.options import Unranked

RELATIVE_COST = 260
"""Of testing a prompt, in analyses of it."""
MAX_REPLICATES = 199
# The share of the significance level that goes to the test of too many cycles.
# `MisfitTest.__add__` uses the same share.
_CYCLES_SHARE = 0.1


class MisfitResult(NamedTuple):
    """The pooled test, and arrays over the prompts, with NaN where one has no test of its own."""

    pooled: MisfitTest
    noise: Floats
    """The misspecification that noise alone would give."""
    p_value: Floats
    q_value: Floats


def add_misfit(engine: Engine, batch: Batch, answer: Answer, options: MisfitOptions) -> Answer:
    """`answer`, which analyses `batch`, with the misfit test in its results and its summary."""
    rate = options.false_discovery_rate
    pooled, noise, p_value, q_value = misfit_of_prompts(
        engine, batch, options.unranked, options.seed, rate
    )
    block = {"noise": noise, "p_value": p_value, "q_value": q_value, "real": q_value <= rate}
    slices = Segments(np.array([len(part.prompts) for part in answer.parts])).slices()
    parts = [
        Part(prompts, {**columns, "misfit": {name: x[rows] for name, x in block.items()}})
        for (prompts, columns, _), rows in zip(answer.parts, slices, strict=True)
    ]
    summary = answer.summary.model_copy(update={"misfit": pooled})
    return replace(answer, parts=parts, summary=summary)


def misfit_of_prompts(
    engine: Engine,
    batch: Batch,
    unranked: Unranked = "skip",
    seed: int = 0,
    false_discovery_rate: float = LEVEL,
    max_replicates: int = MAX_REPLICATES,
) -> MisfitResult:
    """Test all the prompts together, and one by one those that have enough votes.

    Args:
        engine: Runs the kernels.
        batch: The prompts.
        unranked: What a ranking says of the responses that it leaves out.
        seed: Decides the replicates. The order of prompts and rows does not.
        false_discovery_rate: For the tests of single prompts.
        max_replicates: Per prompt. With many prompts, each gets fewer.

    Returns:
        The pooled test, and each prompt's own in the order of `batch`.
    """
    rng = np.random.default_rng(seed)
    data, prompts, unsized = read_prompts(batch, unranked, rng)
    pooled, alone = _run_test(engine, data, unsized, false_discovery_rate, max_replicates, rng)
    columns = np.full((len(alone), len(batch)), np.nan)
    columns[:, prompts] = alone
    return MisfitResult(pooled, *columns)


def misfit_of_counts(
    engine: Engine, wins: Floats, ties: Floats | None = None, seed: int = 0
) -> MisfitTest:
    """Test one table of votes. The cost depends on its size, not on the number of votes.

    Args:
        engine: Runs the kernels.
        wins: Shape (n, n). The votes for the row over the column, without ties. Sort the items,
            for example by name, if the result must not depend on the input's order.
        ties: Shape (n, n), symmetric.
        seed: Decides the replicates.

    Returns:
        The test. Its `p_value` is None for fractional counts, which have no sample size.
    """
    data, unsized = read_table(wins, ties)
    return _run_test(engine, data, unsized, LEVEL, MAX_REPLICATES, np.random.default_rng(seed))[0]


def without_sample_size() -> MisfitTest:
    """The result for one table of probabilities or soft labels, which cannot be tested."""
    return _summarise([], np.zeros(0), LEVEL, unsized=1)


def _run_test(
    engine: Engine,
    data: Observations,
    unsized: int,
    rate: float,
    max_replicates: int,
    rng: np.random.Generator,
) -> tuple[MisfitTest, Floats]:
    """The pooled test, and each prompt's noise, p-value and q-value, of shape (3, prompts)."""
    noise, p_alone, q_alone = per_prompt = np.full((3, len(data)), np.nan)
    if not len(data):
        return _summarise([], q_alone, rate, unsized), per_prompt
    alone, by_fit, by_chain, too_sparse, replicates = choose_nulls(data, max_replicates)

    pooled, p_value = [], None
    by_form = (alone & ~data.ranked, nulls.fit_votes), (alone & data.ranked, nulls.fit_rankings)
    for group, null in by_form:
        if group.any():
            tests = null(engine, data.where(group), rng)
            noise[group], p_alone[group] = tests.noise[:, 0], tests.p_value
            if by_fit[group].any():
                pooled.append(PromptTests(*(column[by_fit[group]] for column in tests)))
                p_value = float(pooled[-1].p_value[0])
    q_alone[:] = p_values.benjamini_hochberg(p_alone)

    triples = None
    if by_chain.any():
        sparse = data.where(by_chain)
        table = chains.run_chains(engine, sparse, replicates, rng)
        pooled.append(p_values.from_chains(table, sparse.votes_per_pair))
        p_value = p_values.permutation_test(p_values.deviances(table, sparse.votes_per_pair), rng)
        triples = nulls.triples_of_equal_rewards(
            engine, sparse, table[:, 0, TRIPLES], replicates, rng
        )
    # One fitted prompt, or chains alone, keep the p-value above. For any other mix, the sum of the
    # deviances is smooth enough to take its tail from its cumulants.
    if by_fit.any() and by_fit.sum() + by_chain.any() > 1:
        p_value = float(p_values.gamma_tail(_total_cumulants(pooled)))

    test = _summarise(pooled, q_alone, rate, unsized)
    test.too_sparse = int(too_sparse.sum())
    votes, votes_per_pair = data.votes[by_fit | by_chain], data.votes_per_pair[by_fit | by_chain]
    test.votes, test.pairs = float(votes.sum()), round((votes / votes_per_pair).sum())
    if p_value is not None and triples is not None:
        # Bonferroni: each test is scaled to its share of the level, and the smaller p-value counts.
        p_value = min(1.0, p_value / (1 - _CYCLES_SHARE))
        p_cycles = p_values.permutation_test(triples, rng) / _CYCLES_SHARE
        test.too_many_cycles = p_cycles < p_value and p_cycles <= LEVEL
        test.cycle_cumulants = _as_schema(p_values.cumulants(triples[:, 0], triples).sum(axis=0))
        p_value = min(p_value, p_cycles)
    deviance_varies = any((tests.cumulants[:, 1] > MIN_DEVIATION**2).any() for tests in pooled)
    test.p_value = p_value if deviance_varies or test.too_many_cycles else None
    return test, per_prompt


def _summarise(
    pooled: Sequence[PromptTests], q_values: Floats, rate: float, unsized: int
) -> MisfitTest:
    """The counts and totals of a test, without its p-value."""
    prompts = sum(len(tests.observed) for tests in pooled)
    misspecification = triples = with_cycle = None
    if prompts:
        totals = np.sum([[x.observed.sum(axis=0), x.noise.sum(axis=0)] for x in pooled], axis=0)
        misspecification, triples, with_cycle = (
            BesideNoise(observed=observed, noise=noise)
            for observed, noise in (totals / [prompts, 1, 1]).T
        )
    return MisfitTest(
        p_value=None,
        too_many_cycles=False,
        prompts=prompts,
        without_sample_size=unsized,
        too_sparse=0,
        misspecification=misspecification,
        cyclic_triples=triples,
        with_cycle=with_cycle,
        tested_alone=int(np.count_nonzero(~np.isnan(q_values))),
        discoveries=int(np.count_nonzero(q_values <= rate)),
        deviance_cumulants=_as_schema(_total_cumulants(pooled)) if prompts else None,
        cycle_cumulants=None,
    )


def _total_cumulants(pooled: Sequence[PromptTests]) -> Floats:
    total: Floats = np.concatenate([tests.cumulants for tests in pooled]).sum(axis=0)
    return total


def _as_schema(cumulants: Floats) -> Cumulants:
    excess, variance, third = cumulants
    return Cumulants(excess=excess, variance=variance, third=third)
