"""Bearer keys: where they come from, and whether a request has one."""

import hashlib
import hmac
import logging
import time
from collections.abc import Iterable
from pathlib import Path

from nashduel_service.errors import InputError

_REREAD_SECONDS = 1.0

_log = logging.getLogger(__name__)


class Keys:
    """The keys that are given, and those of a file with one a line, which may change."""

    def __init__(self, given: Iterable[str] = (), file: Path | None = None) -> None:
        self._given = _digests(key.encode(errors="surrogateescape") for key in given)
        self._file = file
        self._filed: list[bytes] = []
        self._read_at = time.monotonic()
        self._readable = True
        self.required = bool(self._given or file)
        if file:
            try:
                self._filed = _read(file)
            except OSError as error:
                raise InputError(f"cannot be read: {error.strerror}", str(file)) from None
            if not self._filed and not self._given:
                raise InputError("holds no key; write one a line", str(file))

    def accept(self, authorization: bytes) -> bool:
        """Whether an `Authorization` header will do."""
        if not self.required:
            return True
        if self._file and time.monotonic() - self._read_at >= _REREAD_SECONDS:
            self._reread(self._file)
        scheme, _, key = authorization.partition(b" ")
        # Digests are of one length, and all are compared, so the time says nothing of any key.
        offered = hashlib.sha256(key.strip()).digest()
        matches = sum(hmac.compare_digest(offered, known) for known in self._given + self._filed)
        return matches > 0 and scheme.lower() == b"bearer"

    def _reread(self, file: Path) -> None:
        self._read_at = time.monotonic()
        try:
            self._filed, self._readable = _read(file), True
        except OSError as error:
            if self._readable:
                _log.warning("The keys in %s stay as they were: %s", file, error.strerror)
            self._readable = False


def _read(file: Path) -> list[bytes]:
    return _digests(file.read_bytes().splitlines())


def _digests(keys: Iterable[bytes]) -> list[bytes]:
    return [hashlib.sha256(key).digest() for key in map(bytes.strip, keys) if key]
