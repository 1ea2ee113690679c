"""Checks the prompts that a reader found, and turns them into a `Batch`.

JSON, Arrow and files all come through `validate`, so they have the same rules and messages. Each
rule is an array operation over all prompts, and `Faults` traces a broken one back to its place.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from nashduel_service.data.batch import (
    COPIES,
    ORIGINALS,
    UNNAMED,
    Batch,
    NumberLists,
    RankingRows,
    RawBatch,
    Votes,
)
from nashduel_service.data.numbering import Numbering, number_responses, repeats
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.limits import MAX_RESPONSES
from nashduel_service.ragged import Flags, Ints, Ragged, Segments, Texts, spans
from nashduel_service.schemas.prompts import (
    FLAT,
    FORMS,
    JUDGEMENTS,
    MATRICES,
    NUMBERS,
    POLICIES,
    SAMPLE_LISTS,
    VECTORS,
    WEIGHT,
    WEIGHTINGS,
)

# Rounding to two decimals adds up to this much to each probability, and mostly cancels over many.
_ROUNDING = 0.005
_MOST_ROUNDING = 0.1
_VERDICT_VALUES = 4
_LIST_RESPONSES = "responses", "texts", "embeddings", *VECTORS, *JUDGEMENTS


@dataclass
class Faults:
    """The first fault of each prompt. Unless `report` is set, the first of all is raised."""

    ids: Texts
    report: bool
    tabular: bool = False
    """Positions are the rows of a table, and not indices within a field."""
    rows: Sequence[int] | None = None
    """The row of each prompt, where a file has one prompt a row."""
    found: dict[int, Fault] = field(default_factory=dict)

    def add(self, prompt: int, message: str, path: str | None, position: int | None = None) -> None:
        """Record a fault. A `{}` in `path` stands for the position."""
        if self.tabular:
            path, row = None, position
        else:
            path = path if path is None or position is None else path.format(position)
            row = None if self.rows is None else self.rows[prompt]
        fault = Fault(message, path, prompt, self.ids[prompt], row)
        if not self.report:
            raise InputError(fault)
        self.found.setdefault(prompt, fault)

    def flag(
        self,
        broken: Flags,
        describe: Callable[[int], str],
        path: str | None = None,
        prompt: Ints | None = None,
        position: Ints | None = None,
    ) -> None:
        """Record a fault for each prompt that has a row breaking some rule.

        Args:
            broken: Which rows break it.
            describe: Gives the message for a row's index. Called once for each bad prompt.
            path: The field to name. A `{}` in it stands for the row's position.
            prompt: Each row's prompt. By default row i is prompt i.
            position: Where the user finds each row.
        """
        if not broken.any():
            return
        rows = broken.nonzero()[0]
        prompts, first = np.unique(rows if prompt is None else prompt[rows], return_index=True)
        for owner, row in zip(prompts.tolist(), rows[first].tolist(), strict=True):
            self.add(owner, describe(row), path, None if position is None else int(position[row]))


class Validated(NamedTuple):
    """The valid prompts of an input, and the faults of the others."""

    batch: Batch
    faults: list[Fault]
    """One for each prompt that was left out of the batch, in the input's order."""
    unjudged: Ints = np.zeros(0, np.int64)
    """The places in the input of the prompts that have vectors or texts, and no preferences."""
    rows: Sequence[int] | None = None
    """The row of each prompt, where a file has one prompt a row."""
    dropped_rows: int = 0
    """The rows of a file that never reached a prompt."""
    first_rows: Ints | None = None
    """The row of a file at which each prompt first appears."""

    @property
    def size(self) -> int:
        """The prompts that were read, with those that failed."""
        return len(self.batch) + len(self.faults)

    @classmethod
    def concatenate(cls, chunks: Sequence["Validated"]) -> "Validated":
        """Each chunk must already have its places in the whole input."""
        faults = [fault for chunk in chunks for fault in chunk.faults]
        batch = Batch.concatenate([chunk.batch for chunk in chunks])
        return cls(batch, faults, dropped_rows=sum(chunk.dropped_rows for chunk in chunks))

    def split(self, cells: int) -> Iterator["Validated"]:
        """Chunks with about so many matrix cells each. The first keeps the faults."""
        for number, batch in enumerate(self.batch.split(cells)):
            yield Validated(batch, []) if number else self._replace(batch=batch)

    def at(self, places: Ints) -> "Validated":
        """The same prompts, under their places in a larger input."""
        faults = [replace(fault, prompt=int(places[fault.prompt])) for fault in self.faults]
        batch = replace(self.batch, index=places[self.batch.index])
        return Validated(batch, faults, dropped_rows=self.dropped_rows)


def validate(raw: RawBatch, faults: Faults) -> Validated:
    """Check every prompt, and build a batch of the valid ones.

    Args:
        raw: What a reader found.
        faults: Collects each bad prompt's fault, or raises the first. It may already hold some.

    Returns:
        The batch, and the faults of the prompts that were left out of it.
    """
    unjudged = _check_fields(raw, faults)
    if "texts" in raw.given and (raw.votes or raw.ranked):
        raw = _with_texts_as_responses(raw, faults)
    numbering = number_responses(raw)
    _check_responses(raw, numbering, faults)
    sizes = numbering.responses.segments.lengths
    if numbering.votes:
        check_weights(numbering.votes, faults)
    if numbering.ranked:
        _check_rankings(numbering.ranked, numbering.responses, faults)
    for name, lines in raw.lines.items():
        check_lines(name, lines, sizes, faults)
    copies = check_texts(raw, numbering, faults) if "texts" in raw.texts else None
    for name in SAMPLE_LISTS:
        if name in raw.texts:
            message = f"a prompt may have at most {MAX_RESPONSES:,} samples; give fewer"
            too_many = raw.texts[name].segments.lengths > MAX_RESPONSES
            faults.flag(too_many, lambda _: message, name)  # noqa: B023
    if "policy" in raw.lines:
        check_policy(raw.lines["policy"], copies or numbering.originals, faults)

    ballots = [numbering.ranked] if numbering.ranked else []
    if "scores" in raw.lines:
        ballots.append(_as_rankings(raw.lines["scores"]))
    if raw.labellers:
        ballots = _with_labellers(ballots, raw, raw.labellers, faults)
    numbers = {
        name: _by_prompt(lines, len(sizes)) for name, lines in raw.lines.items() if name != "scores"
    }
    unnamed = _count_given(raw, "wins", "scores") > _count_given(raw, "responses")
    if unnamed.any():
        numbers[UNNAMED] = Ragged(np.ones(unnamed.sum()), Segments(unnamed.astype(np.int64)))
    if numbering.originals:
        numbers[ORIGINALS] = numbering.originals
    if copies:
        numbers[COPIES] = copies
    index, responses, votes = np.arange(len(sizes)), numbering.responses, numbering.votes
    carried = raw.carry(responses, numbering.codes) if raw.carry else {}
    batch = Batch(
        index, raw.ids, responses, votes, tuple(ballots), numbers, raw.texts, carried, raw.a_first
    )
    failed = sorted(faults.found)
    if failed:
        batch = batch.select(np.delete(index, failed))
    return Validated(batch, [faults.found[prompt] for prompt in failed], unjudged, faults.rows)


def _check_fields(raw: RawBatch, faults: Faults) -> Ints:
    """Check which fields go together, and return the prompts that have no preferences."""
    # Texts may stand beside another form, for the operations that `needs.TAKES_SAMPLES` marks.
    forms = _count_given(raw, *(form for form in FORMS if form != "texts"))
    choice = ", ".join(FORMS)
    unjudged = (forms == 0) & (_count_given(raw, *_LIST_RESPONSES) > 0)
    faults.flag(
        (forms != 1) & ~unjudged, lambda i: f"give exactly one of {choice}; found {forms[i]}"
    )
    if "disqualified" in raw.given:
        alone = _count_given(raw, "disqualified") > _count_given(raw, "probabilities")
        faults.flag(alone, lambda _: "goes only with probabilities; remove it", "disqualified")
    for name, alternatives in POLICIES.items():
        if len(raw.given.keys() & alternatives) > 1:
            _check_one_of(name, alternatives, raw, faults)
    return np.flatnonzero(unjudged)


def _with_texts_as_responses(raw: RawBatch, faults: Faults) -> RawBatch:
    """Give `responses` to the prompts whose votes name their `texts`, by index or by the text."""
    wanted = (_count_given(raw, "texts") > _count_given(raw, "responses")) & (
        _count_given(raw, "rankings", "comparisons") > 0
    )
    if not wanted.any():
        return raw
    texts, voted = raw.texts["texts"], number_responses(raw).responses
    codes = {name: code for code, name in enumerate(raw.names)}
    declared = raw.declared or Ragged(np.zeros(0, np.int64), Segments(np.zeros_like(wanted, int)))
    lists = [declared.values[own].tolist() for own in declared.segments.slices()]
    for prompt in np.flatnonzero(wanted).tolist():
        said, named = (x.select(np.array([prompt])).values.tolist() for x in (texts, voted))
        indices = list(map(str, range(len(said))))
        by_text, by_index = ({*named} <= {*names} for names in (said, indices))
        if by_text == by_index and not (by_text and said == indices):
            cause = "could be indices or texts" if by_text else "are neither indices nor texts"
            faults.add(prompt, f"the names in the votes {cause}; name each text here", "responses")
        lists[prompt] = [codes.setdefault(x, len(codes)) for x in (said if by_text else indices)]
    declared = Ragged(np.fromiter(chain(*lists), np.int64), Segments(np.array([*map(len, lists)])))
    given = {**raw.given, "responses": np.flatnonzero(wanted | _count_given(raw, "responses"))}
    return replace(raw, names=np.array(list(codes), object), given=given, declared=declared)


def _with_labellers(
    ballots: list[RankingRows], raw: RawBatch, labellers: Ragged, faults: Faults
) -> list[RankingRows]:
    """Check that `labellers` has a name for each ranking or list of scores, and attach them."""
    given, names = _count_given(raw, "labellers") > 0, labellers.segments
    message = "goes only with rankings or scores; a comparison names its own labeller"
    faults.flag(given > _count_given(raw, "rankings", "scores"), lambda _: message, "labellers")
    lists = np.zeros(len(given), np.int64) if raw.rankings is None else raw.rankings.copy()
    if scores := raw.lines.get("scores"):
        lists[scores.prompt] = scores.heights.lengths
    faults.flag(
        given & (names.lengths != lists),
        lambda i: f"has {names.lengths[i]} names for {lists[i]} lists; give one for each",
        "labellers",
    )
    known = np.append(labellers.values, np.array([None]))

    def labeller(rows: RankingRows) -> Texts:
        named = rows.position < names.lengths[rows.prompt]
        return known[np.where(named, names.starts[rows.prompt] + rows.position, -1)]

    return [replace(rows, labeller=labeller(rows)) for rows in ballots]


def _check_one_of(name: str, alternatives: tuple[str, ...], raw: RawBatch, faults: Faults) -> None:
    message = f"give the {name} in one form, not both; the forms are {', '.join(alternatives)}"
    faults.flag(_count_given(raw, *alternatives) > 1, lambda _: message, name)


def _count_given(raw: RawBatch, *names: str) -> Ints:
    count = np.zeros(len(raw.ids), np.int64)
    for name in raw.given.keys() & names:
        count[raw.given[name]] += 1
    return count


def _check_responses(raw: RawBatch, numbering: Numbering, faults: Faults) -> None:
    if raw.declared is not None:
        _check_declared(raw, raw.declared, numbering, faults)
    sizes = numbering.responses.segments.lengths
    faults.flag(sizes == 0, lambda _: "there are no responses; give at least one", "responses")
    faults.flag(
        sizes > MAX_RESPONSES,
        lambda _: f"a prompt may have at most {MAX_RESPONSES:,} responses; split it into several",
        "responses",
    )


def _check_declared(raw: RawBatch, declared: Ragged, numbering: Numbering, faults: Faults) -> None:
    known = np.where(_count_given(raw, "responses"), declared.segments.lengths, np.iinfo(int).max)

    def check_known(rows: Votes | RankingRows, response: Ints, path: str) -> None:
        def describe(i: int) -> str:
            name = _name(numbering.responses, rows.prompt[i], response[i])
            return f"{name} is not in responses; add it there or correct it"

        faults.flag(response >= known[rows.prompt], describe, path, rows.prompt, rows.position)

    if numbering.votes:
        check_known(numbering.votes, numbering.votes.a, "comparisons[{}].a")
        check_known(numbering.votes, numbering.votes.b, "comparisons[{}].b")
    if numbering.ranked:
        check_known(numbering.ranked, numbering.ranked.response, "rankings[{}]")


def check_weights(votes: Votes, faults: Faults) -> None:
    """Flag the votes whose weight is missing or out of range."""
    faults.flag(
        WEIGHT.excludes(votes.weight),
        lambda i: f"the weight is {show(votes.weight[i])}; it must be {WEIGHT.allowed}",
        "comparisons[{}].weight",
        votes.prompt,
        votes.position,
    )


def _check_rankings(ranked: RankingRows, responses: Ragged, faults: Faults) -> None:
    key = ranked.ballot * responses.segments.lengths.max(initial=0) + ranked.response

    def describe(i: int) -> str:
        name = _name(responses, ranked.prompt[i], ranked.response[i])
        return f"{name} appears twice in one ranking; list it once, or give each ranking its own id"

    faults.flag(repeats(key), describe, "rankings[{}]", ranked.prompt, ranked.position)


def _name(responses: Ragged, prompt: int, response: int) -> str:
    return quote(responses.values[responses.segments.starts[prompt] + response])


def _as_rankings(scores: NumberLists) -> RankingRows:
    rated = ~np.isnan(scores.values)
    line, response = scores.widths.owner[rated], scores.widths.place[rated]
    prompt = scores.prompt[scores.heights.owner]
    return RankingRows(
        prompt[line], scores.heights.place[line], line, response, scores.values[rated]
    )


def _by_prompt(lines: NumberLists, prompts: int) -> Ragged:
    owner = lines.prompt[lines.heights.owner]
    lengths = np.bincount(owner, lines.widths.lengths, prompts).astype(np.int64)
    return Ragged(lines.values, Segments(lengths))


def check_lines(name: str, lines: NumberLists, sizes: Ints, faults: Faults) -> None:
    """Check the shape and values of a numeric field. `sizes` is each prompt's responses."""
    if name == "embeddings":
        _check_embeddings(lines, sizes, faults)
    elif name == "verdicts":
        widths = lines.widths.lengths
        faults.flag(
            widths != _VERDICT_VALUES,
            lambda i: f"has {widths[i]} values; write [judge, first, second, probability]",
            "verdicts[{}]",
            lines.prompt[lines.heights.owner],
            lines.heights.place,
        )
    elif name != "prompt_embedding":
        _check_shape(name, lines, sizes, faults)
    _check_values(name, lines, faults)


def check_policy(lines: NumberLists, originals: Ragged | None, faults: Faults) -> None:
    """Check that distinct responses' probabilities sum to at most 1. Less is allowed."""
    line, place = lines.widths.owner, lines.widths.place
    prompt = lines.prompt[lines.heights.owner]
    counted = ~VECTORS["policy"].excludes(lines.values)
    if originals:
        named = np.flatnonzero(place < originals.segments.lengths[prompt[line]])
        first = originals.values[originals.segments.starts[prompt[line[named]]] + place[named]]
        counted[named] &= first == place[named]
    total = np.bincount(line[counted], lines.values[counted], len(prompt))
    slack = np.minimum(_ROUNDING * lines.widths.lengths, _MOST_ROUNDING)
    faults.flag(
        (total - slack).round(9) > 1,
        lambda i: (
            f"the policy sums to {total[i]:.6g} over distinct responses, which is more than 1; "
            "divide it by its sum, or give such weights as counts"
        ),
        "policy",
        prompt,
    )


def show(value: float) -> str:
    """A number as a message shows it."""
    return "missing" if np.isnan(value) else f"{value:.15g}"


def _check_embeddings(lines: NumberLists, sizes: Ints, faults: Faults) -> None:
    heights, widths, size = lines.heights.lengths, lines.widths.lengths, sizes[lines.prompt]
    faults.flag(
        heights != size,
        lambda i: f"has {heights[i]} rows for {size[i]} responses; give one for each",
        "embeddings",
        lines.prompt,
    )
    owner = lines.heights.owner
    first = widths[lines.heights.starts[owner]]
    place = "embeddings[{}]", lines.prompt[owner], lines.heights.place
    faults.flag(
        widths != first,
        lambda i: f"has {widths[i]} values and the first has {first[i]}; make them equally long",
        *place,
    )
    empty = lines.widths.count(lines.values != 0) == 0
    faults.flag(empty, lambda _: "has no direction; give it a value other than 0", *place)


def _check_shape(name: str, lines: NumberLists, sizes: Ints, faults: Faults) -> None:
    heights, widths = lines.heights.lengths, lines.widths.lengths
    size = sizes[lines.prompt]
    owner = lines.heights.owner
    faults.flag(
        widths != size[owner],
        lambda i: f"has {widths[i]} values for {size[owner[i]]} responses; give one for each",
        name if name in VECTORS else f"{name}[{{}}]",
        lines.prompt[owner],
        lines.heights.place,
    )
    if name in MATRICES:
        faults.flag(
            heights != size,
            lambda i: f"has {heights[i]} rows for {size[i]} responses; the matrix must be square",
            name,
            lines.prompt,
        )


def _check_values(name: str, lines: NumberLists, faults: Faults) -> None:
    rule = NUMBERS[name]
    outside = rule.excludes(lines.values)
    if outside.any():
        line, column = lines.widths.owner, lines.widths.place
        row = lines.heights.place[line]
        if name in MATRICES:
            outside &= row != column
        faults.flag(
            outside,
            lambda i: f"entry {column[i]} is {show(lines.values[i])}; it must be {rule.allowed}",
            name if name in FLAT else f"{name}[{{}}]",
            lines.prompt[lines.heights.owner[line]],
            row,
        )
    if name in WEIGHTINGS:
        empty = lines.widths.count(lines.values > 0) == 0
        message = f"the values of {name} are all zero; give some response weight"
        faults.flag(empty, lambda _: message, name, lines.prompt)
    if name in ("opponents", "disqualified"):
        between = (lines.values > 0) & (lines.values < 1)
        faults.flag(between, lambda _: "write 0 or 1", name, lines.prompt[lines.widths.owner])


def by_prompt(values: Texts, prompts: Ints, lengths: Ints | int, count: int) -> Ragged:
    """Texts for all `count` prompts, given those of some. The others get an empty segment."""
    segments = np.zeros(count, np.int64)
    segments[prompts] = lengths
    return Ragged(values, Segments(segments))


def check_texts(raw: RawBatch, numbering: Numbering, faults: Faults) -> Ragged:
    """Check `texts`, and give each response the index of the first with its text or name."""
    texts, responses = raw.texts["texts"], numbering.responses.segments
    given, lengths, sizes = raw.given["texts"], texts.segments.lengths, responses.lengths
    faults.flag(
        (lengths != sizes)[given],
        lambda i: (
            f"has {lengths[given[i]]} texts for {sizes[given[i]]} responses; give one for each"
        ),
        "texts",
        given,
    )
    by_name = responses.place.astype(float)
    if named := numbering.originals:
        by_name[spans(responses.starts, named.segments.lengths)] = named.values

    whole = given[(lengths == sizes)[given]]
    copies, elements = by_name.copy(), responses.elements(whole)
    copies[elements] = _firsts(texts.select(whole))
    faults.flag(
        copies[responses.starts[responses.owner] + by_name.astype(int)] != copies,
        lambda _: "repeats the name of another text; give each text a name of its own",
        "responses[{}]",
        responses.owner,
        responses.place,
    )
    return Ragged(copies, responses)


def _firsts(texts: Ragged) -> Ints:
    seen: dict[tuple[int, str], int] = {}
    keys = zip(texts.segments.owner.tolist(), texts.values, strict=True)
    return np.fromiter(map(seen.setdefault, keys, texts.segments.place.tolist()), np.int64)
