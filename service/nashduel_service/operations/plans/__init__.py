"""Plans the next votes to collect, for all prompts together.

`allocation` chooses the pairs, `assignment` their sides and labellers, and `forecast` says what
they will buy. Each step reads the prompts again, a chunk at a time.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nashduel_service.activity import doing
from nashduel_service.data import needs
from nashduel_service.data.batch import Batch, Carried
from nashduel_service.data.plan_keys import prompt_keys, response_keys
from nashduel_service.data.validate import Validated
from nashduel_service.engine.buckets import COMPILATION_CELLS, WIDTHS
from nashduel_service.engine.engine import Engine
from nashduel_service.errors import Fault, InputError
from nashduel_service.operations.common.operation import WholeOperation
from nashduel_service.operations.plans import assignment
from nashduel_service.operations.plans.allocation import allocate
from nashduel_service.operations.plans.evidence import Evidence, Pairs, distinct, voters
from nashduel_service.operations.plans.forecast import (
    FEWEST_TRIALS,
    TRIAL_CELLS,
    expectations,
)
from nashduel_service.ragged import Floats, Ints, Texts, equal_segments
from nashduel_service.schemas.plans import (
    MAX_PLANNED_RESPONSES,
    MAX_VOTES_A_PROMPT,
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


def admit(prompts: Validated) -> Batch:
    return needs.require(prompts, _NEEDS, report=False).batch


def make_plan(engine: Engine, options: PlanOptions, batches: Iterable[Batch]) -> PlannedVotes:
    """Plan for admitted prompts.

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

    lots, sides, trials = np.random.default_rng(options.seed).spawn(3)
    with doing("Choosing the pairs"):
        pairs, gains, chance = allocate(select, prompts, options.budget, lots.random(len(sizes)))
        rows, most_repeats = _assign(partial(_select, batches), pairs, gains, options, sides)
    with doing("Forecasting"):
        expected = expectations(select, prompts, sizes[prompts], chance[prompts], pairs, trials)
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
        for part in equal_segments(_weights(batch)[own].cumsum() // _CELLS_A_CHUNK).slices():
            yield batch.select(own[part])
        start += len(batch)


def _weights(batch: Batch) -> Ints:
    rows = filter(None, (batch.votes, *batch.ballots))
    return sum((np.bincount(x.prompt, minlength=len(batch)) for x in rows), batch.sizes**2)


def _assign(
    select: partial[Iterator[Batch]],
    pairs: Pairs,
    gains: Floats,
    options: PlanOptions,
    rng: np.random.Generator,
) -> tuple[pl.DataFrame, int]:
    """The plan's rows, the most useful first, and the most votes on one pair."""
    order = np.lexsort((pairs.b, pairs.a, pairs.prompt))
    keys = np.ravel_multi_index(pairs.take(order), (2**40, *[MAX_PLANNED_RESPONSES] * 2))
    repeats = equal_segments(keys)
    unique = pairs.take(order[repeats.starts])
    responses, sides, voted = _describe(select(np.unique(pairs.prompt)), unique, options.labellers)
    names = responses["model"].fill_null(responses["name"]).hash().to_list()
    swapped = assignment.swap_sides(sides[0], sides[1], repeats, names, rng)
    a, b = np.where(swapped, sides[::-1, repeats.owner], sides[:, repeats.owner])
    most = int(repeats.lengths.max(initial=0))
    if options.labellers:
        numbers = {name: number for number, name in enumerate(options.labellers)}
        excluded = [{*map(numbers.__getitem__, x)} if x else () for x in voted.to_list()]
        who = assignment.share_out(repeats, len(numbers), excluded)
        people = {"labeller": pl.Series(options.labellers).gather(who)}
    else:
        people = {"batch": pl.Series(assignment.share_out(repeats, most, [()] * len(repeats)) + 1)}
        people |= {"exclude": voted.gather(repeats.owner)} if voted.count() else {}
    own = ["name", "text", "model", "key"]
    shown = (
        responses[own][x].select(pl.all().name.suffix(f"_{s}")) for s, x in (("a", a), ("b", b))
    )
    rows = pl.concat([responses.drop(own)[a], *shown, pl.DataFrame(people)], how="horizontal")
    # Within a prompt, `pairs` is in the order of choice, which settles equal gains.
    by_gain = np.lexsort((order, -gains[order]))
    return rows.rename({"name_a": "a", "name_b": "b"})[by_gain], most


def _describe(
    batches: Iterable[Batch], pairs: Pairs, labellers: list[str] | None
) -> tuple[pl.DataFrame, Ints, pl.Series]:
    """The responses in some distinct pairs, each pair's two rows there, and its earlier voters."""
    frames = [_responses(None, np.zeros(0, np.int64))]
    sides, voted = [np.zeros((2, 0), np.int64)], [pl.Series([], dtype=pl.List(pl.String))]
    rows = 0
    for batch in batches:
        own = pairs.of(batch.index)
        both = batch.responses.segments.starts[own.prompt] + np.array([own.a, own.b])
        used, row = np.unique(both, return_inverse=True)
        frames.append(_responses(batch, used))
        sides.append(rows + row.reshape(2, -1))
        rows += len(used)
        cells = pl.DataFrame({"cell": own.cells(batch.sizes)})
        known = voters(batch, own.matrices(batch.sizes) > 0).sort("labeller")
        known = known.filter(pl.col("labeller").is_in(labellers)) if labellers else known
        lists = known.group_by("cell").agg("labeller")
        voted.append(cells.join(lists, "cell", "left", maintain_order="left")["labeller"])
    return pl.concat(frames), np.concatenate(sides, axis=1), pl.concat(voted)


def _responses(batch: Batch | None, used: Ints) -> pl.DataFrame:
    """A row for each of the `used` responses, with its prompt."""
    names = "prompt", "prompt_text", "prompt_key", "name", "text", "model", "key"
    if batch is None:
        return pl.DataFrame(schema={"index": pl.Int64, **dict.fromkeys(names, pl.String)})

    def texts(values: Texts | Sequence[str]) -> pl.Series:
        return pl.Series(list(values), dtype=pl.String)

    def named(ids: Texts, said: Texts) -> tuple[pl.Series, pl.Series]:
        """Where texts are their own names, the two columns share their memory."""
        column = texts(ids)
        return column, column if np.array_equal(ids, said) else texts(said)

    owner = batch.responses.segments.owner[used]
    of_prompts = *named(batch.ids, batch.prompt_texts), texts(prompt_keys(batch))
    columns = [
        *(column.gather(owner) for column in of_prompts),
        *named(batch.responses.values[used], batch.response_texts[used]),
        texts(batch.carried_values(Carried.MODEL)[used]),
        texts(response_keys(batch, used)),
    ]
    return pl.DataFrame({"index": batch.index[owner], **dict(zip(names, columns, strict=True))})


class _Request(NamedTuple):
    batch: Batch

    @property
    def names(self) -> range:
        """As many as the largest prompt has responses, which decides the solver's memory."""
        return range(self.batch.sizes.max(initial=0))


def _cost(options: PlanOptions, request: _Request, _: int) -> float:
    """The work in matrix cells of `analyze`: a few posteriors, the steps and the trials."""
    cells = WIDTHS[WIDTHS.searchsorted(request.batch.sizes)] ** 2
    widest = int(cells.max(initial=0))
    votes = min(options.budget, MAX_VOTES_A_PROMPT * len(cells))
    trials = max(TRIAL_CELLS, FEWEST_TRIALS * widest)
    return 4 * int(cells.sum()) + votes * (64 + widest / 16) + 6 * trials


PLANS = WholeOperation(
    "The next comparisons to collect, where they will change the answer most, and what they buy.",
    PlanOptions,
    Plan,
    lambda engine, options, request: make_plan(engine, options, [request.batch]).to_schema(),
    _cost,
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
    pool=lambda _, prompts: _Request(admit(prompts)),
)
