"""The commands. Each imports its libraries only when it runs, so that help loads no JAX."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nashduel_service.cli.progress import Progress, show_progress

if TYPE_CHECKING:
    from nashduel_service.engine.engine import Engine


@contextmanager
def computing(cache_dir: Path | None) -> Iterator[tuple["Engine", Progress]]:
    """Start the engine, and show progress until the block ends. Put slow imports in the block."""
    with show_progress() as progress:
        from nashduel_service.engine.process import start_engine
        from nashduel_service.engine.settings import EngineSettings

        progress.show_compilation()
        engine = start_engine(EngineSettings(cache_dir))
        try:
            yield engine, progress
            # A large job leaves its optimised programs for the next run.
            engine.wait_for_optimised()
        finally:
            engine.cancel_optimising()


def check_output(output: Path | None, *sources: Path | None) -> list[Path]:
    """Refuse an `output` that cannot be written. Returns the `sources` that were given."""
    from nashduel_service.destination import check_destination

    given = [source for source in sources if source]
    if output:
        check_destination(output, *given)
    return given
