"""Stores logs in PostgreSQL.

The tables and functions are created on first use, in the first schema of the search path. Each call is one
statement, and so one round trip and one transaction. Expiry uses the server's clock. The indexes hold digests of the
ids, because an index entry has a size limit and an id has none.

A pooler such as PgBouncer may give each call to another of the server's sessions, so statements are prepared only on a
direct connection.

A role that was granted only the use of release 1's schema cannot upgrade it, and another role may do so at any moment.
So everything but `fork` works on both schemas, whichever one the connection found.
"""

import math
import selectors
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ctxmode.errors import SettingsError
from ctxmode.stores import _names
from ctxmode.stores import _postgres_schema as schema
from ctxmode.stores._protocol import NO_LOG, Key, Tail, can_fork
from ctxmode.stores._remote import RemoteStore, Server, Steps

_STATE = f"SELECT to_regproc('ctxmode_append') IS NULL, {schema.HAS_FORKS}, {schema.MAY_UPGRADE}, pg_backend_pid()"
_NOW = "extract(epoch FROM now())::float8"
# The caller's id, or NULL if the log's record before the caller's position does not end as the caller expects.
# Behind a pooler it is planned on each call, and subqueries are quicker to plan than a join. The second one runs only
# if the log does not itself have the record, as in a new fork.
_CHECKED_ID = """CASE WHEN %(at)s::bigint = 0 OR %(last)b = ''::bytea OR %(last)b = coalesce((
    SELECT substr(data, length(data) - length(%(last)b) + 1) FROM ctxmode_records
    WHERE log = (SELECT serial FROM ctxmode_logs WHERE digest = %(digest)b) AND position = %(at)s - 1
), (
    SELECT substr(records[1], length(records[1]) - length(%(last)b) + 1)
    FROM ctxmode_read(%(digest)b, %(id)b::bytea, %(at)s - 1, NULL) WHERE start = %(at)s - 1
)) THEN %(id)b::bytea END"""
_APPEND = f"""SELECT * FROM ctxmode_append(
    %(digest)b, %(space)b, %(owner)b, %(name)s, {_CHECKED_ID}, %(at)s,
    %(records)b::bytea[], %(life)s::float8, %(checkpoint)b::bytea
)"""
_READ = f"SELECT * FROM ctxmode_read(%(digest)b, {_CHECKED_ID}, %(at)s, %(life)s::float8)"
_OF_THE_LOG = f"""
FROM ctxmode_logs WHERE digest = %(digest)b AND log_id = %(id)b AND length > %(at)s::bigint AND expires > {_NOW}"""
_RANGE = f"SELECT ctxmode_range(serial, %(at)s::bigint, %(end)s::bigint) {_OF_THE_LOG}"
_RANGE_WITHOUT_FORKS = f"""
SELECT CASE WHEN EXISTS (SELECT FROM ctxmode_records WHERE log = serial AND position = %(at)s::bigint) THEN ARRAY(
    SELECT data FROM ctxmode_records WHERE log = serial AND position >= %(at)s AND position < %(end)s ORDER BY position
) ELSE (
    SELECT records[:least(%(end)s, length) - %(at)s] FROM ctxmode_read(digest, log_id, %(at)s, NULL) WHERE id = log_id
) END {_OF_THE_LOG}"""
_FORK = """SELECT ctxmode_fork(
    %(digest)b, %(id)b, %(at)s::bigint, %(last)b, %(new_digest)b, %(space)b, %(owner)b, %(name)s, %(new_id)b,
    %(life)s::float8
)"""
_REPLACE = f"""
WITH replaced AS (
    UPDATE ctxmode_logs SET log_id = %(new_id)b, length = cardinality(%(records)b::bytea[]), covered = 0,
        checkpoint = NULL, expires = {_NOW} + %(life)s::float8
    WHERE digest = %(digest)b AND log_id = %(id)b AND length = %(at)s AND expires > {_NOW} RETURNING serial, length
), dropped AS (
    DELETE FROM ctxmode_records USING replaced WHERE log = serial AND position >= length
)
INSERT INTO ctxmode_records SELECT serial, n - 1, data FROM replaced, unnest(%(records)b) WITH ORDINALITY r(data, n)
ON CONFLICT (log, position) DO UPDATE SET data = excluded.data RETURNING position"""
# RETURNING would leave out a log that stays as a stem.
_DELETE = f"""
WITH found AS (
    SELECT serial, expires FROM ctxmode_logs WHERE digest = %b
        AND (expires <= {_NOW} OR log_id = coalesce(%b::bytea, log_id) AND length = coalesce(%s::bigint, length))
    FOR UPDATE
), deleted AS (DELETE FROM ctxmode_logs WHERE serial = (SELECT serial FROM found))
SELECT expires > {_NOW} FROM found"""
# Listing also clears away what has expired, so that deleting a user's keys leaves none of that user's rows.
_KEYS = f"""
WITH expired AS (DELETE FROM ctxmode_logs WHERE serial = ANY(ARRAY(
    SELECT serial FROM ctxmode_logs WHERE {{whose}} AND expires <= {_NOW} LIMIT 2000 FOR UPDATE SKIP LOCKED
)))
SELECT name FROM ctxmode_logs WHERE {{whose}} AND expires > {_NOW} AND expires <= {_NOW} + %(within)s::float8"""


class _Deadline:
    """Puts a timeout on each wait. No connection option covers a server that accepts data and never answers."""

    timeout: float | None = None

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(gen, *args, **{"timeout": self.timeout, **kwargs})  # type: ignore[misc]

    def __del__(self, *_: Any) -> None:
        """Silences psycopg's warning, since a store need not be closed. The libpq connection closes itself."""


class _Connection(_Deadline, psycopg.Connection[Any]):
    pass


class _AsyncConnection(_Deadline, psycopg.AsyncConnection[Any]):
    pass


class _Postgres(Server):
    name = "PostgreSQL"
    errors = (psycopg.Error, OSError)

    def __init__(self, url: str, timeout: float) -> None:
        try:
            self._options: dict[str, Any] = {"connect_timeout": math.ceil(timeout), **conninfo_to_dict(url)}
        except (psycopg.Error, ValueError):
            raise SettingsError("libpq does not accept this URL; percent-encode any password in it") from None
        self._timeout = timeout

    def connect(self, is_async: bool) -> Steps[Any]:
        kind = _AsyncConnection if is_async else _Connection
        client = yield kind.connect(autocommit=True, **self._options)
        client.timeout = self._timeout
        try:
            [(is_new, has_forks, may_upgrade, pid)] = yield from _rows(client, _STATE)
            # A pooler greets its clients with a process id of its own making, by which it routes their cancellations.
            if pid != client.info.backend_pid:
                client.prepare_threshold = None
            # Checking first lets a role without the right to create objects use a schema that already exists.
            if is_new:
                yield client.execute(schema.CREATE)
            elif may_upgrade and not has_forks:
                has_forks = yield from _upgrade(client)
            client.has_forks = is_new or has_forks
        except BaseException:
            yield from self.disconnect(client)
            raise
        return client

    def disconnect(self, client: Any) -> Steps[None]:
        yield client.close()

    def is_stale(self, client: Any) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(client.fileno(), selectors.EVENT_READ)
            return bool(selector.select(0))

    def append(
        self,
        client: Any,
        key: Key,
        log_id: bytes,
        position: int,
        records: Sequence[bytes],
        ttl: float | None,
        checkpoint: bytes | None = None,
        last: bytes = b"",
    ) -> Steps[Tail | None]:
        added = {"records": list(records), "life": _life(ttl), "checkpoint": checkpoint}
        rows = yield from _rows(client, _APPEND, _place(key, log_id, position, last) | _listing(key) | added)
        return _tail(rows[0]) if rows else None

    def read(
        self, client: Any, key: Key, log_id: bytes | None, position: int, ttl: float | None = None, last: bytes = b""
    ) -> Steps[Tail]:
        return _tail((yield from _rows(client, _READ, _place(key, log_id, position, last) | {"life": ttl}))[0])

    def read_range(self, client: Any, key: Key, log_id: bytes, start: int, end: int) -> Steps[Sequence[bytes]]:
        query = _RANGE if client.has_forks else _RANGE_WITHOUT_FORKS
        rows = yield from _rows(client, query, _place(key, log_id, start) | {"end": end})
        return (rows and rows[0][0]) or []

    def fork(
        self,
        client: Any,
        key: Key,
        log_id: bytes,
        length: int,
        last: bytes,
        new_key: Key,
        new_id: bytes,
        ttl: float | None,
    ) -> Steps[bool]:
        if not client.has_forks:
            [(client.has_forks,)] = yield from _rows(client, f"SELECT {schema.HAS_FORKS}")
        if not (client.has_forks and can_fork(key, length, new_key)):
            return False
        new = {"new_digest": _digest(*new_key), "new_id": new_id, "life": _life(ttl), **_listing(new_key)}
        return (yield from _rows(client, _FORK, _place(key, log_id, length, last) | new)) == [(True,)]

    def replace(
        self,
        client: Any,
        key: Key,
        log_id: bytes,
        length: int,
        new_id: bytes,
        records: Sequence[bytes],
        ttl: float | None,
    ) -> Steps[bool]:
        new = {"new_id": new_id, "records": list(records), "life": _life(ttl)}
        return bool((yield from _rows(client, _REPLACE, _place(key, log_id, length) | new)))

    def delete(self, client: Any, key: Key, log_id: bytes | None = None, length: int | None = None) -> Steps[bool]:
        return (yield from _rows(client, _DELETE, (_digest(*key), log_id, length))) == [(True,)]

    def keys(
        self, client: Any, namespace: str, user: str | None = None, expiring_within: float | None = None
    ) -> Steps[list[Key]]:
        whose = "space = %(space)b" if user is None else "space = %(space)b AND owner = %(owner)b"
        values = {"space": _digest(namespace), "owner": _digest(user or ""), "within": _life(expiring_within)}
        return [_names.decode(name) for (name,) in (yield from _rows(client, _KEYS.format(whose=whose), values))]


def _upgrade(client: Any) -> Steps[bool]:
    """If the server refuses, as it does for want of a right or a lock, the next connection tries again."""
    try:
        yield client.execute(schema.UPGRADE)
    except psycopg.Error as error:
        if error.sqlstate is None or client.broken:
            raise
        return False
    return True


def _rows(client: Any, query: str, values: Any = None) -> Steps[list[Any]]:
    cursor = yield client.execute(query, values, binary=True)
    rows: list[Any] = yield cursor.fetchall()
    return rows


def _place(key: Key, log_id: bytes | None, position: int, last: bytes = b"") -> dict[str, object]:
    return {"digest": _digest(*key), "id": log_id, "at": position, "last": last}


def _listing(key: Key) -> dict[str, object]:
    return {"space": _digest(key.namespace), "owner": _digest(key.user), "name": _names.encode(*key)}


def _life(seconds: float | None) -> float:
    return math.inf if seconds is None else seconds


def _digest(*ids: str) -> bytes:
    return sha256(_names.encode(*ids).encode()).digest()


def _tail(row: tuple[Any, ...]) -> Tail:
    return NO_LOG if row[0] is None else Tail(*row)


class PostgresStore(RemoteStore):
    """`postgresql://` or `postgres://`, with any of libpq's options."""

    def __init__(self, url: str) -> None:
        super().__init__(url, _Postgres)
