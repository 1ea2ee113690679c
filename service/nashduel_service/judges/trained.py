"""A model from `nashduel train` as a judge. One question gives a case's whole matrix."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from nashduel_service.engine.buckets import shapes
from nashduel_service.judges.judge import Case, Kind, Question, digest
from nashduel_service.models.model import CHUNK_CELLS, Model
from nashduel_service.ragged import Floats, Ints, Runs


class ModelJudge:
    kind: Kind = "model"
    # The encoder spreads one batch over the cores.
    concurrency = 1
    batch = 256

    def __init__(self, model: Model, name: str) -> None:
        self._model, self.name = model, name
        self.reads_texts = model.encoder is not None
        self.dimensions: int | None = model.dimensions

    def calls(self, texts: Ints, pairs: Ints) -> Ints:
        return np.maximum(texts, 1) * (pairs > 0)

    def warm_up(self, responses: int) -> None:
        for prompts, width in shapes(responses, CHUNK_CELLS):
            embeddings = np.zeros((prompts * width, self._model.dimensions))
            self._model.judge_embeddings(embeddings, Runs(np.full(prompts, width)))

    def questions(self, case: Case) -> Iterator[Question]:
        if len(case.pairs):
            numbers = b"" if case.embeddings is None else case.embeddings.tobytes()
            key = digest(self._model.fingerprint, case.prompt, numbers, *case.texts)
            yield Question(key, case, slice(None), max(len(case.texts), 1))

    def answer(self, questions: Sequence[Question]) -> list[Floats]:
        cases = [question.case for question in questions]
        of_texts = self._matrices([case for case in cases if case.texts])
        of_embeddings = self._matrices([case for case in cases if not case.texts])
        return [next(of_texts if case.texts else of_embeddings) for case in cases]

    def _matrices(self, cases: Sequence[Case]) -> Iterator[Floats]:
        prompts, responses = [case.prompt for case in cases], Runs(np.array(list(map(len, cases))))
        if embeddings := [case.embeddings for case in cases if case.embeddings is not None]:
            found = self._model.judge_embeddings(np.concatenate(embeddings), responses, prompts)
        else:
            texts = list(chain.from_iterable(case.texts for case in cases))
            found = self._model.judge_texts(prompts, texts, responses)
        # Copies, since a view in the cache would keep its whole batch.
        yield from (found[cells].copy() for cells in Runs(responses.lengths**2).slices())
