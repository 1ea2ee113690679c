"""What each platform is good at: the one place that chooses precision, layout and chunk size."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import jax

import nashduel as nd

# Reading these takes a tenth as long as setting them, which matters to a small kernel call.
_debugging_aids = attrgetter(
    "jax_debug_nans",
    "jax_debug_infs",
    "jax_disable_jit",
    "jax_transfer_guard_host_to_device",
    "jax_transfer_guard_device_to_host",
)


class Device(NamedTuple):
    platform: str
    float64: bool
    layout: Literal["cache", "wide"]
    chunk_cells: int
    """The size of a long chunk's matrices, which bounds the memory of a kernel call."""
    shards: int = 1
    """How many of these share a long chunk."""

    @property
    def devices(self) -> list[Any]:
        return list(jax.local_devices(backend=self.platform)[: self.shards])

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The settings are local to the thread, so enter this where kernels are called."""
        place = None if self.platform == jax.default_backend() else self.platform
        with self.running(), nd.layout(self.layout), jax.default_device(place):
            yield

    def running(self) -> Any:
        """The context of a compiled program. A caller's debugging aids would trip on padding."""
        if not any(_debugging_aids(jax.config)):
            return jax.enable_x64(self.float64)
        return self._without_debugging_aids()

    @contextmanager
    def _without_debugging_aids(self) -> Iterator[None]:
        with (
            jax.enable_x64(self.float64),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.disable_jit(False),
            jax.transfer_guard_host_to_device("allow"),
            jax.transfer_guard_device_to_host("allow"),
        ):
            yield


HOST = Device("cpu", float64=True, layout="cache", chunk_cells=2**16)
_GPU = Device("gpu", float64=True, layout="wide", chunk_cells=2**18)
PLATFORMS = {"cpu": HOST, "gpu": _GPU, "tpu": _GPU._replace(platform="tpu", float64=False)}


@cache
def default_device() -> Device:
    platform = jax.default_backend()
    suited = PLATFORMS.get(platform, PLATFORMS["tpu"])
    return suited._replace(platform=platform, shards=jax.local_device_count())
