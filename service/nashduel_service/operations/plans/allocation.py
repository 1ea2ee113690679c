"""Shares a budget among prompts: the votes with the largest gains win, wherever they are.

Each round extends the plan of every prompt whose last vote is still among the best. Rounds double
in length, so there are few of them, and about twice the budget is ever planned.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import nashduel as nd
from nashduel import planning
from nashduel_service.data.hashing import bits, mix
from nashduel_service.engine.compute import Chunk
from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.engine.threads import map_in_order
from nashduel_service.operations.plans.evidence import Evidence, Pairs, voters
from nashduel_service.ragged import Floats, Ints, Segments, equal_segments
from nashduel_service.schemas.plans import MAX_VOTES_A_PROMPT

Select = Callable[[Ints], Iterable[Evidence]]
"""Gives the prompts with these numbers, which are their places in the input, a chunk at a time."""

_STEPS_A_CALL = 64
_NEXT_PAIRS = partial(planning.next_pairs, steps=_STEPS_A_CALL)
# Equal gains go first to the prompt with the fewest planned votes, and then at random.
_FOR_FEWER_VOTES, _AT_RANDOM = 1e-3, 1e-9


class Allocation(NamedTuple):
    pairs: Pairs
    """Within a prompt, in the order in which they were chosen."""
    gains: Floats
    chance: Floats
    """For each prompt's number, the chance today that its likeliest response is the best."""


def allocate(select: Select, prompts: Ints, budget: int, tie_breaks: Floats) -> Allocation:
    """Choose the votes to collect.

    Args:
        select: Reads the prompts.
        prompts: The numbers of those to plan for, in ascending order.
        budget: The most votes.
        tie_breaks: A random number in [0, 1) for each prompt's number.
    """
    pairs, gains = Pairs(*np.zeros((3, 0), np.int64)), np.zeros(0)
    # For each prompt: the gain of its last planned vote.
    last, chance = np.full(len(tie_breaks), np.inf), np.ones(len(tie_breaks))
    done = 0  # the votes planned so far for each prompt that is still being extended
    while len(prompts) and done < (most := min(budget, MAX_VOTES_A_PROMPT)):
        count = min(max(done, 2 * budget // len(prompts) - done, 2), most - done)
        parts: list[tuple[Any, ...]] = [(*pairs, gains)]
        extend = partial(_extend, pairs, count, tie_breaks)
        for numbers, steps, leading in map_in_order(extend, select(prompts)):
            (a, b, gain), chance[numbers] = steps.T, leading
            gain *= 1 + _FOR_FEWER_VOTES / (1 + done + np.arange(count))[:, None]
            # A vote is only of use together with those that were chosen before it.
            gain = np.minimum.accumulate(np.minimum(gain, last[numbers]))
            last[numbers], useful = gain[-1], gain > 0
            prompt = np.broadcast_to(numbers, gain.shape)
            parts.append((prompt[useful], *(x[useful].astype(int) for x in (a, b)), gain[useful]))
        *columns, gains = map(np.concatenate, zip(*parts, strict=True))
        best = np.sort(np.argsort(-gains, kind="stable")[:budget])
        best = best[columns[0][best].argsort(kind="stable")]
        pairs, gains, done = Pairs(*columns).take(best), gains[best], done + count
        least_gain = gains.min() if len(gains) == budget else 0
        planned = equal_segments(pairs.prompt)
        prompts = pairs.prompt[planned.starts[planned.lengths == done]]
        prompts = prompts[last[prompts] > least_gain]
    return Allocation(pairs, gains, chance)


def _extend(
    pairs: Pairs, count: int, tie_breaks: Floats, evidence: Evidence
) -> tuple[Ints, Floats, Floats]:
    """The prompts' numbers, their next `count` votes as (a, b, gain), and their `chance`."""
    batch, labellers = evidence.batch, evidence.options.labellers
    sizes, planned, tie_breaks = batch.sizes, pairs.of(batch.index), tie_breaks[batch.index]
    capacity = np.full(sizes @ sizes, float(len(labellers or ()) or MAX_VOTES_A_PROMPT))
    if labellers:
        # The kernel reads only the cells with a < b.
        theirs = voters(batch).filter(pl.col("labeller").is_in(labellers))
        capacity -= np.bincount(theirs["cell"], minlength=len(capacity))
    vectors = {"priority": _AT_RANDOM * _of_responses(tie_breaks, batch.responses.segments)}
    matrices = {"planned": planned.matrices(sizes), "capacity": capacity}
    return batch.index, *evidence.map(partial(_solve, evidence, count), None, vectors, matrices)


def _of_responses(tie_breaks: Floats, responses: Segments) -> Floats:
    """Numbers that depend on a prompt's own number, and not on how the input is cut into chunks."""
    seeds = mix(bits(tie_breaks))[responses.owner] + responses.place.astype(np.uint64)
    return np.asarray(mix(seeds) / 2.0**64)


def _solve(
    evidence: Evidence, count: int, chunk: Chunk, posterior: nd.Posterior
) -> tuple[Floats, Floats]:
    assert posterior.uncertainty is not None
    goal, real = evidence.options.goal, np.flatnonzero(chunk.mask[:, 0])
    focus = posterior.uncertainty.chance_best if goal == "winner" else posterior.target
    planned, found = chunk.vectors["planned"], np.zeros((len(real), count, 3))
    for start in range(0, count, _STEPS_A_CALL):
        stop_if_abandoned()
        steps = min(_STEPS_A_CALL, count - start)
        limits = planned, chunk.vectors["capacity"], chunk.vectors["priority"]
        chosen: Any = evidence.engine.call_batched(
            _NEXT_PAIRS,
            posterior.p,
            chunk.wins,
            focus,
            *evidence.model(chunk),
            *limits,
            goal,
            count=steps,
        )
        a, b, gain = (x[real, :steps] for x in chosen)
        found[:, start : start + steps] = np.stack([a, b, gain], axis=-1)
        if not gain[:, -1].any():
            break
        planned = planned.copy()
        for sides in ((a, b), (b, a)):
            np.add.at(planned, (real[:, None], *sides), gain > 0)
    return found, np.max(posterior.uncertainty.chance_best, axis=1)
