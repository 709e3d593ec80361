"""The tables of a SQLite store, and the work on them within a transaction.

A fork has a row in `ctxmode_forks`, by which it borrows its first `length` records from `source`. The source is the log
that itself has the last of them, and may borrow earlier ones in turn. No record is ever moved. A log that is deleted
while it has forks stays as a *stem*: it has no name or expiry, and only the records that are borrowed. Triggers see to
that, so it also holds for what release 1 deletes or clears away.
"""

import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ctxmode.stores import _names
from ctxmode.stores._protocol import Key, Tail

# The checkpoint is stored as the record at position -1. In the log's own row, every append would rewrite it.
SCHEMA = [
    """CREATE TABLE IF NOT EXISTS ctxmode_logs (
        serial INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, log_id BLOB NOT NULL,
        length INTEGER NOT NULL, covered INTEGER NOT NULL, expires REAL NOT NULL
    )""",
    "CREATE INDEX IF NOT EXISTS ctxmode_logs_expires ON ctxmode_logs (expires)",
    """CREATE TABLE IF NOT EXISTS ctxmode_records (
        log INTEGER NOT NULL REFERENCES ctxmode_logs ON DELETE CASCADE, position INTEGER NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (log, position)
    ) WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS ctxmode_forks (
        log INTEGER PRIMARY KEY, source INTEGER NOT NULL REFERENCES ctxmode_logs, length INTEGER NOT NULL
    )""",
    "CREATE INDEX IF NOT EXISTS ctxmode_forks_source ON ctxmode_forks (source, length)",
    """CREATE TRIGGER IF NOT EXISTS ctxmode_keep_stem BEFORE DELETE ON ctxmode_logs
    WHEN EXISTS (SELECT 1 FROM ctxmode_forks WHERE source = OLD.serial) BEGIN
        DELETE FROM ctxmode_records WHERE log = OLD.serial AND position = -1;
        DELETE FROM ctxmode_records
        WHERE log = OLD.serial AND position >= (SELECT max(length) FROM ctxmode_forks WHERE source = OLD.serial);
        UPDATE ctxmode_logs SET name = '#' || serial, log_id = x'', expires = 9e999 WHERE serial = OLD.serial;
        SELECT RAISE(IGNORE);
    END""",
    # A trigger cannot loop. So a stem that loses a fork is marked as expired, and deleting it again trims or frees it.
    """CREATE TRIGGER IF NOT EXISTS ctxmode_release_stem AFTER DELETE ON ctxmode_logs BEGIN
        UPDATE ctxmode_logs SET expires = -1
        WHERE serial = (SELECT source FROM ctxmode_forks WHERE log = OLD.serial) AND name = '#' || serial;
        DELETE FROM ctxmode_forks WHERE log = OLD.serial;
    END""",
]
#: Lets a file of release 1 be read although it cannot be written to.
NO_FORKS = "CREATE TEMP TABLE ctxmode_forks (log INTEGER PRIMARY KEY, source INTEGER, length INTEGER)"
#: A fork's own record at position 0. Release 1 reads only a log's own records, and would take a new fork for empty.
_NOT_FOR_RELEASE_1 = b"forked"


class Log(NamedTuple):
    serial: int
    log_id: bytes
    length: int
    covered: int
    borrowed: int


def after(seconds: float | None) -> float:
    return math.inf if seconds is None else time.time() + seconds


def find(db: sqlite3.Connection, key: Key) -> Log | None:
    row = db.execute(
        """SELECT serial, log_id, l.length, covered, coalesce(f.length, 0)
        FROM ctxmode_logs l LEFT JOIN ctxmode_forks f ON log = serial WHERE name = ? AND expires > ?""",
        (_names.encode(*key), time.time()),
    ).fetchone()
    return Log(*row) if row else None


def delete_where(db: sqlite3.Connection, condition: str, *values: object) -> None:
    """Deletes logs, and then whatever only they had borrowed."""
    db.execute(f"DELETE FROM ctxmode_logs WHERE {condition}", values)
    while db.execute("SELECT 1 FROM ctxmode_logs WHERE expires < 0 LIMIT 1").fetchall():
        db.execute("DELETE FROM ctxmode_logs WHERE expires < 0")


def create(db: sqlite3.Connection, key: Key, log_id: bytes) -> Log:
    """Creates a log, and deletes a few expired ones so that the file's size follows the number of live logs."""
    name = _names.encode(*key)
    delete_where(db, "name = ?", name)
    delete_where(db, "serial IN (SELECT serial FROM ctxmode_logs WHERE expires <= ? LIMIT 32)", time.time())
    added = db.execute("INSERT INTO ctxmode_logs VALUES (NULL, ?, ?, 0, 0, 0)", (name, log_id))
    return Log(added.lastrowid or 0, log_id, 0, 0, 0)


def fork(db: sqlite3.Connection, log: Log, length: int, key: Key, log_id: bytes, ttl: float | None) -> None:
    # The link comes before the clearing away in `create`, in case `log` expires in between. No log has the serial 0.
    db.execute("INSERT INTO ctxmode_forks VALUES (0, ?, ?)", (_owner(db, log, length - 1), length))
    new = create(db, key, log_id)
    db.execute("UPDATE ctxmode_forks SET log = ? WHERE log = 0", (new.serial,))
    if length > 1:
        db.execute("INSERT INTO ctxmode_records VALUES (?, 0, ?)", (new.serial, _NOT_FOR_RELEASE_1))
    extend(db, new._replace(length=length), [], ttl, None)


def extend(
    db: sqlite3.Connection, log: Log, records: Sequence[bytes], ttl: float | None, checkpoint: bytes | None
) -> None:
    rows = [(log.serial, at, record) for at, record in enumerate(records, log.length)]
    length, covered = log.length + len(records), log.covered
    if checkpoint is not None:
        rows.append((log.serial, -1, checkpoint))
        covered = length
    db.executemany("INSERT OR REPLACE INTO ctxmode_records VALUES (?, ?, ?)", rows)
    db.execute(
        "UPDATE ctxmode_logs SET length = ?, covered = ?, expires = ? WHERE serial = ?",
        (length, covered, after(ttl), log.serial),
    )


def knows(db: sqlite3.Connection, log: Log, log_id: bytes | None, position: int, last: bytes) -> bool:
    """Whether the caller has this log's records before `position`."""
    if log_id != log.log_id or position > log.length:
        return False
    if not (position and last):
        return True
    query = "SELECT substr(data, ?) FROM ctxmode_records WHERE log = ? AND position = ?"
    return bool(db.execute(query, (-len(last), _owner(db, log, position - 1), position - 1)).fetchone() == (last,))


def tail(db: sqlite3.Connection, log: Log, position: int | None) -> Tail:
    """Without a position the read is cold."""
    checkpoint = None
    if position is None:
        position = log.covered
        if log.covered:
            query = "SELECT data FROM ctxmode_records WHERE log = ? AND position = -1"
            checkpoint = (db.execute(query, (log.serial,)).fetchone() or [b""])[0]
    return Tail(log.log_id, position, between(db, log, position, log.length), checkpoint)


def between(db: sqlite3.Connection, log: Log, start: int, end: int) -> list[bytes]:
    parts = []
    for serial, first in _lineage(db, log, start):
        if max(first, start) < end:
            parts.append((serial, max(first, start), end))
            end = first
    query = "SELECT data FROM ctxmode_records WHERE log = ? AND position >= ? AND position < ? ORDER BY position"
    return [data for part in reversed(parts) for (data,) in db.execute(query, part)]


def _owner(db: sqlite3.Connection, log: Log, position: int) -> int:
    """The serial of the log or stem that itself has this record."""
    return log.serial if position >= log.borrowed else [*_lineage(db, log, position)][-1][0]


def _lineage(db: sqlite3.Connection, log: Log, position: int) -> Iterator[tuple[int, int]]:
    """The serials of a log and its sources, back to the owner of `position`, each with its first own position."""
    serial, first = log.serial, log.borrowed
    yield serial, first
    query = """SELECT f.source, coalesce(above.length, 0)
        FROM ctxmode_forks f LEFT JOIN ctxmode_forks above ON above.log = f.source WHERE f.log = ?"""
    while first > position:
        serial, first = db.execute(query, (serial,)).fetchone()
        yield serial, first
