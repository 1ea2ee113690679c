"""The running command's flags, from which others on the same input are written for a shell."""

import os
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from nashduel_service.readers.formats.unpack import STANDARD_INPUT
from nashduel_service.report.findings import Step

_NOT_REPEATED = {"file", "output", "report", "as_json", "cache_dir"}
_PIPE_FOLDERS = ("/dev", "/dev/fd", "/proc/self/fd")
_PATHS = ("responses", "model", "encoder_dir")


@dataclass(frozen=True)
class Invocation:
    """The command that is running, from which to write others."""

    flags: Mapping[str, Any]
    """Its parameters by name, as they were typed."""
    for_page: bool = False
    """A page is passed on, so its commands run in the input's folder and name none above it. They
    also leave out a server's address."""

    def step(
        self, why: str, command: str, *words: str, keeping: Collection[str] | None = None
    ) -> Step:
        """A command on the same input.

        Args:
            why: What it is for, in a sentence.
            command: Its name.
            words: Its own flags, not yet quoted.
            keeping: The running command's flags that it shares; by default all but the outputs.
        """
        files = [STANDARD_INPUT if _is_piped(x) else self._path(x) for x in self._files]
        if STANDARD_INPUT in files:
            why += " Pipe the same input into it."
        names = [name for name in self.flags if name not in _NOT_REPEATED]
        kept = (x for name in names if keeping is None or name in keeping for x in self._flag(name))
        return Step(why, [*map(shell_word, ("nashduel", command, *files, *kept, *words))])

    def wrote(self, otherwise: str | None = None) -> list[str]:
        """A note on each file that the command wrote, or on how to get one."""
        notes = [f"Wrote {path}." for path in map(self.flags.get, ("output", "report")) if path]
        return [*notes, otherwise] if otherwise and not self.flags.get("output") else notes

    def new_file(self, stem: str, suffix: str) -> str:
        """A name for an output that replaces nothing, and does not become a shard of the input."""
        folder = self._folder if self.for_page else Path.cwd()
        above = "../" * (folder in map(_absolute, self._files))
        names = (f"{above}{stem}{f'-{k}' * (k > 1)}{suffix}" for k in count(1))
        return next(name for name in names if not os.path.lexists(folder / name))

    @property
    def _files(self) -> list[str]:
        return list(map(str, self.flags["file"]))

    @cached_property
    def _folder(self) -> Path:
        folders = [_absolute(x).parent for x in self._files if not _is_piped(x)]
        return Path(os.path.commonpath(folders)) if folders else Path.cwd()

    def _path(self, typed: str) -> str:
        if self.for_page:
            path = _absolute(typed)
            inside = path.is_relative_to(self._folder)
            typed = str(path.relative_to(self._folder)) if inside else path.name
        return f"./{typed}" if typed.startswith("-") else typed

    def _flag(self, name: str) -> Iterator[str]:
        flag, given = f"--{name.replace('_', '-')}", self.flags[name]
        is_default = (name, given) == ("encoding", "utf-8")
        is_private = self.for_page and name == "encoder_url"
        if given is True:
            yield flag
        elif given is False:
            yield from ["--no-misfit"] * (name == "misfit")
        elif not (is_default or is_private):
            for value in given if isinstance(given, list | tuple) else [given]:
                if value is not None:
                    yield from (flag, self._path(str(value)) if name in _PATHS else str(value))


def _absolute(typed: str) -> Path:
    # `resolve` would follow a link to a file of another name.
    return Path(os.path.abspath(typed))  # noqa: PTH100


def _is_piped(typed: str) -> bool:
    """Standard input, or the name that a shell gave to a pipe."""
    return typed == STANDARD_INPUT or str(Path(typed).parent) in _PIPE_FOLDERS


def shell_word(text: str) -> str:
    r"""One word of a command. What cannot be printed is written as bytes, for bash and zsh.

    >>> print(shell_word("my $votes.csv"), shell_word("it's\n"))
    'my $votes.csv' $'it\x27s\x0a'
    """
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        c if c.isprintable() and c not in "'\\!" else "".join(f"\\x{x:02x}" for x in os.fsencode(c))
        for c in text
    )
    return f"$'{''.join(escaped)}'"
