"""A computation that takes no prompts: one request, and one response."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from nashduel_service.operations.options import Parameters
from nashduel_service.operations.results import Schema

RequestT = TypeVar("RequestT", bound=Parameters)


@dataclass(frozen=True)
class Call(Generic[RequestT]):
    description: str
    request: type[RequestT]
    """Its `parse` takes the decoded body, and raises `InputError`."""
    response: type[Schema]
    run: Callable[[RequestT], Schema]
    """Computes, so it belongs on a worker thread."""
    cost: Callable[[RequestT], float]
    """In matrix cells of `analyze`: a prompt of 8 responses costs 64."""
    examples: Mapping[str, Mapping[str, Any]]
    """Request bodies for the published schema, by name."""
    check_cost: Callable[[RequestT, int], None] | None = None
    """Refuses a request that costs more than a limit, with a remedy of the call's own."""
