"""Turns chosen pairs into a plan's rows, with their texts, sides and labellers."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from nashduel_service.data.batch import Batch, Carried
from nashduel_service.data.plan_keys import prompt_keys, response_keys
from nashduel_service.operations.plans import assignment
from nashduel_service.operations.plans.evidence import Pairs, voters
from nashduel_service.ragged import Floats, Ints, Segments, Texts, equal_segments
from nashduel_service.schemas.plans import MAX_PLANNED_RESPONSES

_OF_PROMPTS = "prompt", "prompt_text", "prompt_key", "messages", "tools"
_OF_RESPONSES = "name", "text", "model", "key"


def plan_rows(
    batches: Iterable[Batch],
    pairs: Pairs,
    gains: Floats,
    labellers: list[str] | None,
    rng: np.random.Generator,
) -> tuple[pl.DataFrame, int]:
    """The plan's rows, the most useful first, and the most votes on one pair.

    A row has its prompt's `index` and `_OF_PROMPTS`, each side's name as `a` or `b` and the rest of
    `_OF_RESPONSES` as in `text_a`, and `labeller`, or else `batch` and perhaps `exclude`.

    Args:
        batches: The prompts that have a vote planned.
        pairs: The votes.
        gains: Each one's gain.
        labellers: The people to share them among.
        rng: Draws the sides.
    """
    keys = (pairs.prompt * MAX_PLANNED_RESPONSES + pairs.a) * MAX_PLANNED_RESPONSES + pairs.b
    order = keys.argsort(kind="stable")
    repeats = equal_segments(keys[order])
    responses, sides, voted = _describe(batches, pairs.take(order[repeats.starts]), labellers)
    names = responses["model"].fill_null(responses["name"]).hash().to_list()
    swapped = assignment.swap_sides(sides[0], sides[1], repeats, names, rng)
    a, b = np.where(swapped, sides[::-1, repeats.owner], sides[:, repeats.owner])
    # Within a prompt, `pairs` is in the order of choice, which settles equal gains.
    by_gain = np.lexsort((order, -gains[order]))
    shown = (
        responses.select(pl.col(_OF_RESPONSES).name.suffix(f"_{side}"))[chosen[by_gain]]
        for side, chosen in (("a", a), ("b", b))
    )
    people = _people(repeats, voted, labellers)[by_gain]
    rows = pl.concat([responses.drop(_OF_RESPONSES)[a[by_gain]], *shown, people], how="horizontal")
    return rows.rename({"name_a": "a", "name_b": "b"}), int(repeats.lengths.max(initial=0))


def _people(repeats: Segments, voted: pl.Series, labellers: list[str] | None) -> pl.DataFrame:
    """Who gets each vote. `voted` lists those who have had each distinct pair."""
    if labellers:
        numbers = {name: number for number, name in enumerate(labellers)}
        excluded = [
            {*map(numbers.__getitem__, names)} if names else () for names in voted.to_list()
        ]
        who = assignment.assign_people(repeats, len(labellers), excluded)
        return pl.DataFrame({"labeller": pl.Series(labellers).gather(who)})
    batch = assignment.assign_people(repeats, repeats.lengths.max(initial=0), [()] * len(repeats))
    people = pl.DataFrame({"batch": batch + 1})
    return people.with_columns(exclude=voted.gather(repeats.owner)) if voted.count() else people


def _describe(
    batches: Iterable[Batch], pairs: Pairs, labellers: list[str] | None
) -> tuple[pl.DataFrame, Ints, pl.Series]:
    """The responses in some distinct pairs, each pair's two rows there, and its earlier voters."""
    schema = {"index": pl.Int64, **dict.fromkeys((*_OF_PROMPTS, *_OF_RESPONSES), pl.String)}
    frames, sides = [pl.DataFrame(schema=schema)], [np.zeros((2, 0), np.int64)]
    voted = [pl.Series([], dtype=pl.List(pl.String))]
    for batch in batches:
        own = pairs.of(batch.index)
        both = batch.responses.segments.starts[own.prompt] + np.array([own.a, own.b])
        used, row = np.unique(both, return_inverse=True)
        sides.append(sum(map(len, frames)) + row.reshape(2, -1))
        frames.append(_responses(batch, used))
        known = voters(batch, own.matrices(batch.sizes) > 0).sort("labeller")
        known = known.filter(pl.col("labeller").is_in(labellers)) if labellers else known
        lists = known.group_by("cell").agg("labeller")
        cells = pl.DataFrame({"cell": own.cells(batch.sizes)})
        voted.append(cells.join(lists, "cell", "left", maintain_order="left")["labeller"])
    return pl.concat(frames), np.concatenate(sides, axis=1), pl.concat(voted)


def _responses(batch: Batch, used: Ints) -> pl.DataFrame:
    """A row for each of the `used` responses, with its prompt."""
    owner = batch.responses.segments.owner[used]
    chat = map(batch.carried_values, (Carried.PROMPT_MESSAGES, Carried.TOOLS))
    of_prompts = (
        *_names_and_texts(batch.ids, batch.prompt_texts),
        _strings(prompt_keys(batch)),
        *map(_strings, chat),
    )
    columns = (
        *(column.gather(owner) for column in of_prompts),
        *_names_and_texts(batch.responses.values[used], batch.response_texts[used]),
        _strings(batch.carried_values(Carried.MODEL)[used]),
        _strings(response_keys(batch, used)),
    )
    named = dict(zip((*_OF_PROMPTS, *_OF_RESPONSES), columns, strict=True))
    return pl.DataFrame({"index": batch.index[owner], **named})


def _names_and_texts(names: Texts, texts: Texts) -> tuple[pl.Series, pl.Series]:
    """Where texts are their own names, the two columns share their memory."""
    column = _strings(names)
    return column, column if np.array_equal(names, texts) else _strings(texts)


def _strings(values: Iterable[str | None]) -> pl.Series:
    return pl.Series(list(values), dtype=pl.String)
