"""What is wrong with an input, and where."""

import re
from dataclasses import dataclass
from http import HTTPStatus

_LONGEST_QUOTE = 60
# How the fault of a prompt with no verdict begins. The trainers' rewards look for it.
NO_VERDICT = "the judge gave no verdict"
_REFUSED_INPUT = {
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
}
# llama.cpp says this with status 500.
_TOO_LARGE = re.compile(
    r"\b(input|prompt|request|message) (\S+ ){0,3}too (large|long)", re.IGNORECASE
)


@dataclass(frozen=True)
class Fault:
    """A cause with its remedy, and as much of its place as is known."""

    message: str
    field: str | None = None
    prompt: int | None = None
    id: str | None = None
    row: int | None = None

    def __str__(self) -> str:
        place = []
        if self.row is not None:
            place.append(f"row {self.row}")
        if self.id is not None:
            place.append(f"prompt {quote(self.id)}")
        elif self.prompt is not None and self.row is None:
            place.append(f"prompts[{self.prompt}]")
        if self.field is not None:
            place.append(self.field)
        return f"{', '.join(place)}: {self.message}" if place else self.message


class InputError(ValueError):
    """The input cannot be used as it stands. `fault` says where and why."""

    def __init__(self, fault: Fault | str, source: str | None = None) -> None:
        self.fault = Fault(fault) if isinstance(fault, str) else fault
        self.source = source
        super().__init__(f"{source}: {self.fault}" if source else str(self.fault))

    def __reduce__(self) -> tuple[type, tuple[Fault, str | None]]:
        """The fault keeps its place when the error comes from another process."""
        return InputError, (self.fault, self.source)


class JudgeDownError(Exception):
    """The judge cannot be used at all. The message holds no key, and no other caller's text."""

    def __str__(self) -> str:
        return f"the judge is not working: {super().__str__()}"


class UpstreamError(Exception):
    """The server gave no usable answer. The message holds no key, address or caller's text."""

    def __init__(self, message: str, status: int | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.detail = detail
        """The server's own words, without the key. They may quote the input: keep out of logs."""

    @property
    def refused_input(self) -> bool:
        """The server works, and will not take this input, as when it is too long."""
        if self.status == HTTPStatus.INTERNAL_SERVER_ERROR:
            return bool(_TOO_LARGE.search(self.detail))
        return self.status in _REFUSED_INPUT

    @property
    def explained(self) -> str:
        """The message with the server's words."""
        return f"{self} ({self.detail})" if self.detail else str(self)

    @property
    def for_sender(self) -> str:
        """The message for the caller. A 5xx body is left out: it could quote another caller."""
        failing = (self.status or 0) >= HTTPStatus.INTERNAL_SERVER_ERROR and not self.refused_input
        return str(self) if failing else self.explained


class FormatError(UpstreamError):
    """The server answered, but not with the fields that its protocol has."""


def shorten(text: str, length: int = _LONGEST_QUOTE) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def quote(value: object) -> str:
    """A user's text as part of a message: short, quoted and without control characters."""
    return repr(shorten(str(value)))
