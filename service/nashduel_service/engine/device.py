"""What the device can do, and numbers in the precision that it has."""

from dataclasses import dataclass
from functools import cache

import jax
import numpy as np
from numpy.typing import NDArray

from nashduel_service.ragged import Floats

_TIE = 1e-12
# Far enough from underflow that halving it, or dividing it by a total, leaves it positive.
_LEAST_WIN = np.float32(1e-20)


@dataclass(frozen=True)
class Device:
    platform: str
    float64: bool
    chunk_cells: int
    """The size of a long chunk's matrices, which bounds the memory of a kernel call."""


@cache
def default_device() -> Device:
    platform = jax.default_backend()
    chunk_cells = 2**16 if platform == "cpu" else 2**22
    return Device(platform, float64=platform != "tpu", chunk_cells=chunk_cells)


def compute_in_calling_thread() -> None:
    """Spare small CPU kernels a hand-over to another thread, which costs more than they do.

    This changes JAX's global settings, and works only before the device's first use.
    """
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def computes_in_calling_thread() -> bool:
    """If not, kernels called from several threads share XLA's pool, which has been seen to hang."""
    return not jax.config.values["jax_cpu_enable_async_dispatch"]


def narrow_wins(wins: Floats) -> NDArray[np.float32]:
    """Matrices of wins in float32, with the same majorities, ties and non-zero entries."""
    against = wins.swapaxes(-1, -2)
    decided = np.abs(wins - against) >= 2 * _TIE * (wins + against)
    narrow = np.where(decided, wins, (wins + against) / 2).astype(np.float32)
    narrow = np.where(wins > 0, np.maximum(narrow, _LEAST_WIN), narrow)
    levelled = decided & (wins > against) & (narrow == narrow.swapaxes(-1, -2))
    return np.where(levelled, np.nextafter(narrow, np.float32(np.inf)), narrow)
