"""Prompts as cases for a judge, and its answers as the prompts' `probabilities`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.judges.judge import Case, Judge, Question, digest
from nashduel_service.judges.pairs import Sides, choose_pairs
from nashduel_service.ragged import Floats, Ints, Ragged, Runs, spans

Answers = Mapping[bytes, Floats]
"""By the keys of their questions. One that failed is absent."""


@dataclass(frozen=True)
class _Brief:
    case: Case
    questions: Sequence[Question]
    distinct: Ints
    """Each response's place in the case."""

    def matrix(self, answers: Answers) -> Floats:
        size = len(self.case)
        stated = np.full((size, size), np.nan)
        for question in self.questions:
            stated.ravel()[question.cells] = answers.get(question.key, np.nan)
        # One order alone says more of the judge's position bias than of the pair.
        a, b = self.case.pairs.T
        a, b = self.case.pairs[~np.isnan(stated[a, b] + stated[b, a])].T
        kept = np.where(np.eye(size, dtype=bool), 0.5, np.nan)
        kept[a, b], kept[b, a] = stated[a, b], stated[b, a]
        return kept[np.ix_(self.distinct, self.distinct)].ravel()


class Cases:
    """The prompts of some batches that await a judge, by their places in the input."""

    def __init__(self, judge: Judge, batches: Iterable[Batch], max_pairs: int | None) -> None:
        self._briefs: dict[int, _Brief] = {}
        for batch in batches:
            batch = batch.select(batch.for_judge.nonzero()[0])
            for place, (case, distinct) in zip(batch.index, _cases(batch, max_pairs), strict=True):
                self._briefs[place] = _Brief(case, list(judge.questions(case)), distinct)
        self.questions = [asked for brief in self._briefs.values() for asked in brief.questions]

    def matrices(self, answers: Answers) -> dict[int, Floats]:
        """Each is flat, with the verdicts as given when the row's response was shown first."""
        return {place: brief.matrix(answers) for place, brief in self._briefs.items()}


def with_matrices(matrices: Mapping[int, Floats], batch: Batch) -> Batch:
    """The batch with `probabilities` for the prompts that the judge took."""
    judged = batch.for_judge
    if not judged.any():
        return batch
    cells = Runs(batch.sizes**2 * (judged | batch.has("probabilities")))
    values = np.empty(cells.lengths.sum())
    if own := batch.numbers.get("probabilities"):
        values[spans(cells.starts, own.runs.lengths)] = own.values
    given = [matrices[place] for place in batch.index[judged]]
    values[cells.elements(judged.nonzero()[0])] = np.concatenate(given)
    return replace(batch, numbers={**batch.numbers, "probabilities": Ragged(values, cells)})


def _cases(batch: Batch, max_pairs: int | None) -> Iterator[tuple[Case, Ints]]:
    sides = Sides(batch)
    for index, own in enumerate(batch.responses.runs.slices()):
        prompt = "".join(_run(batch.texts.get("prompt"), index))
        texts, embeddings = list(_run(batch.texts.get("texts"), index)), None
        if not texts:
            embeddings = _run(batch.numbers["embeddings"], index).reshape(batch.sizes[index], -1)
        contents = texts if embeddings is None else [row.tobytes() for row in embeddings]
        # In the order of their hashes, so that the pairs chosen do not depend on the order given.
        firsts = np.unique(sides.original[own])
        firsts = firsts[np.argsort([digest(prompt, contents[i]) for i in firsts])]
        distinct = np.empty(batch.sizes[index], np.int64)
        distinct[firsts] = np.arange(len(firsts))
        pairs = choose_pairs(sides.group[own][firsts], sides.rivals[own][firsts], max_pairs)
        if embeddings is None:
            case = Case(prompt, [texts[i] for i in firsts], pairs)
        else:
            context = _run(batch.numbers.get("prompt_embedding"), index)
            case = Case(prompt, (), pairs, embeddings[firsts], context if len(context) else None)
        yield case, distinct[sides.original[own]]


def _run(column: Ragged | None, index: int) -> np.ndarray:
    if column is None:
        return np.zeros(0, object)
    return column.values[column.runs.starts[index] : column.runs.ends[index]]
