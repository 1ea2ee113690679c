"""What a judge is: it turns a prompt's responses into queries, and answers them."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nashduel_service.errors import UpstreamError
from nashduel_service.ragged import Floats, Ints
from nashduel_service.schemas.service import JudgeKind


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


class Judge(ABC):
    """What `JudgeScheduler` needs of a chat server, a reward model or a trained model."""

    kind: JudgeKind
    name: str
    reads_texts = True
    dimensions: int | None = None
    """The length of the responses' embeddings that it takes, if it takes any."""
    prompt_dimensions = 0
    concurrency = 1
    """The threads that may be in `answer` at once."""
    batch = 1
    """The batch size for `answer`, counted in calls."""

    def warm_up(self, responses: int) -> None:  # noqa: B027
        """Compile what items up to this size need. It calls no server, which may not be up yet."""

    def probe(self) -> None:  # noqa: B027
        """Prove that it can give a verdict, or raise `JudgeDownError`. `answer` does so itself."""

    @abstractmethod
    def queries(self, item: JudgeInput) -> Iterable[Query]:
        """What must be asked to compare the item's pairs."""

    @abstractmethod
    def answer(self, queries: Sequence[Query]) -> Sequence[Floats]:
        """The values of each query's cells. Raises `UpstreamError`."""


def digest(*parts: str | bytes) -> bytes:
    """SHA-256 of the parts, each prefixed by its length so that their boundaries count."""
    hashed = hashlib.sha256()
    for part in parts:
        content = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        hashed.update(len(content).to_bytes(8))
        hashed.update(content)
    return hashed.digest()
