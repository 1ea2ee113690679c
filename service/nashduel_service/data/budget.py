"""Refuses a request whose work is out of bounds, before any of it is done."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from operator import add
from typing import NamedTuple

import msgspec
import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.errors import Fault, InputError
from nashduel_service.ragged import Floats, Ints, Segments, equal_segments, lengths_of
from nashduel_service.schemas.options import Unranked
from nashduel_service.schemas.settings import Limits

# The engine pads smaller prompts to this size, so their steps and draws take as long.
_LEAST_WIDTH = 8
VALUE_BYTES = 48
"""The memory of one value of a parsed prompt."""
VALUES_KEPT = 6_000_000
"""A request's values beyond these are parsed again when needed, rather than held."""
# Measured on the costliest requests: the kernels' arrays for a cell of the largest prompt, and the
# results with their encoding for a cell of any prompt.
_SOLVER_BYTES, _ANSWER_BYTES = 300, 40


@dataclass(slots=True)
class Cost:
    """What some prompts ask for."""

    cells: float = 0
    pairs: float = 0
    drawn_bytes: float = 0
    responses: int = 0
    """Of the largest prompt."""
    judged: float = 0
    """The prompts for the judge. A lone text is one, and needs no call."""
    judge_calls: float = 0
    values: int = 0
    """The names, numbers and votes that the parsed prompts hold in memory."""
    scratch_bytes: float = 0
    """What the costliest prompt takes beside its matrices, as to count a long text's words."""

    def __add__(self, other: Cost) -> Cost:
        responses = max(self.responses, other.responses)
        cells, pairs = self.cells + other.cells, self.pairs + other.pairs
        drawn_bytes = self.drawn_bytes + other.drawn_bytes
        judged, calls = self.judged + other.judged, self.judge_calls + other.judge_calls
        values, scratch = self.values + other.values, max(self.scratch_bytes, other.scratch_bytes)
        return Cost(cells, pairs, drawn_bytes, responses, judged, calls, values, scratch)

    @property
    def memory(self) -> int:
        """An estimate of the most bytes that computing and encoding the answer take."""
        parsed = VALUE_BYTES * min(self.values, VALUES_KEPT)
        answer = _ANSWER_BYTES * self.cells + 3 * self.drawn_bytes
        return int(parsed + _SOLVER_BYTES * self.responses**2 + self.scratch_bytes + answer)

    def check(self, limits: Limits, field: str | None = "prompts") -> None:
        cells = "matrix cells (responses squared, over all prompts, and more for steps and draws)"
        check_limit(self.cells, limits.matrix_cells, cells, field)
        check_limit(self.pairs, limits.ranked_pairs, "pairs within rankings and ratings", field)
        check_limit(self.drawn_bytes, limits.drawn_bytes, "bytes of draws", "count")
        calls = "calls to the judge (calls_per_response or max_pairs bounds those of a prompt)"
        check_limit(self.judge_calls, limits.judge_calls, calls, field)


@dataclass(frozen=True)
class Held:
    """The size of prompts that are all in memory at once, after `unranked` has completed them."""

    values: int = 0
    places: int = 0
    pairs: int = 0

    @classmethod
    def of(cls, batch: Batch, unranked: Unranked) -> Held:
        lengths = ballot_lengths(batch, unranked)
        return cls(batch.values, int(lengths.sum()), int(lengths @ (lengths - 1)) // 2)

    def __add__(self, other: Held) -> Held:
        return Held(*map(add, astuple(self), astuple(other)))

    def check(self, limits: Limits, purpose: str) -> None:
        check_limit(max(self.values, self.places), limits.prompt_values, f"values for {purpose}")
        # They are all counted in one step, which cannot be interrupted.
        check_limit(self.pairs, limits.ranked_pairs // 20, f"ranked pairs for {purpose}")


class OwnCost(NamedTuple):
    """What each prompt costs an operation beside its preferences."""

    cells: Floats
    judge_calls: Ints
    scratch_bytes: Floats

    def of(self, prompts: slice) -> Cost:
        return Cost(
            cells=float(self.cells[prompts].sum()),
            judge_calls=float(self.judge_calls[prompts].sum()),
            scratch_bytes=float(self.scratch_bytes[prompts].max(initial=0)),
        )


def costs_of(
    batch: Batch,
    requests: Segments,
    work: float = 1,
    drawn_bytes: Ints | None = None,
    judge_calls: Ints | None = None,
) -> list[Cost]:
    """The cost of each run of prompts. `work` is that of a prompt, relative to `analyze`."""
    sizes, owner, count = batch.sizes, requests.owner, len(requests)
    cells = sizes**2 + max(work - 1, 0) * np.maximum(sizes, _LEAST_WIDTH) ** 2
    pairs, responses = np.zeros(count), np.zeros(count, np.int64)
    for ranked in batch.ballots:
        ballots = equal_segments(ranked.ballot)
        within = ballots.lengths * (ballots.lengths - 1) / 2
        pairs += np.bincount(owner[ranked.prompt[ballots.starts]], within, count)
    np.maximum.at(responses, owner, sizes)
    drawn = np.zeros(count) if drawn_bytes is None else np.bincount(owner, drawn_bytes, count)
    totals = [np.bincount(owner, cells, count), pairs, drawn, responses]
    if judge_calls is not None:
        totals += [requests.count(batch.for_judge), np.bincount(owner, judge_calls, count)]
    return list(map(Cost, *(total.tolist() for total in totals)))


def ballot_lengths(batch: Batch, unranked: Unranked) -> Ints:
    """The places of every ballot, once `unranked` has added the responses that it leaves out."""
    lengths = [np.zeros(0, np.int64)]
    for ranked in batch.ballots:
        ballots = equal_segments(ranked.ballot)
        whole = batch.sizes[ranked.prompt[ballots.starts]]
        lengths.append(whole if unranked == "last" else ballots.lengths)
    return np.concatenate(lengths)


def json_bytes(texts: Iterable[str | None]) -> Ints:
    """What each text takes in an answer."""
    return lengths_of(map(msgspec.json.encode, texts))


def check_limit(amount: float, limit: int, unit: str, field: str | None = "prompts") -> None:
    if amount > limit:
        message = (
            f"this makes {amount:,.0f} {unit} and the limit is {limit:,}; send fewer at a time"
        )
        raise InputError(Fault(message, field))


def check_values(values: Ints, limits: Limits) -> None:
    """`values` counts the names, numbers and lists of each prompt."""
    if values.max(initial=0) > limits.prompt_values:
        prompt = int(values.argmax())
        message = (
            f"has {values[prompt]:,} names, numbers and lists, and the limit is "
            f"{limits.prompt_values:,}; count its votes into wins"
        )
        raise InputError(Fault(message, prompt=prompt))
