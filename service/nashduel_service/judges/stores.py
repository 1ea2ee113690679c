"""Where verdicts are kept: the latest in memory, or all of them in a file."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from nashduel_service.errors import InputError
from nashduel_service.ragged import Floats

# About what Python needs for an entry, beside its numbers.
_ENTRY_BYTES = 320


class Cache:
    """An in-memory store, which evicts the least recently used verdicts."""

    def __init__(self, max_bytes: int) -> None:
        self._verdicts: LRUCache[bytes, Floats] = LRUCache(
            max_bytes, getsizeof=lambda verdict: verdict.nbytes + _ENTRY_BYTES
        )

    def get(self, key: bytes) -> Floats | None:
        return self._verdicts.get(key)

    def put(self, key: bytes, verdict: Floats) -> None:
        with suppress(ValueError):  # it is larger than the whole cache
            self._verdicts[key] = verdict


class Journal:
    """A SQLite store that commits each verdict at once, so a killed run can resume."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # An interrupted run closes it while the judge's threads may still be writing.
        self._lock = threading.Lock()
        with self._locked():
            self._file = sqlite3.connect(
                path, timeout=0, isolation_level=None, check_same_thread=False
            )
            # The lock keeps a second run out, and lets WAL work on a network's file system.
            self._file.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                "PRAGMA synchronous = NORMAL; BEGIN EXCLUSIVE;"
                "CREATE TABLE IF NOT EXISTS verdicts (key BLOB PRIMARY KEY, verdict BLOB); COMMIT"
            )

    def get(self, key: bytes) -> Floats | None:
        with self._locked():
            row = self._file.execute("SELECT verdict FROM verdicts WHERE key = ?", [key]).fetchone()
        return np.frombuffer(row[0], "<f8") if row else None

    def put(self, key: bytes, verdict: Floats) -> None:
        with self._locked():
            row = key, verdict.astype("<f8").tobytes()
            self._file.execute("INSERT OR REPLACE INTO verdicts VALUES (?, ?)", row)

    def clear(self) -> None:
        with self._locked():
            self._file.execute("DELETE FROM verdicts")

    def close(self) -> None:
        """An empty file is removed."""
        with self._locked():
            empty = self._file.execute("SELECT 1 FROM verdicts LIMIT 1").fetchone() is None
            self._file.close()
        if empty:
            self.path.unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the lock, and report SQLite's errors as those of the file."""
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                message = "another run is using it; wait for that one, or choose another output"
            else:
                message = f"verdicts cannot be kept here: {error}; if it is damaged, remove it"
            raise InputError(message, str(self.path)) from None


Store = Cache | Journal
"""Verdicts by their queries' keys. The scheduler calls it under its lock."""
