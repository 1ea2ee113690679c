"""A trained model, which gives the probability matrices of many prompts at once."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from numpy.typing import NDArray

from nashduel.models import PreferenceHead, RewardHead
from nashduel_service.engine.engine import Engine, shared_engine
from nashduel_service.errors import Fault, InputError
from nashduel_service.models.encoder import Encoder, Vectors
from nashduel_service.models.fingerprints import Seen
from nashduel_service.ragged import Floats, Ints, Segments
from nashduel_service.schemas.training import Kind

Prompts = Sequence[str | None]

# Fewer than the engine's, since every response brings its embedding along.
CHUNK_CELLS = 2**14


class Folds(NamedTuple):
    """For out-of-fold predictions: head k was trained without what `seen` puts in fold k."""

    heads: Sequence[RewardHead]
    seen: Seen


class Model:
    """A trained head with its encoder. Threads may share it.

    A prompt that training saw is judged by the head of the fold that held it out, unless all of
    its responses are new. Any other is judged by `head`, which was trained on everything.

    Attributes:
        encoder: None for a model that was trained on ready embeddings, and so cannot read texts.
        fingerprint: A hash of the model's folder.
        folds: None for a model that has only `head`.
    """

    def __init__(
        self,
        head: RewardHead,
        encoder: Encoder[Any] | None,
        fingerprint: str,
        folds: Folds | None = None,
        engine: Engine | None = None,
    ) -> None:
        self.engine = engine or shared_engine()
        self.head, self.encoder, self.fingerprint, self.folds = head, encoder, fingerprint, folds
        self.kind: Kind = "preference" if isinstance(head, PreferenceHead) else "reward"
        self.dimensions: int = head.linear.in_features
        self.prompt_dimensions: int = head.asked.in_features
        # One graph, so all heads share a compiled program. Fold −1, which is none, indexes `head`.
        self._graph = nnx.graphdef(head)
        self._states = [nnx.state(each) for each in (*(folds.heads if folds else ()), head)]
        self._mean_prompt = np.asarray(head.prompts.centre[...])

    def judge_texts(self, prompts: Prompts, texts: Sequence[str], responses: Segments) -> Floats:
        """Embed `texts`, one a response, and return `judge_embeddings` of them."""
        if self.encoder is None:
            message = "the model was trained on ready embeddings; give embeddings, not texts"
            raise InputError(Fault(message, "texts"))
        return self.judge_embeddings(self.encoder.embed(texts), responses, prompts)

    def judge_embeddings(
        self,
        embeddings: NDArray[np.floating],
        responses: Sequence[int] | Segments,
        prompts: Prompts | None = None,
        prompt_embeddings: NDArray[np.floating] | None = None,
    ) -> Floats:
        """Predict the preferences among each prompt's responses.

        Args:
            embeddings: Shape (responses, dimensions), with all prompts' responses end to end.
            responses: How many responses each prompt has, such as `[3, 2]`.
            prompts: Their texts, which a model with no encoder ignores. A prompt that is not given
                counts as the mean of the prompts in training.
            prompt_embeddings: Shape (prompts, prompt_dimensions), in place of `prompts`.

        Returns:
            Each prompt's matrix, flattened and end to end: P(the row beats the column).
        """
        if not isinstance(responses, Segments):
            responses = Segments(np.array(responses, int))
        _check_shape("embeddings", embeddings, len(responses.owner), self.dimensions)
        if prompt_embeddings is None:
            prompt_embeddings = self._embed_prompts(prompts or [None] * len(responses))
        _check_shape("prompt_embeddings", prompt_embeddings, len(responses), self.prompt_dimensions)
        fold = np.full(len(responses), -1)
        if self.folds:
            fold = self.folds.seen.folds(prompt_embeddings, embeddings, responses)

        squares = Segments(responses.lengths**2)
        found = np.empty(squares.lengths.sum())
        # In float64, equal responses tie to well within the margin that makes a majority.
        for state, chosen, rows, width in self._batches(fold, responses.lengths):
            mask = np.zeros((rows, width), bool)
            mask[: len(chosen)] = np.arange(width) < responses.lengths[chosen, None]
            padded = np.zeros((rows, width, self.dimensions))
            padded[mask] = embeddings[responses.elements(chosen)]
            context = np.zeros((rows, self.prompt_dimensions))
            context[: len(chosen)] = prompt_embeddings[chosen]
            p = self.engine.call(partial(_probabilities, self._graph), state, context, padded)
            found[squares.elements(chosen)] = p[mask[:, :, None] & mask[:, None, :]]
        return found

    def _batches(self, fold: Ints, sizes: Ints) -> Iterator[tuple[Any, Ints, int, int]]:
        """A head's state, some of its prompts, and the rows and width that they are padded to."""
        for index in np.unique(fold).tolist():
            own = np.flatnonzero(fold == index)
            for chosen, rows, width in self.engine.plan(sizes[own], CHUNK_CELLS):
                yield self._states[index], own[chosen], rows, width

    def _embed_prompts(self, prompts: Prompts) -> Vectors:
        embeddings = np.tile(self._mean_prompt, (len(prompts), 1))
        if self.encoder and self.prompt_dimensions:
            given = np.array(list(map(bool, prompts)), bool)
            embeddings[given] = self.encoder.embed(list(filter(None, prompts)))
        return embeddings


def _probabilities(
    graph: nnx.GraphDef[RewardHead], state: Any, prompts: jax.Array, responses: jax.Array
) -> jax.Array:
    return jax.nn.sigmoid(nnx.merge(graph, state)(prompts, responses))


def _check_shape(field: str, embeddings: NDArray[np.floating], *shape: int) -> None:
    if embeddings.shape != shape:
        message = f"the model takes {shape[1]} values for each, and the shape is {embeddings.shape}"
        raise InputError(Fault(f"{message}; use the encoder that it was trained with", field))
