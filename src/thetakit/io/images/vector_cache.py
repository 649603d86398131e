"""Pictures' vectors and tokens on disk, by content: one SQLite file that every run and command shares.

The cache only ever saves time. Whatever goes wrong with it, a lookup misses and the job goes on.

diskcache was measured in its place, on 5,000 vectors of 15 kB. It was no quicker, it returned a vector with a flipped
bit as sound, and it cannot share one size limit with the decoded pictures.
"""

import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Self

from thetakit.core.memory import cache_folder

# Tokens are five times the size of a vector, and would otherwise crowd the vectors out.
MOST_TOKEN_BYTES = 2 * 10**9
_MOST_PRIVATE_BYTES = 10**9
_SECONDS_TO_WAIT = 30
_ROWS_A_TRANSACTION = 2000
_PAGE_BYTES = 4096
# Times of use have a table of their own, so that noting one does not rewrite a vector.
_SCHEMA = (
    "CREATE TABLE vectors (key BLOB PRIMARY KEY, checksum INTEGER, content BLOB)",
    "CREATE TABLE tokens (key BLOB PRIMARY KEY, checksum INTEGER, content BLOB)",
    "CREATE TABLE uses (key BLOB PRIMARY KEY, time REAL) WITHOUT ROWID",
    "CREATE INDEX uses_by_time ON uses (time)",
)
_TRIM_TOKENS = """
DELETE FROM tokens WHERE key IN (
    SELECT key FROM (
        SELECT key, sum(length(content)) OVER (ORDER BY time DESC) AS newer FROM tokens JOIN uses USING (key)
    ) WHERE newer > ?
)"""
# Damaged text in the schema is a UnicodeDecodeError.
_FAILURES = (sqlite3.Error, OSError, UnicodeDecodeError)

Statement = tuple[str, Sequence[Sequence[object]]]


class _WrongSchema(sqlite3.DatabaseError):
    """The file is damaged, or is another release's."""


def vector_file() -> Path:
    return cache_folder() / "thetakit-vectors.sqlite"


@contextmanager
def job_cache(shared: bool) -> Iterator["VectorCache"]:
    """The `shared` file if it can be used, and else this process's own, so that a job still embeds a picture once."""
    if shared:
        with VectorCache() as found:
            if found.is_usable():
                yield found
                return
    yield _private_cache(os.getpid(), vector_file())


@cache
def _private_cache(process: int, in_place_of: Path) -> "VectorCache":
    return VectorCache(private=True)


class VectorCache:
    """Threads may share one, and processes may each have their own. A vector is on disk once `put` returns."""

    def __init__(self, private: bool = False) -> None:
        """A `private` one lies in a nameless file, which goes with the process."""
        self._file, self._lock = None if private else vector_file(), threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._usable, self._has_grown = True, False
        self._used: list[bytes] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.settle()
        with self._lock:
            self._usable = False
            self._disconnect()

    def is_usable(self) -> bool:
        self._select("SELECT 1")
        return self._usable

    def holds(self, key: bytes) -> bool:
        return bool(self._select("SELECT 1 FROM uses WHERE key = ?", key))

    def get(self, key: bytes) -> bytes | None:
        return self._get("vectors", key)

    def get_tokens(self, key: bytes) -> bytes | None:
        return self._get("tokens", key)

    def put(self, key: bytes, vector: bytes, tokens: bytes | None = None) -> None:
        self._has_grown = True
        self._change(
            ("REPLACE INTO vectors VALUES (?, ?, ?)", [_row(key, vector)]),
            ("REPLACE INTO tokens VALUES (?, ?, ?)", [] if tokens is None else [_row(key, tokens)]),
            ("REPLACE INTO uses VALUES (?, ?)", [(key, time.time())]),
        )

    def settle(self) -> bool:
        """Mark what was found as recently used, and keep the tokens within their limit. True if the file has grown."""
        used, self._used = self._used, []
        if used:
            self._change(("UPDATE uses SET time = ? WHERE key = ?", [(time.time(), key) for key in used]))
        has_grown, self._has_grown = self._has_grown and self._file is not None, False
        if has_grown and any(pages * _PAGE_BYTES > MOST_TOKEN_BYTES for (pages,) in self._select("PRAGMA page_count")):
            self._change((_TRIM_TOKENS, [(MOST_TOKEN_BYTES,)]))
        return has_grown

    def count(self) -> int:
        return sum(count for (count,) in self._select("SELECT count(*) FROM uses"))

    def evict(self, most: int, before: float) -> int:
        """Remove up to `most` of the vectors last used `before` that time, oldest first. Returns how many went."""
        query = "SELECT key FROM uses WHERE time < ? ORDER BY time LIMIT ?"
        keys = self._select(query, before, min(most, _ROWS_A_TRANSACTION))
        removed = self._change(
            *((f"DELETE FROM {table} WHERE key = ?", keys) for table in ("vectors", "tokens", "uses"))
        )
        return len(keys) if removed else 0

    def _get(self, table: str, key: bytes) -> bytes | None:
        for checksum, content in self._select(f"SELECT checksum, content FROM {table} WHERE key = ?", key):
            if isinstance(content, bytes) and _row(key, content)[1] == checksum:
                self._used.append(key)
                return content
        return None

    def _select(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self._lock:
            try:
                if connection := self._connected():
                    with closing(connection.execute(query, values)) as rows:
                        return rows.fetchall()
            except _FAILURES as error:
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
            except _FAILURES as error:
                self._recover(error)
        return False

    def _connected(self) -> sqlite3.Connection | None:
        if self._connection is not None or not self._usable:
            return self._connection
        if self._file is not None:
            self._file.parent.mkdir(parents=True, exist_ok=True)
        self._connection = connection = sqlite3.connect(
            self._file or "", _SECONDS_TO_WAIT, isolation_level="IMMEDIATE", check_same_thread=False
        )
        # The journal outlives a killed process without waiting for the disk. After a power cut, `_recover` serves.
        connection.execute("PRAGMA synchronous = OFF")
        if not _schema(connection):
            connection.executescript(f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA auto_vacuum = FULL; BEGIN IMMEDIATE")
            with connection:
                # Another job may have been quicker.
                for statement in () if _schema(connection) else _SCHEMA:
                    connection.execute(statement)
        if _schema(connection) != set(_SCHEMA):
            raise _WrongSchema
        if self._file is None:
            connection.execute(f"PRAGMA max_page_count = {_MOST_PRIVATE_BYTES // _PAGE_BYTES}")
        return connection

    def _recover(self, error: Exception) -> None:
        """Start afresh if the file is damaged or was cleared. Otherwise, as on a full disk, do without it."""
        self._disconnect()
        name = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT" if not isinstance(error, OSError) else "")
        self._usable = self._file is None or name == "SQLITE_READONLY_DBMOVED"
        # The queries are fixed, so one that is in error has met a damaged file.
        if self._file is not None and name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            with suppress(OSError):
                self._file.unlink(missing_ok=True)
                self._usable = True

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _row(key: bytes, content: bytes) -> tuple[bytes, int, bytes]:
    return key, zlib.crc32(content, zlib.crc32(key)), content


def _schema(connection: sqlite3.Connection) -> set[str]:
    return {sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()}
