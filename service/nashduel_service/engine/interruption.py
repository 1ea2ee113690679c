"""Stops work that nobody waits for. A kernel call cannot be stopped, so this acts between them."""

from collections.abc import Callable
from contextvars import ContextVar

abandoned: ContextVar[Callable[[], bool]] = ContextVar("abandoned", default=lambda: False)
"""Says whether the work in this context should stop."""


class AbandonedError(Exception):
    pass


def stop_if_abandoned() -> None:
    if abandoned.get()():
        raise AbandonedError
