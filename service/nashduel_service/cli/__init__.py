"""The command line: its commands, and how a run starts and ends."""

import atexit
import errno
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from nashduel_service.cli.commands.diversity import diversity
from nashduel_service.cli.commands.export import export
from nashduel_service.cli.commands.inspect import inspect
from nashduel_service.cli.commands.judge import judge
from nashduel_service.cli.commands.labellers import labellers
from nashduel_service.cli.commands.leaderboard import leaderboard
from nashduel_service.cli.commands.operations import COMMANDS
from nashduel_service.cli.commands.plan import plan
from nashduel_service.cli.commands.serve import openapi, serve
from nashduel_service.cli.commands.simulate import simulate
from nashduel_service.cli.commands.train import train
from nashduel_service.cli.render.text import printable
from nashduel_service.errors import InputError, JudgeDownError
from nashduel_service.installation import require_full_package

app = typer.Typer(
    help="Nash policies, Bradley–Terry diagnostics and alignment targets for preference data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for name, command in COMMANDS.items():
    app.command(name)(command)
for command in (
    *(diversity, export, inspect, labellers, plan, leaderboard),
    *(simulate, train, judge, serve, openapi),
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(version("nashduel"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None: ...


def main() -> None:
    # The engine spreads chunks over the cores, and on a busy machine OpenBLAS's own threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and decoding make many objects and few cycles; at exit, none is worth a search.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115  (it was closed)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="nashduel: %(message)s", handlers=[_CurrentStderr()])
    try:
        require_full_package("the command line")
    except ImportError as error:
        _fail(error, 1)
    try:
        with _exit_on_sigterm(), _checked_stdout():
            app()
    except InputError as error:
        _fail(error, 2)
    except JudgeDownError as error:
        _fail(error, 1)


def _fail(cause: object, status: int) -> NoReturn:
    print(f"nashduel: {printable(str(cause))}", file=sys.stderr)
    sys.exit(status)


class _CurrentStderr(logging.Handler):
    """Looks `sys.stderr` up each time, so that a warning is printed above the progress line."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM, so that temporary files are removed. A second one ends it at once."""

    def stop(number: int, _: object) -> NoReturn:
        signal.signal(number, signal.SIG_DFL)
        sys.exit(128 + number)

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _checked_stdout() -> Iterator[None]:
    """Report a full disk in one line. A closed pipe, as after `| head`, needs no message."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE):
            raise
        # Python flushes again as it exits, and would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.EPIPE:
            sys.exit(1)
        _fail(f"{error.filename or 'the output'} cannot be written: {error.strerror}", 1)
