"""Pictures' vectors on disk, by content: one SQLite file that every run and command shares.

The cache only ever saves time. Whatever goes wrong with it, a lookup misses and the job goes on.
"""

import sqlite3
import threading
import time
import zlib
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from thetakit.core.memory import cache_folder

_SECONDS_TO_WAIT = 30
_ROWS_A_TRANSACTION = 2000
# Times of use have a table of their own, so that noting one does not rewrite a vector.
_SCHEMA = """
PRAGMA page_size = 1024;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, checksum INTEGER);
CREATE TABLE IF NOT EXISTS uses (key BLOB PRIMARY KEY, time REAL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS uses_by_time ON uses (time);
"""

Statement = tuple[str, Sequence[Sequence[Any]]]


def vector_file() -> Path:
    return cache_folder() / "thetakit-vectors.sqlite"


class VectorCache:
    """Threads may share one, and processes may each have their own. A vector is on disk once `put` returns."""

    def __init__(self, enabled: bool = True) -> None:
        self._file, self._lock = vector_file(), threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._usable = enabled
        self._used: list[bytes] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.note_uses()
        with self._lock:
            self._usable = False
            self._disconnect()

    def get(self, key: bytes) -> bytes | None:
        for vector, checksum in self._select("SELECT vector, checksum FROM vectors WHERE key = ?", key):
            if isinstance(vector, bytes) and zlib.crc32(key + vector) == checksum:
                self._used.append(key)
                return vector
        return None

    def put(self, key: bytes, vector: bytes) -> None:
        self._change(
            ("REPLACE INTO vectors VALUES (?, ?, ?)", [(key, vector, zlib.crc32(key + vector))]),
            ("REPLACE INTO uses VALUES (?, ?)", [(key, time.time())]),
        )

    def note_uses(self) -> None:
        """Mark the vectors that `get` found as recently used."""
        used, self._used = self._used, []
        if used:
            self._change(("UPDATE uses SET time = ? WHERE key = ?", [(time.time(), key) for key in used]))

    def count(self) -> int:
        return sum(count for (count,) in self._select("SELECT count(*) FROM uses"))

    def evict(self, most: int, before: float) -> int:
        """Remove up to `most` of the vectors last used `before` that time, oldest first. Returns how many went."""
        query = "SELECT key FROM uses WHERE time < ? ORDER BY time LIMIT ?"
        keys = self._select(query, before, min(most, _ROWS_A_TRANSACTION))
        removed = self._change(("DELETE FROM vectors WHERE key = ?", keys), ("DELETE FROM uses WHERE key = ?", keys))
        return len(keys) if removed else 0

    def _select(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        with self._lock:
            try:
                if connection := self._connected():
                    with closing(connection.execute(query, values)) as rows:
                        return rows.fetchall()
            except (sqlite3.Error, OSError) as error:
                self._recover(error)
        return []

    def _change(self, *statements: Statement) -> bool:
        with self._lock:
            try:
                if connection := self._connected():
                    with connection:
                        for statement, rows in statements:
                            connection.executemany(statement, rows)
                    return True
            except (sqlite3.Error, OSError) as error:
                self._recover(error)
        return False

    def _connected(self) -> sqlite3.Connection | None:
        if self._connection is None and self._usable:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(
                self._file, _SECONDS_TO_WAIT, isolation_level="IMMEDIATE", check_same_thread=False
            )
            # The journal outlives a killed process without waiting for the disk. After a power cut, `_recover` serves.
            self._connection.execute("PRAGMA synchronous = OFF")
            if not self._connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'uses_by_time'").fetchall():
                self._connection.executescript(_SCHEMA)
        return self._connection

    def _recover(self, error: Exception) -> None:
        """Start afresh if the file is damaged or was cleared. Otherwise, as on a full disk, do without it."""
        self._disconnect()
        name = getattr(error, "sqlite_errorname", "")
        self._usable = name == "SQLITE_READONLY_DBMOVED"
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            with suppress(OSError):
                self._file.unlink(missing_ok=True)
                self._usable = True

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
