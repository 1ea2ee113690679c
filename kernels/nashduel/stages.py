"""Control of solvers from the host, for a service that must start soon and stop soon.

`nashduel.nash` is one program, most of which handles cases that a given batch seldom has. That is
the fastest to run. `nash` here compiles a stage only if some problem needs it, and is the fastest
to start. `checking` lets the host stop a long program.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nashduel._core import batching
from nashduel._core.control import checking
from nashduel._nash import symmetric
from nashduel._nash.solver import Nash, solve

__all__ = ["checking", "nash"]


def nash(
    call: Callable[..., Any],
    p: NDArray[np.floating],
    log_reference: ArrayLike | None = None,
    tau: ArrayLike = 0.0,
    mask: ArrayLike | None = None,
    max_steps: ArrayLike = symmetric.MAX_STEPS,
) -> Nash:
    """`nashduel.nash`, one stage at a time. The answer is the same, to rounding.

    Args:
        call: Runs `stage(*arguments)` and returns NumPy arrays. Every array has the batch first,
            and its length varies from call to call.
        p: Shape (batch, n, n). This and the other arguments are those of `nashduel.nash`.
        log_reference: Shape (batch, n).
        tau: Shape (batch,), or a scalar.
        mask: Shape (batch, n).
        max_steps: Shape (batch,), or a scalar.

    Returns:
        A `Nash` of NumPy arrays.
    """

    def redo_where(needed: Any, results: Any, kernel: Any, *arrays: Any, lanes: int) -> Any:
        rows = np.flatnonzero(needed)
        if not len(rows):
            return results
        parts = call(partial(_on_batch, kernel), *batching.tree_map(lambda x: x[rows], arrays))
        return batching.tree_map(partial(_replace_rows, rows), results, parts)

    def full(values: ArrayLike, rank: int, dtype: Any) -> Any:
        return np.broadcast_to(np.asarray(values, dtype), p.shape[:rank])

    arrays = [
        p,
        full(0 if log_reference is None else log_reference, 2, p.dtype),
        full(tau, 1, p.dtype),
        full(True if mask is None else mask, 2, bool),
        full(max_steps, 1, np.int32),
    ]
    known = call(symmetric.by_condorcet_winner, *arrays)
    return solve(symmetric.game, arrays, known, ~known.converged, redo_where)


def _on_batch(kernel: Callable[..., Any], *arrays: Any) -> Any:
    return batching.map_chunks(kernel, *arrays, lanes=len(arrays[0][0]))


def _replace_rows(rows: NDArray[np.intp], whole: NDArray[Any], part: NDArray[Any]) -> NDArray[Any]:
    replaced = whole.copy()
    replaced[rows] = part
    return replaced
