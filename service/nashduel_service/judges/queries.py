"""Prompts as queries for the judges, and their answers as each judge's verdicts on a prompt."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.data.validate import Validated
from nashduel_service.errors import NO_VERDICT, Fault, InputError
from nashduel_service.judges.fields import disqualify, for_service
from nashduel_service.judges.judge import Context, Judge, JudgeInput, Query, QueryFailure, digest
from nashduel_service.judges.pairs import PairCandidates, are_linked, pairs_to_ask
from nashduel_service.judges.panel import Panel
from nashduel_service.judges.scheduler import JudgeScheduler, PendingJudgement
from nashduel_service.ragged import Flags, Floats, Ints, Ragged
from nashduel_service.schemas.options import Options


class Verdicts(NamedTuple):
    """One judge's results for one prompt. NaN is no answer."""

    values: Floats
    """A reward model's scores. Of other judges a flat matrix: the chance that the row's response
    wins when it is shown first."""
    refused: Flags
    """The responses that have no verdict because the judge would not take their texts."""
    asked: bool
    """Whether it has a pair to compare."""
    failure: str | None
    """The cause, if the prompt has neither a verdict nor a refused text."""


@dataclass(frozen=True)
class Judgement:
    """What the operator's judges said about some prompts."""

    panel: Panel | None = None
    verdicts: Sequence[Mapping[int, Verdicts]] = ()
    """For each judge, by the prompts' places in the input."""

    def require_verdicts(self, prompts: Validated, report: bool) -> Validated:
        """Make faults of the prompts on which some judge has no verdict.

        Args:
            prompts: A chunk of the request.
            report: Whether faults are reported. If not, one would fail the whole request, so it is
                raised only when that judge has no verdict on any prompt.
        """
        batch = prompts.batch
        faults: dict[int, Fault] = {}
        for verdicts in self.verdicts:
            own = {
                row: Fault(f"{NO_VERDICT}: {cause}", "texts", place, batch.ids[row])
                for row, place in enumerate(batch.index.tolist())
                if place in verdicts and (cause := verdicts[place].failure)
            }
            if own and not report and all(x.failure for x in verdicts.values() if x.asked):
                raise InputError(next(iter(own.values())))
            faults |= own
        if not (faults and report):
            return prompts
        return prompts._replace(
            batch=batch.select(np.delete(np.arange(len(batch)), list(faults))),
            faults=sorted([*prompts.faults, *faults.values()], key=attrgetter("prompt")),
        )


def ask_judges(
    scheduler: JudgeScheduler | None, chunks: Iterable[Validated], options: Options
) -> Generator[PendingJudgement, None, Judgement]:
    """Send every judge all its queries at once, and yield what to wait for."""
    if not scheduler:
        return Judgement()
    batches, prompts = [], 0
    for batch, *_ in chunks:
        prompts += len(batch)
        if (chosen := for_service(batch, options)).any():
            batches.append(batch if chosen.all() else batch.select(chosen.nonzero()[0]))
    # An empty part of a file still needs the panel's columns, which the other parts have.
    if prompts and not batches:
        return Judgement()
    answers = _Answers()
    judges = [_JudgeQueries(x.judge, options, answers) for x in scheduler.judge.members]
    answers.record((yield from scheduler.ask([judge.plan(batches) for judge in judges])))
    if answers.failures:
        answers.record((yield from scheduler.ask([judge.replan(batches) for judge in judges])))
    return Judgement(scheduler.judge, [judge.verdicts() for judge in judges])


@dataclass
class _Answers:
    values: dict[bytes, Floats] = field(default_factory=dict)
    failures: dict[bytes, QueryFailure] = field(default_factory=dict)

    def record(self, finished: PendingJudgement) -> None:
        self.values |= finished.answers
        self.failures |= finished.failures


class _PromptQueries(NamedTuple):
    item: JudgeInput
    queries: Sequence[Query]
    distinct: Ints
    """Each response's index in the item, or −1 if its text is already refused."""


class _JudgeQueries:
    """One judge's queries for some prompts, and how their answers map back to the responses."""

    def __init__(self, judge: Judge, options: Options, answers: _Answers) -> None:
        self._judge, self._options, self._answers = judge, options, answers
        self._one_order = judge.kind == "chat" and bool(options.calls_per_response)
        self._prompts: dict[int, _PromptQueries] = {}

    def plan(self, batches: Iterable[Batch]) -> list[Query]:
        """Choose the pairs of each prompt, and return the queries that are still to be asked."""
        queries: list[Query] = []
        for batch in batches:
            for place, (item, distinct) in zip(batch.index, self._items(batch), strict=True):
                own = list(self._judge.queries(item))
                self._prompts[place] = _PromptQueries(item, own, distinct)
                queries += own
        values, failures = self._answers.values, self._answers.failures
        return [x for x in queries if x.key not in values and x.key not in failures]

    def replan(self, batches: Iterable[Batch]) -> list[Query]:
        """Under a limit on pairs, choose them again where refused texts took some."""
        if self._judge.kind == "reward" or not (self._options.max_pairs or self._one_order):
            return []
        again = []
        for batch in batches:
            rows = np.flatnonzero([self._needs_new_pairs(self._prompts[x]) for x in batch.index])
            if len(rows):
                own = batch.select(rows)
                refused = [self._verdicts(self._prompts[place]).refused for place in own.index]
                again.append(disqualify(own, own.for_judge, np.concatenate(refused)))
        return self.plan(again)

    def verdicts(self) -> dict[int, Verdicts]:
        """Each prompt's verdicts, by its place in the input."""
        return {place: self._verdicts(prompt) for place, prompt in self._prompts.items()}

    def _needs_new_pairs(self, prompt: _PromptQueries) -> bool:
        _, pairs = self._matrix(prompt)
        refused = _refused(prompt.item, self._failures(prompt), pairs)
        return bool(refused.any()) and not (self._one_order and are_linked(pairs, ~refused))

    def _verdicts(self, prompt: _PromptQueries) -> Verdicts:
        # The extra last entry, or row, is for the texts at index −1.
        item, distinct, size = prompt.item, prompt.distinct, len(prompt.item) + 1
        if self._judge.kind == "reward":
            scores = self._filled(prompt, size)
            values, judged = scores[distinct], np.flatnonzero(~np.isnan(scores))
        else:
            stated, judged = self._matrix(prompt)
            kept, (a, b) = np.where(np.eye(size, dtype=bool), 0.5, np.nan), judged.T
            kept[a, b] = stated[a, b]
            values = kept[distinct[:, None], distinct].ravel()
        failures = self._failures(prompt)
        refused = np.append(_refused(item, failures, judged), True)[distinct]
        # One score compares nothing, and one verdict may be all position bias.
        failed = failures and len(judged) < 2 and not refused.any()
        cause = failures[0].cause if failed else None
        return Verdicts(values, refused, bool(prompt.queries), cause)

    def _matrix(self, prompt: _PromptQueries) -> tuple[Floats, Ints]:
        """The judge's answers, and the ordered pairs whose answers count."""
        size, pairs = len(prompt.item), prompt.item.pairs
        stated, (a, b) = self._filled(prompt, size**2).reshape(size, size), pairs.T
        # One order alone carries the judge's position bias, unless a fit will remove that.
        needed = stated[a, b] if self._one_order else stated[a, b] + stated[b, a]
        return stated, pairs[~np.isnan(needed)]

    def _filled(self, prompt: _PromptQueries, size: int) -> Floats:
        answers, values = self._answers.values, np.full(size, np.nan)
        for key, _, cells, _ in prompt.queries:
            if (answer := answers.get(key)) is not None:
                values[cells] = answer if isinstance(cells, slice) else answer[0]
        return values

    def _failures(self, prompt: _PromptQueries) -> list[QueryFailure]:
        failures = self._answers.failures
        return [failures[x.key] for x in prompt.queries if x.key in failures] if failures else []

    def _items(self, batch: Batch) -> Iterator[tuple[JudgeInput, Ints]]:
        """Each prompt's distinct responses with their pairs, and each response's index in those."""
        sides = PairCandidates(batch)
        for index, own in enumerate(batch.responses.segments.slices()):
            fields = (_values_of(batch.texts.get(name), index) for name in Context._fields)
            context = Context(*map("".join, fields))
            texts, embeddings = list(_values_of(batch.texts.get("texts"), index)), None
            if not texts:
                flat = _values_of(batch.numbers["embeddings"], index)
                embeddings = flat.reshape(batch.sizes[index], -1)
            contents = texts if embeddings is None else [row.tobytes() for row in embeddings]
            # In the order of their hashes, so that the pairs do not depend on the order given.
            firsts = np.unique(sides.original[own][sides.accepted[own]])
            firsts = firsts[np.argsort([digest(context.prompt, contents[i]) for i in firsts])]
            distinct = np.full(batch.sizes[index], -1)
            distinct[firsts] = np.arange(len(firsts))
            group, rivals = sides.group[own][firsts], sides.rivals[own][firsts]
            pairs = pairs_to_ask(self._judge.kind, group, rivals, self._options)
            if embeddings is None:
                item = JudgeInput(context, [texts[i] for i in firsts], pairs)
            else:
                given = _values_of(batch.numbers.get("prompt_embedding"), index)
                of_prompt = given if len(given) else None
                item = JudgeInput(context, (), pairs, embeddings[firsts], of_prompt)
            yield item, distinct[sides.original[own]]


def _refused(item: JudgeInput, failures: Sequence[QueryFailure], judged: Ints) -> Flags:
    """The texts that are in no verdict, and that also failed on their own."""
    refused = np.zeros(len(item), bool)
    accepted = dict(chain.from_iterable(failure.accepted.items() for failure in failures))
    # If no text at all works, the cause is the prompt or the judge.
    if accepted and (len(judged) or any(accepted.values())):
        refused[:] = [not accepted.get(text, True) for text in item.texts]
        refused[judged] = False
    return refused


def _values_of(column: Ragged | None, index: int) -> np.ndarray:
    if column is None:
        return np.zeros(0, object)
    return column.values[column.segments.starts[index] : column.segments.ends[index]]
