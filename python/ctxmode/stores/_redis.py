"""Stores logs in Redis, on a single server or a cluster.

Each call runs the script `_redis_logs.lua`, which describes how a log is kept. `_redis_index` lists the logs. Only a
single server can fork a log, because the keys of two logs and of what they share would be on different nodes.
"""

import math
import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from hashlib import sha1
from importlib.resources import files
from typing import Any

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.retry
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError, NoScriptError, RedisClusterException

from ctxmode.errors import SettingsError
from ctxmode.stores import _names
from ctxmode.stores._protocol import NO_LOG, Key, Tail, can_fork
from ctxmode.stores._redis_clients import Client, Command, SingleServer
from ctxmode.stores._redis_index import PREFIX, Index
from ctxmode.stores._remote import RemoteStore, Server, Steps

_SCRIPT = (files(__package__) / "_redis_logs.lua").read_bytes()
_IN_FULL = "EVAL", _SCRIPT
_BY_DIGEST = "EVALSHA", sha1(_SCRIPT, usedforsecurity=False).hexdigest().encode()
#: A server has not seen the script since it started, or lets this user send scripts only in full.
_NEEDS_SCRIPT = NoScriptError, NoPermissionError
#: Two of the script's answers. It gives the second, and writes nothing, if it would shorten a log's life.
_DONE, _TELL_THE_INDEX = 1, 0


class _Redis(Server):
    name = "Redis"
    errors = (redis.RedisError, RedisClusterException, OSError)

    def __init__(self, url: str, timeout: float) -> None:
        try:
            pool = redis.ConnectionPool.from_url(url)
            pool.make_connection()  # checks the options, and does not connect
        except (ValueError, TypeError, redis.RedisError):
            raise SettingsError("redis-py does not accept this URL; percent-encode any password in it") from None
        if pool.connection_kwargs.get("decode_responses"):
            raise SettingsError("a store holds bytes: take decode_responses out of the Redis URL")
        self._url, self._timeout = url, timeout

    def connect(self, is_async: bool) -> Steps[Any]:
        library: Any = redis.asyncio if is_async else redis
        options = {
            "socket_timeout": self._timeout,
            "socket_connect_timeout": self._timeout,
            "retry": library.retry.Retry(NoBackoff(), 0),
            "max_connections": 1 << 20,  # the driver bounds them, and waits where redis-py would raise
        }
        client = library.Redis.from_url(self._url, **options)
        single = SingleServer(client)
        try:
            yield client.execute_command("CLUSTER", "KEYSLOT", "")
        except redis.ResponseError as error:
            # Any other answer may be that of a proxy, which spreads the keys over several servers.
            single.has_every_key = "cluster support disabled" in str(error)
            return single
        except BaseException:
            yield from single.close()
            raise
        yield from single.close()
        self.shared = True
        return Client(library.RedisCluster.from_url(self._url, require_full_coverage=False, **options))

    def disconnect(self, client: Client) -> Steps[None]:
        return client.close()

    def append(
        self,
        client: Client,
        key: Key,
        log_id: bytes,
        position: int,
        records: Sequence[bytes],
        ttl: float | None,
        checkpoint: bytes | None = None,
        last: bytes = b"",
    ) -> Steps[Tail | None]:
        covered = b"" if checkpoint is None else b"%d" % (position + len(records))
        rest, creates = (covered, checkpoint or b"", *records), bool(records) and not position
        reply = yield from _run(client, key, _opening(b"append", log_id, position, last, ttl), ttl, rest, creates)
        return None if reply == _DONE else _tail(reply)

    def read(
        self, client: Client, key: Key, log_id: bytes | None, position: int, ttl: float | None = None, last: bytes = b""
    ) -> Steps[Tail]:
        return _tail((yield from _run(client, key, _opening(b"read", log_id, position, last, ttl), ttl)))

    def read_range(self, client: Client, key: Key, log_id: bytes, start: int, end: int) -> Steps[Sequence[bytes]]:
        return list((yield from _run(client, key, _opening(b"read_range", log_id, start), None, (end,))))

    def replace(
        self,
        client: Client,
        key: Key,
        log_id: bytes,
        length: int,
        new_id: bytes,
        records: Sequence[bytes],
        ttl: float | None,
    ) -> Steps[bool]:
        opening = _opening(b"replace", log_id, length, b"", ttl)
        return bool((yield from _run(client, key, opening, ttl, (_marked(new_id), *records))) == _DONE)

    def fork(
        self,
        client: Client,
        key: Key,
        log_id: bytes,
        length: int,
        last: bytes,
        new_key: Key,
        new_id: bytes,
        ttl: float | None,
    ) -> Steps[bool]:
        if not (client.has_every_key and can_fork(key, length, new_key)):
            return False
        opening, stem = _opening(b"fork", log_id, length, last, ttl), f"{PREFIX}#{os.urandom(16).hex()}"
        write = partial(Index(client, key.namespace).write, _names.encode(*new_key), ttl)
        args = 2, _redis_key(key), _redis_key(new_key), *opening, b"told", _marked(new_id), stem
        return bool((yield from _evaluate(write, args)) == _DONE)

    def delete(self, client: Client, key: Key, log_id: bytes | None = None, length: int | None = None) -> Steps[bool]:
        delete = partial(Index(client, key.namespace).delete, _names.encode(*key))
        return bool((yield from _evaluate(delete, (1, _redis_key(key), *_opening(b"delete", log_id, length)))) == _DONE)

    def keys(
        self, client: Client, namespace: str, user: str | None = None, expiring_within: float | None = None
    ) -> Steps[list[Key]]:
        return list(map(_names.decode, (yield from Index(client, namespace).names(user, expiring_within))))


def _run(
    client: Client, key: Key, opening: Command, ttl: float | None, rest: Command = (), creates: bool = False
) -> Steps[Any]:
    """Runs the script on one log, by way of the index if it `creates` the log or would shorten its life."""
    start = b"1", _redis_key(key), *opening
    if not creates and (reply := (yield from _evaluate(client.run, (*start, b"", *rest)))) != _TELL_THE_INDEX:
        return reply
    write = partial(Index(client, key.namespace).write, _names.encode(*key), ttl)
    return (yield from _evaluate(write, (*start, b"told", *rest)))


def _evaluate(run: Callable[[Command], Steps[Any]], args: Command) -> Steps[Any]:
    try:
        return (yield from run(_BY_DIGEST + args))
    except _NEEDS_SCRIPT:
        return (yield from run(_IN_FULL + args))


def _opening(
    operation: bytes, log_id: bytes | None, position: int | None, last: bytes = b"", ttl: float | None = None
) -> Command:
    """The script's first arguments, in which an empty one stands for None."""
    return operation, _marked(log_id), b"" if position is None else b"%d" % position, last, _ms(ttl)


@lru_cache(maxsize=1024)
def _redis_key(key: Key) -> bytes:
    return (PREFIX + _names.encode(*key)).encode()


def _marked(log_id: bytes | None) -> bytes:
    return b"" if log_id is None else b"=" + log_id


@lru_cache(maxsize=64)
def _ms(ttl: float | None) -> bytes:
    # The time is capped because Redis would refuse one that overflows only after the script had made its writes.
    return b"" if ttl is None else b"%d" % math.ceil(min(ttl * 1000, 1 << 53))


def _tail(reply: list[Any]) -> Tail:
    if not reply:
        return NO_LOG
    marked_id, start, records, *checkpoint = reply
    return Tail(marked_id[1:], start, records, checkpoint[0] if checkpoint else None)


class RedisStore(RemoteStore):
    """`redis://` or `rediss://`. The URL of any node of a cluster opens the cluster."""

    def __init__(self, url: str) -> None:
        super().__init__(url, _Redis)
