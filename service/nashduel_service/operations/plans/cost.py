"""What a request for a plan costs, in work and in the size of its answer."""

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.data.budget import Cost, json_bytes
from nashduel_service.data.labellers import number_labellers
from nashduel_service.engine.buckets import widths_for
from nashduel_service.operations.plans.forecast import FEWEST_TRIALS, TRIAL_CELLS
from nashduel_service.ragged import Ints, equal_segments
from nashduel_service.schemas.options import refuse
from nashduel_service.schemas.plans import MAX_PLANNED_RESPONSES, MAX_VOTES_A_PROMPT, PlanOptions
from nashduel_service.schemas.settings import Limits

# The keys and punctuation of a planned vote, and what Polars holds for one name in a list.
_BYTES_A_VOTE, _BYTES_A_NAME = 48, 16


def cost_of_plan(options: PlanOptions, batch: Batch, limits: Limits) -> Cost:
    """The work is a few posteriors, a step for each vote, and the forecast's trials."""
    cells = widths_for(batch.sizes) ** 2
    widest = int(cells.max(initial=0))
    votes = min(options.budget, MAX_VOTES_A_PROMPT * len(cells))
    trials = max(TRIAL_CELLS, FEWEST_TRIALS * widest)
    work = 4 * int(cells.sum()) + votes * (64 + widest / 16) + 6 * trials

    # At worst, the votes all go to the prompts with the longest rows.
    longest = np.sort(_row_bytes(options, batch))[::-1]
    given = (votes - MAX_VOTES_A_PROMPT * np.arange(len(longest))).clip(0, MAX_VOTES_A_PROMPT)
    if (size := int(longest @ given)) > limits.drawn_bytes:
        excess = f"the answer could take {size:,} bytes and the limit is {limits.drawn_bytes:,}"
        refuse("budget", f"{excess}; lower it, give shorter names, or use the command")
    return Cost(cells=work, drawn_bytes=size, responses=int(batch.sizes.max(initial=0)))


def _row_bytes(options: PlanOptions, batch: Batch) -> Ints:
    """For each prompt, the most that one planned vote takes: its id, two names and who to ask."""
    names = np.zeros(len(batch), np.int64)
    np.maximum.at(names, batch.responses.segments.owner, json_bytes(batch.responses.values))
    people = options.labellers or number_labellers(batch)[0]
    listed = 1 if options.labellers else _most_voters(batch).clip(max=len(people))
    person = _BYTES_A_NAME + json_bytes(people).max(initial=0)
    size: Ints = _BYTES_A_VOTE + json_bytes(batch.ids) + 2 * names + listed * person
    return size


def _most_voters(batch: Batch) -> Ints:
    """For each prompt, a bound on the people who have voted on any one of its pairs."""
    most = np.zeros(len(batch), np.int64)
    if votes := batch.votes:
        low, high = np.sort([votes.a, votes.b], axis=0)
        pairs = (votes.prompt * MAX_PLANNED_RESPONSES + low) * MAX_PLANNED_RESPONSES + high
        distinct, counts = np.unique(pairs, return_counts=True)
        np.maximum.at(most, distinct // MAX_PLANNED_RESPONSES**2, counts)
    for ranked in batch.ballots:
        np.add.at(most, ranked.prompt[equal_segments(ranked.ballot).starts], 1)
    return most
