"""What an engine is built from. Importing this loads no JAX."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True)
class EngineSettings:
    cache_dir: Path | None = None
    """Where compiled programs are kept. By default NASHDUEL_CACHE_DIR, or the user's cache."""
    serving: bool = False
    """Whether the process is a service, which keeps to warm shapes and optimises sooner."""


class JobHints(NamedTuple):
    """What is known of a job before it starts. It changes the cost, and not the answer."""

    width: int = 0
    """For a modest job: its widest prompt's width, to which others are padded to compile less."""
    bulk: bool = False
    """Whether it is large enough to repay the compilation of a width that is not warm."""
    warm_up: bool = False
    """Whether it only compiles quick programs, so that its time earns no optimisation."""
    seconds: float | None = None
    """How long its kernels will run if optimised, where the operation can estimate that."""
