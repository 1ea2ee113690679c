"""Opens a path as seekable, decompressed bytes, and reads those as blocks of text."""

import gzip
import io
import math
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from nashduel_service.errors import InputError, quote

STANDARD_INPUT = "-"
# Real data shrink by a factor of tens, and a file made to fill a disk by a thousand or more.
MAX_EXPANSION = 500
HARMLESS_BYTES = 256 * 2**20
MAX_ROW_CHARACTERS = 64 * 2**20
BLOCK_CHARACTERS = 4 * 2**20


def check_expansion(unpacked: int, packed: int) -> None:
    """Refuse a decompression bomb."""
    if unpacked > max(HARMLESS_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"unpacks to over {HARMLESS_BYTES >> 20} MiB and over {MAX_EXPANSION} times its size, "
            "which is the limit; if it is genuine, save it as plain CSV or JSON Lines"
        )


def bare_name(path: Path) -> Path:
    """A file's name in lower case and without `.gz`, so that its suffix is that of its format."""
    return Path(path.name.lower().removesuffix(".gz"))


def size_of(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


@contextmanager
def open_plain(path: Path, max_unpacked: float = math.inf) -> Iterator[IO[bytes]]:
    """Pipes and gzip go through a temporary file, so that every format can seek."""
    with ExitStack() as stack:
        try:
            piped = str(path) == STANDARD_INPUT
            file: IO[bytes] = sys.stdin.buffer if piped else stack.enter_context(path.open("rb"))
            if piped or not file.seekable():
                pipe, file = file, stack.enter_context(TemporaryFile())
                shutil.copyfileobj(pipe, file)
            if peek(file, 2) == b"\x1f\x8b":
                packed, file = file, stack.enter_context(TemporaryFile())
                _gunzip(packed, file, max_unpacked)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InputError("the gzip data are damaged or cut short") from None
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}") from None
        yield file


def peek(file: IO[bytes], size: int) -> bytes:
    file.seek(0)
    start = file.read(size)
    file.seek(0)
    return start


def _gunzip(packed: IO[bytes], plain: IO[bytes], limit: float) -> None:
    with gzip.open(packed) as stream:
        while plain.tell() < limit and (content := stream.read(2**20)):
            plain.write(content)
            check_expansion(plain.tell(), packed.tell())


class TextReader:
    """A file's text, with any line ends as `\\n`. Readers take it from the front of `ahead`."""

    def __init__(self, file: IO[bytes], encoding: str, advance: Callable[[float], None]) -> None:
        self._file, self._encoding, self._advance = file, encoding, advance
        try:
            self._stream = io.TextIOWrapper(file, encoding)
        except LookupError:
            message = f"{quote(encoding)} is not an encoding; try cp1252 or utf-16"
            raise InputError(message) from None
        self.ahead = self._read().removeprefix("\ufeff")

    def keep_line_ends(self) -> None:
        """Start again, with line ends as they are written, since a quoted cell may hold any."""
        self._stream.seek(0)
        self._stream.reconfigure(newline="")
        self.ahead = self._read().removeprefix("\ufeff")

    def blocks(self, end_of_rows: Callable[[str], int], remedy: str) -> Iterator[str]:
        """The rest of the text, cut where `end_of_rows` finds the last whole row to end."""
        while more := self._read(len(self.ahead) // 2):
            if end := end_of_rows(self.ahead):
                yield self.ahead[:end]
            elif len(self.ahead) > MAX_ROW_CHARACTERS:
                raise InputError(f"has a row of over {MAX_ROW_CHARACTERS:,} characters; {remedy}")
            self.ahead = self.ahead[end:] + more
        yield self.ahead

    def whole(self, limit: int, remedy: str) -> str:
        self.ahead += self._read(limit)
        if len(self.ahead) > limit:
            raise InputError(f"is over the limit of {limit:,} characters for its format; {remedy}")
        return self.ahead

    def _read(self, at_least: int = 0) -> str:
        try:
            text = self._stream.read(max(at_least, BLOCK_CHARACTERS))
        except UnicodeError:
            remedy = "save it as UTF-8, or name its encoding with --encoding"
            raise InputError(f"is not {self._encoding} text; {remedy}") from None
        self._advance(self._file.tell() / max(1, size_of(self._file)))
        return text
