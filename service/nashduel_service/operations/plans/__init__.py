"""Plans the next votes to collect, for all prompts together.

`allocation` chooses the pairs, `rows` gives them texts and, by `assignment`, sides and labellers,
and `forecast` says what they will gain. Each step reads the prompts again, a chunk at a time.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from nashduel_service.activity import doing
from nashduel_service.data import needs
from nashduel_service.data.batch import Batch
from nashduel_service.data.plan_keys import prompt_keys
from nashduel_service.data.validate import Validated
from nashduel_service.engine.buckets import COMPILATION_CELLS
from nashduel_service.engine.engine import Engine
from nashduel_service.errors import Fault, InputError
from nashduel_service.operations.common.operation import WholeOperation
from nashduel_service.operations.plans.allocation import allocate
from nashduel_service.operations.plans.cost import cost_of_plan
from nashduel_service.operations.plans.evidence import Evidence, distinct
from nashduel_service.operations.plans.forecast import forecast_gains
from nashduel_service.operations.plans.rows import plan_rows
from nashduel_service.ragged import Ints, equal_segments
from nashduel_service.schemas.plans import (
    MAX_PLANNED_RESPONSES,
    Plan,
    PlannedPair,
    PlanOptions,
    PlanSummary,
)

_CELLS_A_CHUNK, _CELLS_LEFT_OVER = 2**18, 2**13
_SECONDS_A_CELL = 1e-6
_NEEDS = (
    needs.TAKES_SAMPLES,
    needs.distinct_names,
    needs.Rule(
        lambda prompts: prompts.batch.sizes > MAX_PLANNED_RESPONSES,
        f"a plan takes at most {MAX_PLANNED_RESPONSES} responses a prompt; give fewer",
        "responses",
    ),
)


@dataclass(frozen=True)
class PlannedVotes:
    """A plan, in columns."""

    rows: pl.DataFrame
    """One for each vote, with the fields of `PlannedPair` and what a labelling tool shows."""
    summary: PlanSummary

    def to_schema(self) -> Plan:
        fields = self.rows.select(pl.selectors.by_name(PlannedPair.model_fields, require_all=False))
        numbers = self.rows["index"].to_list()
        pairs = [
            PlannedPair.model_construct(
                **row | ({"prompt": number} if row["prompt"] is None else {})
            )
            for row, number in zip(fields.iter_rows(named=True), numbers, strict=True)
        ]
        return Plan(pairs=pairs, summary=self.summary)


def plannable(prompts: Validated) -> Batch:
    return needs.require(prompts, _NEEDS, report=False).batch


def make_plan(engine: Engine, options: PlanOptions, batches: Iterable[Batch]) -> PlannedVotes:
    """Plan for prompts that `plannable` gave.

    Args:
        engine: Runs the kernels.
        options: The budget and the goal.
        batches: Consecutive chunks of one input, which can be iterated over many times.
    """
    sizes = _count_responses(batches)
    prompts = np.flatnonzero(sizes > 1)
    if not len(prompts):
        raise InputError("no prompt has two different responses, so there is nothing to compare")
    cells = int(sizes @ sizes)
    if cells <= COMPILATION_CELLS and sizes.max() <= 2 * np.median(sizes[prompts]):
        engine = engine.at_width(int(sizes.max()))

    def select(wanted: Ints) -> Iterator[Evidence]:
        for batch in _select(batches, wanted):
            # A large job optimises at once, but not for the few prompts that are left over.
            is_bulk = cells > COMPILATION_CELLS and batch.sizes @ batch.sizes > _CELLS_LEFT_OVER
            own = engine.expecting(cells * _SECONDS_A_CELL) if is_bulk else engine
            yield Evidence.of(own, options, batch)

    ties, sides, trials = np.random.default_rng(options.seed).spawn(3)
    with doing("Choosing the pairs"):
        pairs, gains, chance = allocate(select, prompts, options.budget, ties.random(len(sizes)))
        chosen = _select(batches, np.unique(pairs.prompt))
        rows, most_repeats = plan_rows(chosen, pairs, gains, options.labellers, sides)
    with doing("Forecasting"):
        expected = forecast_gains(select, prompts, sizes[prompts], chance[prompts], pairs, trials)
    counts = {"prompts": len(prompts), "planned_prompts": len(np.unique(pairs.prompt))}
    counts |= {"budget": options.budget, "votes": len(rows), "most_repeats": most_repeats}
    return PlannedVotes(rows, PlanSummary.model_validate(counts | expected))


def _count_responses(batches: Iterable[Batch]) -> Ints:
    """Each prompt's distinct responses. Votes find their prompt by its id, so ids must differ."""
    sizes, seen = [], set[str]()
    for batch in batches:
        sizes.append(batch.responses.segments.count(distinct(batch)))
        for index, name, key in zip(batch.index, batch.ids, prompt_keys(batch), strict=True):
            if key in seen:
                message = "is the id of an earlier prompt too; give each prompt an id of its own"
                raise InputError(Fault(message, "id", int(index), name))
            seen.add(key)
    return np.concatenate(sizes)


def _select(batches: Iterable[Batch], wanted: Ints) -> Iterator[Batch]:
    """The prompts at these ascending places in the input, which may repeat, in chunks."""
    start = 0
    for batch in batches:
        own = wanted[slice(*wanted.searchsorted([start, start + len(batch)]))] - start
        # Repeats are cut apart before they are copied, since a prompt may have a million votes.
        for part in equal_segments(batch.cells_and_rows[own].cumsum() // _CELLS_A_CHUNK).slices():
            yield batch.select(own[part])
        start += len(batch)


def _keep_every_prompt(options: PlanOptions, prompts: Validated, dropped: list[str]) -> Validated:
    options.check_dropped(dropped)
    return prompts


PLANS = WholeOperation(
    "The next comparisons to collect, where they will change the answer most, and what they buy.",
    PlanOptions,
    Plan,
    lambda engine, options, batch: make_plan(engine, options, [batch]).to_schema(),
    cost_of_plan,
    examples={
        "votes": {
            "prompts": [
                {
                    "id": "p",
                    "responses": ["x", "y", "z"],
                    "wins": [[0, 2, 9], [2, 0, 8], [0, 1, 0]],
                },
                {"id": "no-votes-yet", "responses": ["tea", "coffee", "water"]},
            ],
            "budget": 6,
        }
    },
    combine=lambda _, prompts: plannable(prompts),
    after_dropping=_keep_every_prompt,
)
