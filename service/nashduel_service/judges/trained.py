"""A model from `nashduel train` as a judge. One query gives a prompt's whole matrix."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np

from nashduel_service.engine.buckets import shapes
from nashduel_service.judges.judge import Judge, JudgeInput, Query, digest
from nashduel_service.models.model import CHUNK_CELLS, Model
from nashduel_service.ragged import Floats, Segments, lengths_of


class ModelJudge(Judge):
    """It needs one thread, since the encoder spreads each batch over the cores."""

    kind = "model"
    batch = 256

    def __init__(self, model: Model, name: str) -> None:
        self._model, self.name = model, name
        self.reads_texts = model.encoder is not None
        self.dimensions, self.prompt_dimensions = model.dimensions, model.prompt_dimensions

    def warm_up(self, responses: int) -> None:
        plan = partial(self._model.engine.plan, chunk_cells=CHUNK_CELLS)
        for prompts, width in shapes(responses, plan):
            embeddings = np.zeros((prompts * width, self._model.dimensions))
            self._model.judge_embeddings(embeddings, Segments(np.full(prompts, width)))

    def queries(self, item: JudgeInput) -> Iterator[Query]:
        if len(item.pairs):
            arrays = item.embeddings, item.prompt_embedding
            numbers = (b"" if array is None else array.tobytes() for array in arrays)
            key = digest(self._model.fingerprint, item.context.prompt, *numbers, *item.texts)
            yield Query(key, item, slice(None), max(len(item.texts), 1))

    def answer(self, queries: Sequence[Query]) -> list[Floats]:
        items = [query.content for query in queries]
        found = {
            form: self._matrices([item for item in items if _form(item) == form])
            for form in set(map(_form, items))
        }
        return [next(found[_form(item)]) for item in items]

    def _matrices(self, items: Sequence[JudgeInput]) -> Iterator[Floats]:
        """The items are of one form."""
        prompts, responses = [item.context.prompt for item in items], Segments(lengths_of(items))
        if embeddings := [item.embeddings for item in items if item.embeddings is not None]:
            own = [item.prompt_embedding for item in items if item.prompt_embedding is not None]
            found = self._model.judge_embeddings(
                np.concatenate(embeddings), responses, prompts, np.array(own) if own else None
            )
        else:
            texts = list(chain.from_iterable(item.texts for item in items))
            found = self._model.judge_texts(prompts, texts, responses)
        # Copies, since a view in the cache would keep its whole batch.
        return (found[cells].copy() for cells in Segments(responses.lengths**2).slices())


def _form(item: JudgeInput) -> tuple[bool, bool]:
    """Equal for items that the model can take in one call."""
    return item.embeddings is None, item.prompt_embedding is None
