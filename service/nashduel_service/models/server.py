"""An encoder behind an OpenAI-compatible `/embeddings`, such as TEI or vLLM."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import msgspec
import numpy as np

from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.errors import UpstreamError
from nashduel_service.models.encoder import Encoder, Vectors
from nashduel_service.ragged import Ints, lengths_of
from nashduel_service.schemas.settings import ENCODER_KEY_VARIABLE
from nashduel_service.upstream import Upstream

# TEI takes 32 inputs and 2 MB a request, and JSON escaping can turn one byte into six.
_INPUTS, _BYTES = 32, 2_000_000 // 7
_CALLS_AT_ONCE = 4
_SPECIAL_TOKENS = 8


class _Embedding(msgspec.Struct):
    embedding: list[float]
    index: int = 0
    """Gemini leaves it out when it is 0."""


class _EmbeddingsResponse(msgspec.Struct):
    data: list[_Embedding]


class ServerEncoder(Encoder[str]):
    """Raises `UpstreamError` when the server fails."""

    def __init__(self, url: str, name: str, tokens: int) -> None:
        self._server = Upstream(
            url,
            os.environ.get(ENCODER_KEY_VARIABLE),
            timeout=60,
            retries=6,
            concurrency=_CALLS_AT_ONCE,
        )
        # Servers truncate silently and their tokenizer is unknown, so assume one token a byte.
        self._window_bytes = tokens - _SPECIAL_TOKENS
        self._dimensions: int | None = None
        super().__init__(name, tokens)

    def _cut(self, texts: Sequence[str]) -> list[list[str]]:
        return [list(_windows(text.encode(), self._window_bytes)) for text in texts]

    def _embed_windows(self, windows: Sequence[str]) -> Iterator[tuple[Ints, Vectors]]:
        """Windows of like length go together, so that the server pads little."""
        order = lengths_of(windows).argsort(kind="stable")
        step = min(_INPUTS, _BYTES // self._window_bytes)
        batches = [order[start : start + step] for start in range(0, len(order), step)]
        texts = ([windows[place] for place in batch.tolist()] for batch in batches)
        context = copy_context()
        pool = ThreadPoolExecutor(_CALLS_AT_ONCE, thread_name_prefix="nashduel-encoder")
        try:
            answers = pool.map(lambda batch: context.copy().run(self._ask, batch), texts)
            yield from zip(batches, answers, strict=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _ask(self, texts: list[str]) -> Vectors:
        model = {"model": self.name} if self.name else {}
        body = {"input": texts, "encoding_format": "float", **model}
        data = self._server.post("embeddings", body, _EmbeddingsResponse, stop_if_abandoned).data
        data.sort(key=lambda item: item.index)
        if [item.index for item in data] != list(range(len(texts))):
            raise UpstreamError(f"{len(data)} embeddings that do not answer the {len(texts)} texts")
        self._dimensions = self._dimensions or len(data[0].embedding)
        if not self._dimensions or {len(item.embedding) for item in data} != {self._dimensions}:
            raise UpstreamError("embeddings that are empty or of unequal length")
        with np.errstate(over="ignore"):
            vectors = np.array([item.embedding for item in data], np.float32)
        if not (np.isfinite(vectors).all() and vectors.any(axis=1).all()):
            raise UpstreamError("an embedding that is infinite or all zeros")
        return vectors


def _windows(text: bytes, size: int) -> Iterator[str]:
    """Windows of at most `size` bytes, which end before a space if their second half has one."""
    start = 0
    while start < len(text):
        end = start + size
        if end < len(text) and (space := text.rfind(b" ", start + size // 2, end + 1)) > 0:
            end = space
        # This drops a character that the end would split, and the next window starts with it.
        yield (window := text[start:end].decode(errors="ignore"))
        start += len(window.encode())
