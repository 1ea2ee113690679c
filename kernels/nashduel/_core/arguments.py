"""What the library's argument names mean, and the checks that follow from that."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import jax
import numpy as np
from jax import Array

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Range:
    description: str
    holds: Callable[[float], bool]


FINITE = Range("finite", math.isfinite)
POSITIVE = Range("positive and finite", lambda x: 0 < x < math.inf)
NON_NEGATIVE = Range("at least 0 and finite", lambda x: 0 <= x < math.inf)
PROBABILITY = Range("from 0 to 1", lambda x: 0 <= x <= 1)


@dataclass(frozen=True)
class Spec:
    axes: str | None = ""
    """The axes of one problem, after the batch's. None for an argument that all problems share."""
    allowed: Range | None = None
    """Checked for a plain number. In an array, a bad value gives NaN for its own problem."""
    integer: type[np.integer] | None = None
    """The type that an index or a number of steps must fit. Other integers may become floats."""
    or_scalar: bool = False
    """Whether one number may stand for every entry."""


MATRIX, VECTOR, SCALAR, SHARED = Spec("n n"), Spec("n"), Spec(), Spec(None)
POSITIVE_SCALAR = Spec("", POSITIVE)

SPECS = {
    **dict.fromkeys(["p", "wins", "payoff", "observed"], MATRIX),
    **dict.fromkeys(["mask", "rewards", "policy", "opponent", "start", "lengths"], VECTOR),
    **dict.fromkeys(["log_policy", "log_reference", "log_target"], VECTOR),
    **dict.fromkeys(["tau", "alpha", "beta", "prior"], Spec("", NON_NEGATIVE)),
    **dict.fromkeys(["tolerance", "min_verdicts"], Spec("", NON_NEGATIVE)),
    **dict.fromkeys(["epsilon", "length_penalty"], Spec("", FINITE)),
    **dict.fromkeys(["max_steps", "start_step", "rounds"], Spec("", NON_NEGATIVE, np.int32)),
    **dict.fromkeys(["count", "trials"], Spec(None, NON_NEGATIVE, np.int32)),
    **dict.fromkeys(["responses", "labellers", "samples"], Spec(None, POSITIVE, np.int32)),
    **dict.fromkeys(["size", "resamples"], Spec(None, POSITIVE, np.int32)),
    "first": Spec(None, NON_NEGATIVE, np.uint32),
    "log_alpha": Spec("", Range("the logarithm of a probability, so at most 0", lambda x: x <= 0)),
    "ties": Spec("n n", NON_NEGATIVE, or_scalar=True),
    "step_size": POSITIVE_SCALAR,
    "key": SCALAR,
}
"""An argument with another name is `SHARED`, unless its function says otherwise."""


def from_host(name: str, value: Any, spec: Spec) -> Any:
    """Check a Python or NumPy argument, before JAX narrows its integers to 32 bits."""
    if spec.axes is None and isinstance(value, tuple):
        return jax.tree.map(_widen, value)
    if value is None or any(isinstance(x, Array) for x in jax.tree.leaves(value)):
        return value
    if spec == SHARED:
        return value
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        raise ValueError(f"{name} must hold numbers of at most 64 bits, not {array.dtype}")
    if spec.allowed and array.ndim == 0 and not spec.allowed.holds(array.item()):
        raise ValueError(f"{name} must be {spec.allowed.description}, not {value}")
    if spec.integer:
        if not _fits(array, spec.integer):
            raise ValueError(f"{name} must fit in {spec.integer.__name__}")
        # A Python number keeps its weak type, and stays hashable for a static argument.
        return value if array.ndim == 0 else array
    widened = _widen(array, is_wins=name == "wins")
    return value if widened is array and array.ndim == 0 else widened


def batch_shapes(
    arrays: Mapping[str, Array | np.ndarray], specs: Mapping[str, Spec]
) -> dict[str, Shape]:
    """Each array's batch dimensions. Raises `ValueError` for a shape that does not fit."""
    sizes: dict[str, int] = {}
    batches = {}
    for name, array in arrays.items():
        spec = specs[name]
        labels = [] if spec.or_scalar and not array.ndim else (spec.axes or "").split()
        known = ", ".join(f"{x} = {sizes[x]}" for x in dict.fromkeys(labels) if x in sizes)
        rank = array.ndim - len(labels)
        if rank < 0 or any(
            not 0 < size == sizes.setdefault(label, size)
            for label, size in zip(labels, array.shape[rank:], strict=True)
        ):
            wanted = f"(..., {', '.join(labels)}) with {known or 'no empty axis'}"
            raise ValueError(f"{name} must have shape {wanted}, not {array.shape}")
        batches[name] = array.shape[:rank]

    for (name, own), (other, theirs) in permutations(batches.items(), 2):
        clash = any(1 != a != b != 1 for a, b in zip(own[::-1], theirs[::-1], strict=False))
        # (8,) and (8, 1) would broadcast to every pair of entries, which is seldom what was meant.
        column = own != theirs == own + (1,) * (len(theirs) - len(own)) and math.prod(own) > 1
        if clash or (column and np.broadcast_shapes(own, theirs) not in batches.values()):
            advice = "" if clash else "; drop the last batch axis, or give both as many axes"
            raise ValueError(
                f"{other} has batch shape {theirs}, which does not match {own} of {name}{advice}"
            )
    return batches


def _fits(array: np.ndarray, dtype: type[np.integer]) -> bool:
    limits = np.iinfo(dtype)
    return bool(limits.min <= array.min(initial=0) and array.max(initial=0) <= limits.max)


def _widen(value: Any, is_wins: bool = False) -> Any:
    """Integers as floats, if JAX would wrap them around."""
    if jax.enable_x64.value or not isinstance(value, int | np.integer | np.ndarray):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "iu" or array.itemsize < 8 or _fits(array, np.int32):
        return value
    floats = array.astype(np.float32)
    if is_wins and array.ndim > 1 and array.shape[-1] == array.shape[-2]:
        # Rounding must not turn a narrow majority into a tie.
        lost = (array > array.mT) & (floats == floats.mT)
        return np.where(lost, np.nextafter(floats, np.float32(np.inf)), floats)
    return floats
