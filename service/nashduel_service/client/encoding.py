"""A caller's prompts and options as JSON."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from nashduel_service.errors import Fault, InputError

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
