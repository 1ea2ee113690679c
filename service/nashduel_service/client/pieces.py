"""Prompts as JSON, cut into requests that fit the service's limits."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from nashduel_service.client.schema import Prompt, StatedLimits
from nashduel_service.errors import Fault, InputError

# Well below the default limits: such a piece takes seconds, so replicas share a job and a retry
# loses little.
_BYTES = 8 * 2**20
_CELLS = 2**21
_SCALARS = frozenset({float, int, bool, str, type(None), msgspec.Raw})


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


_encoder = msgspec.json.Encoder(enc_hook=_plain)


def encode(value: object, prompt: int | None = None) -> bytes:
    """JSON, with arrays and tensors as lists, and NaN as null."""
    try:
        text = _encoder.encode(value)
    except (TypeError, UnicodeEncodeError) as error:
        raise InputError(Fault(str(error), prompt=prompt)) from None
    # The encoder writes infinity as null too, which a request takes for missing, or the default.
    if b"null" in text and isinstance(value, Mapping):
        for field, item in value.items():
            if _holds_infinity(item):
                raise InputError(Fault("an infinity cannot be sent as JSON", field, prompt=prompt))
    return text


def _holds_infinity(value: Any) -> bool:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return isinstance(value, float) and math.isinf(value)
    if _SCALARS.issuperset(map(type, value)):
        return math.inf in value or -math.inf in value
    return any(map(_holds_infinity, value))


class Piece(NamedTuple):
    start: int
    """The caller's index of its first prompt."""
    texts: list[bytes]
    options: Mapping[str, Any]

    def body(self) -> bytes:
        return encode({**self.options, "prompts": list(map(msgspec.Raw, self.texts))})

    def halves(self) -> tuple["Piece", "Piece"]:
        half = len(self.texts) // 2
        first = self._replace(texts=self.texts[:half])
        return first, self._replace(start=self.start + half, texts=self.texts[half:])


def cut(
    prompts: Iterable[Prompt], options: Mapping[str, Any], limits: StatedLimits, batch_size: int
) -> Iterator[Piece]:
    """At least one piece. Prompts are read only as their pieces are needed."""
    piece, size, cells = Piece(0, [], options), 0, 0
    most_prompts = min(limits["prompts"], batch_size)
    most_bytes = min(limits["body_bytes"], _BYTES) - len(piece.body())
    most_cells = min(limits["matrix_cells"], _CELLS)
    for index, prompt in enumerate(prompts):
        text = encode(prompt, index)
        own_size, own_cells = len(text) + len(b","), _responses_at_a_glance(prompt) ** 2
        size, cells = size + own_size, cells + own_cells
        full = len(piece.texts) == most_prompts or size > most_bytes or cells > most_cells
        if full and piece.texts:
            yield piece
            piece, size, cells = Piece(index, [], options), own_size, own_cells
        piece.texts.append(text)
    yield piece


def _responses_at_a_glance(prompt: Any) -> int:
    """It may be too few. Only the service counts work, and a piece that it refuses is halved."""
    try:
        for name in ("responses", "texts", "wins", "probabilities"):
            if (listed := prompt.get(name)) is not None:
                return len(listed)
        for name in ("rankings", "scores"):
            if (lines := prompt.get(name)) is not None:
                return len(lines[0])
    except (AttributeError, LookupError, TypeError):
        pass  # The service will say what is wrong with it.
    return 0
