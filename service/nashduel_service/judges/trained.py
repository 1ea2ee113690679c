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
        self.prompt_dimensions = model.prompt_dimensions

    def calls(self, texts: Ints, pairs: Ints) -> Ints:
        return np.maximum(texts, 1) * (pairs > 0)

    def warm_up(self, responses: int) -> None:
        for prompts, width in shapes(responses, CHUNK_CELLS):
            embeddings = np.zeros((prompts * width, self._model.dimensions))
            self._model.judge_embeddings(embeddings, Runs(np.full(prompts, width)))

    def questions(self, case: Case) -> Iterator[Question]:
        if len(case.pairs):
            arrays = case.embeddings, case.prompt_embedding
            numbers = (b"" if array is None else array.tobytes() for array in arrays)
            key = digest(self._model.fingerprint, case.prompt, *numbers, *case.texts)
            yield Question(key, case, slice(None), max(len(case.texts), 1))

    def answer(self, questions: Sequence[Question]) -> list[Floats]:
        cases = [question.case for question in questions]
        found = {
            form: self._matrices([case for case in cases if _form(case) == form])
            for form in set(map(_form, cases))
        }
        return [next(found[_form(case)]) for case in cases]

    def _matrices(self, cases: Sequence[Case]) -> Iterator[Floats]:
        """The cases are of one form."""
        prompts, responses = [case.prompt for case in cases], Runs(np.array(list(map(len, cases))))
        if embeddings := [case.embeddings for case in cases if case.embeddings is not None]:
            own = [case.prompt_embedding for case in cases if case.prompt_embedding is not None]
            found = self._model.judge_embeddings(
                np.concatenate(embeddings), responses, prompts, np.array(own) if own else None
            )
        else:
            texts = list(chain.from_iterable(case.texts for case in cases))
            found = self._model.judge_texts(prompts, texts, responses)
        # Copies, since a view in the cache would keep its whole batch.
        return (found[cells].copy() for cells in Runs(responses.lengths**2).slices())


def _form(case: Case) -> tuple[bool, bool]:
    return case.embeddings is None, case.prompt_embedding is None
