"""Stops work that nobody waits for.

XLA cannot stop a program, so most work stops between kernel calls. A program on large matrices
can run for a minute, and so is compiled to ask the host, step by step, whether to go on.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import count
from typing import Any

import jax
import numpy as np

from nashduel import stages

abandoned: ContextVar[Callable[[], bool]] = ContextVar("abandoned", default=lambda: False)
"""Says whether the work in this context should stop."""

TICKET = jax.ShapeDtypeStruct((), np.int32)
"""A stoppable program's last argument. It names the caller, since XLA asks from its own threads."""

_tickets = count()
_running: dict[int, Callable[[], bool]] = {}


class AbandonedError(Exception):
    pass


def stop_if_abandoned() -> None:
    if abandoned.get()():
        raise AbandonedError


def stoppable(ticket: jax.Array) -> AbstractContextManager[Any]:
    """Trace a program that stops once the call with this ticket is abandoned."""
    return stages.checking(
        partial(jax.pure_callback, _go_on, jax.ShapeDtypeStruct((), bool), ticket)
    )


@contextmanager
def new_ticket() -> Iterator[np.int32]:
    """For one call of a stoppable program. Its results must be read within the block."""
    ticket = next(_tickets) % 2**31
    _running[ticket] = abandoned.get()
    try:
        yield np.int32(ticket)
    except Exception:
        stop_if_abandoned()  # XLA has wrapped the error in its own
        raise
    finally:
        del _running[ticket]


def _go_on(ticket: jax.Array, _: jax.Array) -> np.bool_:
    # After one branch of a program has stopped it, another may still ask.
    if _running.get(int(ticket), lambda: True)():
        raise AbandonedError
    return np.True_


# JAX logs every error from a callback as a failure.
logging.getLogger("jax._src.callback").addFilter(
    lambda _: not isinstance(sys.exception(), AbandonedError)
)
