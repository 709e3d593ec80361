"""Stores logs in a SQLite file, which the processes of one machine can share.

Each call is one transaction on the store's single connection. The connection is closed before a fork, because SQLite
tracks file locks in process memory and a child would assume that it held its parent's locks.
"""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

from ctxmode._runtime.fork import watch
from ctxmode.errors import SettingsError, StoreError
from ctxmode.stores import _names, _url
from ctxmode.stores import _sqlite_tables as tables
from ctxmode.stores._protocol import NO_LOG, Key, Tail, can_fork


class SQLiteStore:
    """`sqlite:///relative/path` or `sqlite:////absolute/path`, with the options `timeout` and `synchronous`."""

    checks_last = True

    def __init__(self, url: str) -> None:
        address, mark, query = url.partition("?")
        path = unquote(address.removeprefix("sqlite:///"), errors="surrogateescape")
        if not address.startswith("sqlite:///") or path in ("", ":memory:") or "\0" in path:
            raise SettingsError("a SQLite store is a file: sqlite:///relative/path or sqlite:////absolute/path")
        given = _url.options(url, ["timeout", "synchronous"])
        self._timeout = _url.positive("timeout", given.get("timeout", 5))
        self._synchronous = given.get("synchronous", "full")
        if self._synchronous not in ("full", "normal"):
            raise SettingsError("the store's synchronous must be full or normal")
        self.path = os.path.abspath(path)
        self._url = f"sqlite:///{quote(self.path, errors='surrogateescape')}{mark}{query}"
        self._db: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        watch(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return SQLiteStore, (self._url,)

    def append(
        self,
        key: Key,
        log_id: bytes,
        position: int,
        records: Sequence[bytes],
        ttl: float | None,
        checkpoint: bytes | None = None,
        last: bytes = b"",
    ) -> Tail | None:
        with self._transaction(write=True) as db:
            log = tables.find(db, key)
            if log is None:
                if position or not records:
                    return NO_LOG if position else None
                log = tables.create(db, key, log_id)
            elif not (is_known := tables.knows(db, log, log_id, position, last)) or position < log.length:
                return tables.tail(db, log, position if is_known else None)
            tables.extend(db, log, records, ttl, checkpoint)
            return None

    def read(self, key: Key, log_id: bytes | None, position: int, ttl: float | None = None, last: bytes = b"") -> Tail:
        with self._transaction(write=ttl is not None) as db:
            log = tables.find(db, key)
            if log is None:
                return NO_LOG
            if ttl is not None:
                db.execute("UPDATE ctxmode_logs SET expires = ? WHERE serial = ?", (tables.after(ttl), log.serial))
            return tables.tail(db, log, position if tables.knows(db, log, log_id, position, last) else None)

    def read_range(self, key: Key, log_id: bytes, start: int, end: int) -> Sequence[bytes]:
        with self._transaction(write=False) as db:
            log = tables.find(db, key)
            return tables.between(db, log, start, min(end, log.length)) if log and log.log_id == log_id else []

    def fork(
        self, key: Key, log_id: bytes, length: int, last: bytes, new_key: Key, new_id: bytes, ttl: float | None
    ) -> bool:
        with self._transaction(write=True) as db:
            log = tables.find(db, key) if can_fork(key, length, new_key) else None
            if log is None or not tables.knows(db, log, log_id, length, last) or tables.find(db, new_key):
                return False
            tables.fork(db, log, length, new_key, new_id, ttl)
            return True

    def replace(
        self, key: Key, log_id: bytes, length: int, new_id: bytes, records: Sequence[bytes], ttl: float | None
    ) -> bool:
        with self._transaction(write=True) as db:
            log = tables.find(db, key)
            if log is None or (log.log_id, log.length) != (log_id, length):
                return False
            tables.extend(db, tables.create(db, key, new_id), records, ttl, None)
            return True

    def delete(self, key: Key, log_id: bytes | None = None, length: int | None = None) -> bool:
        with self._transaction(write=True) as db:
            log = tables.find(db, key)
            if log is None or (log_id in (None, log.log_id) and length in (None, log.length)):
                tables.delete_where(db, "name = ?", _names.encode(*key))
                return log is not None
            return False

    def keys(self, namespace: str, user: str | None = None, expiring_within: float | None = None) -> list[Key]:
        owner = _names.encode(namespace) if user is None else _names.encode(namespace, user)
        names = f"{owner}:", f"{owner};"
        with self._transaction(write=True) as db:
            tables.delete_where(db, "name >= ? AND name < ? AND expires <= ?", *names, time.time())
            rows = db.execute(
                "SELECT name FROM ctxmode_logs WHERE name >= ? AND name < ? AND expires <= ?",
                (*names, tables.after(expiring_within)),
            ).fetchall()
        return [_names.decode(name) for (name,) in rows]

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[sqlite3.Connection]:
        if not self._lock.acquire(timeout=self._timeout):
            raise StoreError(f"the SQLite store at {self.path} stayed busy for {self._timeout:g} s")
        try:
            db = self._db = self._db or self._connect()
            with db:
                self._when_free(db, "BEGIN IMMEDIATE" if write else "BEGIN")
                yield db
        except sqlite3.Error as error:
            self._disconnect()
            raise StoreError(f"the SQLite store at {self.path} failed: {error}") from None
        finally:
            self._lock.release()

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self.path, timeout=0.02, isolation_level=None, check_same_thread=False)
        self._closer = weakref.finalize(self, db.close)
        self._closer.atexit = False
        self._db = db
        self._when_free(db, "PRAGMA journal_mode = WAL")
        for pragma in (f"synchronous = {self._synchronous}", "foreign_keys = ON", "secure_delete = ON"):
            self._when_free(db, f"PRAGMA {pragma}")
        try:
            with db:
                for statement in ["BEGIN IMMEDIATE", *tables.SCHEMA]:
                    self._when_free(db, statement)
        except sqlite3.OperationalError as error:
            if "readonly" not in str(error):
                raise
            db.execute(tables.NO_FORKS)
        return db

    def _when_free(self, db: sqlite3.Connection, statement: str) -> None:
        """Runs a statement, retrying while another process has the database locked.

        SQLite's own busy handler backs off so far that a writer can starve, and does not cover the switch to WAL.
        """
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                db.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.001)

    def _disconnect(self) -> None:
        if self._db is not None:
            self._db = None
            self._closer()

    _before_fork = _disconnect

    def _in_child(self) -> None:
        """The next call connects."""
