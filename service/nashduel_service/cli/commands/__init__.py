"""The commands. Each imports its libraries only when it runs, so that help loads no JAX."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nashduel_service.cli import flags
from nashduel_service.cli.progress import Progress, show_progress
from nashduel_service.errors import InputError

if TYPE_CHECKING:
    from nashduel_service.engine.engine import Engine
    from nashduel_service.library import Input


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


def file_input(
    file: list[Path],
    column: list[str] | None,
    outcome: list[str] | None,
    encoding: str,
    progress: Callable[[str, float], None],
) -> "Input":
    """FILE, to be read as the flags of those names say."""
    from nashduel_service.library import Input

    columns, outcomes = flags.roles("--column", column), flags.outcomes(outcome)
    return Input(file, columns, encoding, progress, outcomes=outcomes)


def responses_input(file: Path | None, column: list[str] | None, encoding: str) -> "Input | None":
    """--responses, to be read as --responses-column says."""
    from nashduel_service.library import Input

    if column and not file:
        raise InputError("--responses-column needs --responses; for FILE itself, use --column")
    return Input(file, flags.roles("--responses-column", column), encoding) if file else None
