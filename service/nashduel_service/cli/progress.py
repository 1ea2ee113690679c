"""A progress bar on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

_QUIET_SECONDS = 0.5


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Takes a stage and the share of it that is done. It shows on a terminal, for a long run."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda *_: None
        return

    from rich.progress import Progress

    bar = Progress(console=console, transient=True, redirect_stdout=False)
    tasks, start = {}, time.monotonic()

    def advance(stage: str, share: float) -> None:
        if stage not in tasks:
            tasks[stage] = bar.add_task(stage, total=1)
        bar.update(tasks[stage], completed=share)
        if time.monotonic() > start + _QUIET_SECONDS:
            bar.start()

    try:
        yield advance
    finally:
        bar.stop()
