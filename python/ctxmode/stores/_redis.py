"""Stores logs in Redis, on a single server or a cluster.

A log is one list: its id, the number of records that the checkpoint covers, the checkpoint, and then the records.
Because it is a single key, it expires, is evicted and moves between nodes as a whole.

Each call is one script, sent in full with EVAL. The scripts are short, and unlike EVALSHA this needs no second round
trip after a server restarts.
"""

import math
from collections.abc import Sequence
from typing import Any

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException

from ctxmode.errors import SettingsError
from ctxmode.stores import _names
from ctxmode.stores._protocol import NO_LOG, Key, Tail
from ctxmode.stores._remote import RemoteStore, Server, Steps

_PREFIX = "ctxmode:"

# ARGV: id ("=" and the id, or nothing), position, TTL in milliseconds (or nothing).
_OPEN = """local r,k,at=redis.call,KEYS[1],tonumber(ARGV[2])
local id,n=r('LINDEX',k,0),r('LLEN',k)-3
"""
_TAIL = """if not id then return {} end
if id==ARGV[1] and at<=n then return {id,at,r('LRANGE',k,at+3,-1)} end
at=tonumber(r('LINDEX',k,1))
return {id,at,r('LRANGE',k,at+3,-1),at>0 and r('LINDEX',k,2) or nil}"""
_READ = (_OPEN + "if id and ARGV[3]~='' then r('PEXPIRE',k,ARGV[3]) end\n" + _TAIL).encode()
# Then: the length that a new checkpoint covers (or nothing), the checkpoint, the records.
_APPEND = (
    _OPEN
    + """if id==ARGV[1] and n==at or not id and at==0 then
if not id then if #ARGV==5 then return 1 end r('RPUSH',k,ARGV[1],0,'') end
for i=6,#ARGV,999 do r('RPUSH',k,unpack(ARGV,i,math.min(i+998,#ARGV))) end
if ARGV[4]~='' then r('LSET',k,1,ARGV[4]) r('LSET',k,2,ARGV[5]) end
if ARGV[3]=='' then r('PERSIST',k) else r('PEXPIRE',k,ARGV[3]) end
return 1 end
"""
    + _TAIL
).encode()
_DELETE = (_OPEN + "return (ARGV[1]=='' or ARGV[1]==id) and (not at or at==n) and r('DEL',k) or 0").encode()


class _Redis(Server):
    name = "Redis"
    errors = (redis.RedisError, RedisClusterException, OSError)
    shared = True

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
        try:
            yield client.execute_command("CLUSTER", "KEYSLOT", "")
        except redis.ResponseError:
            return client
        except BaseException:
            yield from self.disconnect(client)
            raise
        yield from self.disconnect(client)
        return library.RedisCluster.from_url(self._url, require_full_coverage=False, **options)

    def disconnect(self, client: Any) -> Steps[None]:
        yield client.aclose() if hasattr(client, "aclose") else client.close()

    def append(
        self,
        client: Any,
        key: Key,
        log_id: bytes,
        position: int,
        records: Sequence[bytes],
        ttl: float | None,
        checkpoint: bytes | None = None,
    ) -> Steps[Tail | None]:
        covered = b"" if checkpoint is None else position + len(records)
        reply = yield _eval(client, _APPEND, key, log_id, position, _ms(ttl), covered, checkpoint or b"", *records)
        return None if reply == 1 else _tail(reply)

    def read(self, client: Any, key: Key, log_id: bytes | None, position: int, ttl: float | None = None) -> Steps[Tail]:
        return _tail((yield _eval(client, _READ, key, log_id, position, _ms(ttl))))

    def delete(self, client: Any, key: Key, log_id: bytes | None = None, length: int | None = None) -> Steps[bool]:
        return bool((yield _eval(client, _DELETE, key, log_id, b"" if length is None else length)))

    def keys(
        self, client: Any, namespace: str, user: str | None = None, expiring_within: float | None = None
    ) -> Steps[list[Key]]:
        pattern = f"{_PREFIX}{_names.encode(namespace) if user is None else _names.encode(namespace, user)}:*"
        scan = client.scan_iter(match=pattern, count=2000)
        names = list(set((yield _collect(scan) if hasattr(scan, "__aiter__") else list(scan))))
        if expiring_within is not None:
            left = []
            for start in range(0, len(names), 500):
                pipeline = client.pipeline(transaction=False)
                for name in names[start : start + 500]:
                    pipeline.pttl(name)
                left += yield pipeline.execute()
            names = [name for name, ms in zip(names, left, strict=True) if 0 <= ms <= expiring_within * 1000]
        return [_names.decode(name.decode().removeprefix(_PREFIX)) for name in names]


async def _collect(names: Any) -> list[bytes]:
    return [name async for name in names]


def _eval(client: Any, script: bytes, key: Key, log_id: bytes | None, *args: bytes | int) -> Any:
    marked_id = b"" if log_id is None else b"=" + log_id
    return client.execute_command("EVAL", script, 1, _PREFIX + _names.encode(*key), marked_id, *args)


def _ms(ttl: float | None) -> int | bytes:
    # The time is capped because Redis would refuse one that overflows only after the script had made its writes.
    return b"" if ttl is None else math.ceil(min(ttl * 1000, 1 << 53))


def _tail(reply: list[Any]) -> Tail:
    if not reply:
        return NO_LOG
    marked_id, start, records, *checkpoint = reply
    return Tail(marked_id[1:], start, records, checkpoint[0] if checkpoint else None)


class RedisStore(RemoteStore):
    """`redis://` or `rediss://`. The URL of any node of a cluster opens the cluster."""

    def __init__(self, url: str) -> None:
        super().__init__(url, _Redis)
