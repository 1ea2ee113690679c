"""Keeps traced kernels on disk. JAX caches their compilation, but each process would trace them."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

import jax
import numpy as np
from jax import export

import nashduel as nd

Result = TypeVar("Result")

_SUFFIX = ".program"
_CHECKSUM_BYTES = 32
_KEPT_SECONDS = 30 * 24 * 3600

_directory: Path | None = None
_turns: dict[object, Lock] = {}

for _result in (nd.BradleyTerry, nd.Nash, nd.Preferences, nd.Tournament):
    export.register_namedtuple_serialization(_result, serialized_name=f"nd.{_result.__name__}")


def call(kernel: Callable[..., Result], *arguments: Any) -> Result:
    """`kernel(*arguments)`, from the compilation cache's directory if it has been traced before.

    Texts are static arguments, and the rest arrays or numbers.
    """
    if not _directory:
        return kernel(*arguments)
    given = [x if isinstance(x, str | jax.Array) else np.asarray(x) for x in arguments]
    shapes = tuple(x if isinstance(x, str) else (x.shape, x.dtype) for x in given)
    key = kernel, shapes, jax.dtypes.canonicalize_dtype(float)
    with _turns.setdefault(key, Lock()):  # a second thread waits, and does not compile it too
        program = _program(*key)
    result: Result = program(*(x for x in given if not isinstance(x, str)))
    return result


def keep_in(directory: Path) -> None:
    """Whoever can write to `directory` can run code in this process."""
    global _directory
    _directory = directory


@cache
def _program(
    kernel: Callable[..., Any], shapes: tuple[Any, ...], precision: np.dtype[Any]
) -> Callable[..., Any]:
    assert _directory
    name = repr((_version(), kernel.__name__, shapes, precision)).encode()
    path = _directory / (hashlib.sha256(name).hexdigest() + _SUFFIX)
    serialised = _read(path)
    if serialised is None:
        serialised = bytes(_trace(kernel, shapes).serialize())
        _write(path, serialised)
    exported = export.deserialize(bytearray(serialised))
    return jax.jit(exported.call).lower(*exported.in_avals).compile()


def _trace(kernel: Callable[..., Any], shapes: tuple[Any, ...]) -> export.Exported:
    def with_texts(*arrays: jax.Array) -> Any:
        rest = iter(arrays)
        return kernel(*(x if isinstance(x, str) else next(rest) for x in shapes))

    arrays = (x for x in shapes if not isinstance(x, str))
    specimens = (jax.ShapeDtypeStruct(s, jax.dtypes.canonicalize_dtype(t)) for s, t in arrays)
    return export.export(jax.jit(with_texts))(*specimens)


@cache
def _version() -> str:
    """Changes with anything that could change a program."""
    sources = sorted(Path(nd.__file__).parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    return f"{jax.__version__} {jax.default_backend()} {digest.hexdigest()}"


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, serialised = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(serialised).digest() == checksum:
            return serialised
    return None


def _write(path: Path, serialised: bytes) -> None:
    """A full disk only costs the next process its time. A part of a file fails its checksum."""
    with suppress(OSError):
        for old in path.parent.glob(f"*{_SUFFIX}"):
            if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
                old.unlink()
        path.write_bytes(hashlib.sha256(serialised).digest() + serialised)
