"""The columnar form of prompts: `RawBatch` before validation, and `Batch` after it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Self

import numpy as np

from nashduel_service.ragged import (
    Flags,
    Floats,
    Ints,
    Ragged,
    Segments,
    Texts,
    coalesce,
    equal_segments,
    lengths_of,
    spans,
)
from nashduel_service.schemas.prompts import SAMPLE_LISTS

# Keys of `Batch.numbers` that the service adds, beside the fields of a prompt.
# Where `responses` repeats a name: for each response, the index of the first with its name.
ORIGINALS = "originals"
# Where there are `texts`: for each response, the index of the first with its text.
COPIES = "copies"
# One number for each prompt that a judge has taken.
FOR_JUDGE = "for the judge"
# One number for each prompt whose responses are only numbered, as the rows of a bare matrix are.
UNNAMED = "unnamed"


class Carried(StrEnum):
    """What a file says beside its preferences, which travels with a batch to the outputs."""

    PROMPT_ID = "prompt_id"
    """The input's own id. `Batch.ids` has the text where there is none, and for a judge."""
    PROMPT_TEXT = "prompt_text"
    PROMPT_MESSAGES = "prompt_messages"
    """The JSON of a list of messages."""
    TOOLS = "tools"
    """As JSON."""
    RESPONSE_TEXT = "response_text"
    RESPONSE_MESSAGES = "response_messages"
    MODEL = "model"
    """The name of the model that wrote a text."""
    BOTH_BAD = "both_bad"
    """True for a response that was voted "both bad", and neither won nor tied any other vote."""

    @property
    def of_responses(self) -> bool:
        """Whether it has a value for each response, and not one for each prompt."""
        return not self.startswith("prompt") and self is not Carried.TOOLS


@dataclass(frozen=True)
class PromptRows:
    """Columns of equal length, sorted by prompt."""

    prompt: Ints
    position: Ints
    """Where a user finds the row: in a table its number, in JSON its index in the prompt."""
    labeller: Texts | None = field(default=None, kw_only=True)
    """Who gave each row, if the input names anyone. An anonymous row has None."""

    def select(self, prompts: Ints) -> Self:
        """The rows of some prompts, with those prompts renumbered from 0."""
        starts = self.prompt.searchsorted(prompts)
        lengths = self.prompt.searchsorted(prompts, side="right") - starts
        return replace(self.take(spans(starts, lengths)), prompt=Segments(lengths).owner)

    @classmethod
    def concatenate(cls, parts: Sequence[tuple[Self, int]]) -> Self:
        """Each part comes with the number of prompts before its own."""
        moved = [replace(rows, prompt=rows.prompt + start) for rows, start in parts]
        if any(rows.labeller is not None for rows in moved):
            moved = [replace(rows, labeller=rows.labellers) for rows in moved]
        names = moved[0]._columns()
        joined = cls(**{name: np.concatenate([getattr(x, name) for x in moved]) for name in names})
        return joined.take(joined.prompt.argsort(kind="stable"))

    def take(self, rows: Ints | Flags) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in self._columns()})

    @property
    def labellers(self) -> Texts:
        """`labeller`, even if every row is anonymous."""
        return np.full(len(self.prompt), None) if self.labeller is None else self.labeller

    def _columns(self) -> list[str]:
        return [item.name for item in fields(self) if getattr(self, item.name) is not None]


@dataclass(frozen=True)
class Votes(PromptRows):
    """Votes on pairs. `share` is the part of the weight that goes to `a`."""

    a: Ints
    b: Ints
    share: Floats
    weight: Floats


@dataclass(frozen=True)
class RankingRows(PromptRows):
    """Rankings and ratings, one row a response, with each ballot's rows together.

    A higher score is better, and NaN is a row of a table that has no rank or score.
    """

    ballot: Ints
    response: Ints
    score: Floats


@dataclass(frozen=True)
class NumberLists:
    """Lists of numbers that follow a prompt's responses: a matrix, scores or a single vector."""

    prompt: Ints
    """The prompts that have the field."""
    heights: Segments
    """How many lists each of those prompts has: 1 for a vector, n for a matrix."""
    widths: Segments
    """How many values each list has."""
    values: Floats


@dataclass(frozen=True)
class RawBatch:
    """Prompts as a reader found them, not yet validated. A response is an index into `names`."""

    ids: Texts
    names: Texts
    given: Mapping[str, Ints]
    """For each field, the prompts that have it."""
    declared: Ragged | None = None
    """Each prompt's `responses`."""
    votes: Votes | None = None
    ranked: RankingRows | None = None
    lines: Mapping[str, NumberLists] = field(default_factory=dict)
    texts: Mapping[str, Ragged] = field(default_factory=dict)
    """The fields of `SINGLE_TEXTS` and `TEXT_LISTS`, with a segment for every prompt."""
    carry: Callable[[Ragged, Ints], Mapping[str, Ragged]] | None = None
    """Gives `Batch.carried`, from each prompt's responses and their indices into `names`."""
    labellers: Ragged | None = None
    """The field of that name, with a segment for every prompt."""
    rankings: Ints | None = None
    """Beside `labellers`, how many rankings each prompt lists, with the empty ones."""
    a_first: bool = True


@dataclass(frozen=True)
class Batch:
    """Valid prompts. A response is an index into its own prompt's `responses`."""

    index: Ints
    """Each prompt's place in the input."""
    ids: Texts
    responses: Ragged
    votes: Votes | None
    ballots: tuple[RankingRows, ...]
    numbers: Mapping[str, Ragged]
    """Matrices, row after row, and vectors, by field. A prompt without one has an empty segment."""
    texts: Mapping[str, Ragged] = field(default_factory=dict)
    """Likewise the fields that hold texts, such as `prompt`, `texts` and `baseline_texts`."""
    carried: Mapping[str, Ragged] = field(default_factory=dict)
    """Likewise each `Carried` field that the input has. A value may be None."""
    a_first: bool = True
    """Whether a vote's `a` was shown first. Counts, and `chosen` and `rejected`, do not say."""

    def __len__(self) -> int:
        return len(self.index)

    @property
    def sizes(self) -> Ints:
        return self.responses.segments.lengths

    def has(self, *names: str) -> Flags:
        """Which prompts have any of these matrices or vectors."""
        found = np.zeros(len(self), bool)
        for name in self.numbers.keys() & names:
            found |= self.numbers[name].segments.lengths > 0
        return found

    @property
    def voted(self) -> Flags:
        """Which prompts have votes. Probabilities and a judge's verdicts have no sample size."""
        found = self.has("wins")
        for rows in filter(None, (self.votes, *self.ballots)):
            found[rows.prompt] = True
        return found & ~self.has("probabilities")

    @property
    def has_texts(self) -> Flags:
        return self.has_text("texts")

    def has_text(self, name: str) -> Flags:
        """Which prompts have this field of `texts`."""
        texts = self.texts.get(name)
        return texts.segments.lengths > 0 if texts else np.zeros(len(self), bool)

    def carried_values(self, name: Carried) -> Texts:
        """A value for each response or each prompt, with None where there is none."""
        lengths = self.sizes if name.of_responses else np.ones(len(self), np.int64)
        found = np.full(lengths.sum(), None)
        if given := self.carried.get(name):
            found[spans(Segments(lengths).starts, given.segments.lengths)] = given.values
        return found

    @property
    def prompt_texts(self) -> Texts:
        """What each prompt says, or None where that is not known."""
        found = self.carried_values(Carried.PROMPT_TEXT)
        if texts := self.texts.get("prompt"):
            found[self.has_text("prompt")] = texts.values
        return found

    @property
    def prompt_keys(self) -> Texts:
        """Each prompt's text, or else its id."""
        return coalesce(self.prompt_texts, self.ids)

    @property
    def response_texts(self) -> Texts:
        """What each response says, or None where only its name is known."""
        found = self.carried_values(Carried.RESPONSE_TEXT)
        if texts := self.texts.get("texts"):
            found[self.has_texts.repeat(self.sizes)] = texts.values
        return found

    @property
    def response_lengths(self) -> Floats:
        """Each response's `lengths`, or else the characters in its text, or else NaN."""
        texts = self.response_texts
        found, said = np.full(len(texts), np.nan), texts != np.array(None)
        found[said] = lengths_of(texts[said])
        if lengths := self.numbers.get("lengths"):
            found[self.has("lengths").repeat(self.sizes)] = lengths.values
        return found

    @property
    def authors(self) -> Texts:
        """The name under which each response recurs: its model's if known, and else its own."""
        if Carried.MODEL not in self.carried:
            return self.responses.values
        return coalesce(self.carried_values(Carried.MODEL), self.responses.values)

    @property
    def for_judge(self) -> Flags:
        """Which prompts a judge has taken."""
        return self.has(FOR_JUDGE)

    def marked(self, for_judge: Flags) -> Batch:
        """The batch with `for_judge` set to these flags, one for each prompt."""
        return replace(self, numbers={**self.numbers, FOR_JUDGE: Ragged.of_flags(for_judge)})

    def select(self, prompts: Ints) -> Batch:
        """A batch of the prompts at these indices."""
        return Batch(
            self.index[prompts],
            self.ids[prompts],
            self.responses.select(prompts),
            self.votes and self.votes.select(prompts),
            tuple(ranked.select(prompts) for ranked in self.ballots),
            {name: numbers.select(prompts) for name, numbers in self.numbers.items()},
            {name: texts.select(prompts) for name, texts in self.texts.items()},
            {name: values.select(prompts) for name, values in self.carried.items()},
            self.a_first,
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Batch]) -> Batch:
        if len(batches) == 1:
            return batches[0]
        lengths = np.array(list(map(len, batches)))
        placed = list(zip(batches, Segments(lengths).starts, strict=True))
        votes = [(batch.votes, start) for batch, start in placed if batch.votes]
        marks, ballots = [], 0
        for batch, start in placed:
            for own in batch.ballots:
                numbers = equal_segments(own.ballot)
                marks.append((replace(own, ballot=numbers.owner + ballots), start))
                ballots += len(numbers)

        def join(columns: Sequence[Mapping[str, Ragged]]) -> dict[str, Ragged]:
            names = dict.fromkeys(name for column in columns for name in column)
            return {
                name: Ragged.concatenate([x.get(name) for x in columns], lengths) for name in names
            }

        return cls(
            np.concatenate([batch.index for batch in batches]),
            np.concatenate([batch.ids for batch in batches]),
            Ragged.concatenate([batch.responses for batch in batches], lengths),
            Votes.concatenate(votes) if votes else None,
            (RankingRows.concatenate(marks),) if marks else (),
            join([batch.numbers for batch in batches]),
            join([batch.texts for batch in batches]),
            join([batch.carried for batch in batches]),
            all(batch.a_first for batch in batches),
        )

    @property
    def values(self) -> int:
        """How many names, numbers, samples, votes and places in rankings it holds."""
        rows = sum(len(rows.prompt) for rows in filter(None, (self.votes, *self.ballots)))
        samples = (self.texts[name] for name in SAMPLE_LISTS if name in self.texts)
        return rows + sum(len(x.values) for x in (self.responses, *self.numbers.values(), *samples))

    @property
    def cells_and_rows(self) -> Ints:
        """Each prompt's size: its matrix cells, its votes and its places in rankings."""
        rows = filter(None, (self.votes, *self.ballots))
        return sum((np.bincount(x.prompt, minlength=len(self)) for x in rows), self.sizes**2)

    def split(self, cells: int) -> Iterator[Batch]:
        """Consecutive batches whose matrices hold about `cells` numbers. There is at least one."""
        matrices = Segments(self.sizes**2)
        if not len(self) or matrices.ends[-1] <= cells:
            yield self
            return
        parts = equal_segments(matrices.starts // cells)
        for start, end in zip(parts.starts, parts.ends, strict=True):
            yield self.select(np.arange(start, end))
