"""What a judge is: it turns a prompt's responses into queries, and answers them."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from nashduel_service.errors import JudgeDownError, UpstreamError
from nashduel_service.ragged import Floats, Ints
from nashduel_service.schemas.service import JudgeKind

Found = TypeVar("Found")

PROBE = "What is the capital of Peru?", "Lima is the capital of Peru.", "Peru has no capital."
"""A prompt and two responses, on which a server must work before it judges anything."""


class Context(NamedTuple):
    """What a judge is told beside the responses. Each is a field of a prompt."""

    prompt: str
    rubric: str = ""
    reference_answer: str = ""


@dataclass(frozen=True)
class JudgeInput:
    """One prompt with its distinct responses, as texts or else as embeddings."""

    context: Context
    texts: Sequence[str]
    pairs: Ints
    """The pairs to compare, one a row: the response to show first, and the other."""
    embeddings: Floats | None = None
    prompt_embedding: Floats | None = None

    def __len__(self) -> int:
        return len(self.texts if self.embeddings is None else self.embeddings)


class Query(NamedTuple):
    """The unit of caching: an ordered pair, a reward model's text, or a trained model's prompt."""

    key: bytes
    """The cache key: a hash of every input to the answer, including the judge."""
    content: Any
    """What its own judge needs to answer it."""
    cells: int | slice
    """What the answer fills: cells of the item's flat matrix or, for a reward model, its scores."""
    calls: int = 1


class UnjudgedError(UpstreamError):
    """The judge works, but refused a query or gave it no verdict."""

    def __init__(self, cause: UpstreamError, accepted: Mapping[str, bool]) -> None:
        super().__init__(str(cause), cause.status, cause.detail)
        self.accepted = accepted
        """For each of the query's texts, whether the judge takes it on its own."""


class QueryFailure(NamedTuple):
    """Why a query has no answer."""

    cause: str
    """A message that is safe to show to the caller who asked."""
    accepted: Mapping[str, bool]
    """As in `UnjudgedError`. It is empty if the texts were not to blame."""


class Judge(Protocol):
    """What `JudgeScheduler` needs of a chat server, a reward model or a trained model."""

    kind: JudgeKind
    name: str
    reads_texts: bool
    dimensions: int | None
    """The length of the embeddings that it takes, if it takes any."""
    prompt_dimensions: int
    concurrency: int
    """The threads that may be in `answer` at once."""
    batch: int
    """The batch size for `answer`, counted in calls."""

    def warm_up(self, responses: int) -> None:
        """Compile what items up to this size need. It calls no server, which may not be up yet."""

    def probe(self) -> None:
        """Prove that it can give a verdict, or raise `JudgeDownError`. `answer` does so itself."""

    def queries(self, item: JudgeInput) -> Iterable[Query]: ...

    def answer(self, queries: Sequence[Query]) -> Sequence[Floats]:
        """The values of each query's cells. Raises `UpstreamError`."""


class Probe(Generic[Found]):
    """Finds out once how a server must be called. After a failure, the next caller tries again."""

    def __init__(self, negotiate: Callable[[], Found]) -> None:
        self._negotiate, self._lock = negotiate, threading.Lock()
        self._found: Found | None = None
        self._cause, self._failures = "", 0

    def __call__(self) -> Found:
        """What the probe found. Raises `JudgeDownError`."""
        if self._found is not None:
            return self._found
        failures = self._failures
        with self._lock:
            # Threads that waited here for a probe which failed share its result.
            if self._found is None and self._failures == failures:
                try:
                    self._found = self._negotiate()
                except UpstreamError as error:
                    # The probe holds no caller's text, so anyone may see the server's words.
                    self._cause, self._failures = error.explained, failures + 1
            if self._found is None:
                raise JudgeDownError(self._cause)
            return self._found


@contextmanager
def as_outage() -> Iterator[None]:
    """For a call with the probe's texts, whose failure means that the judge is down."""
    try:
        yield
    except UpstreamError as error:
        raise JudgeDownError(error.for_sender) from None


def digest(*parts: str | bytes) -> bytes:
    """SHA-256 of the parts, each prefixed by its length so that their boundaries count."""
    hashed = hashlib.sha256()
    for part in parts:
        content = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        hashed.update(len(content).to_bytes(8))
        hashed.update(content)
    return hashed.digest()
