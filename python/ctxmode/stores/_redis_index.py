"""Lists a namespace's logs in Redis without scanning the keyspace.

Two sorted sets hold the logs' names: `names` in their own order, to find a user's, and `due` by a time that is never
after the log expires. A turn only lengthens a log's life, so it leaves them alone. An entry that comes up too early is
moved to the log's real expiry, and one whose log is gone is removed.

In a cluster the index and a log are on different nodes, and no script can change both. These rules keep every log
listed all the same:

- A write that creates a log or shortens its life enters it both before, in case the worker dies, and after, in case the
  first entry was removed in between.
- Entering a log always changes its time. An entry is moved or removed only if its time is still the one that was read
  before the log was looked at.

Release 1 kept no index, so a namespace's first listing scans for its logs. While a scan finds any that the index lacks,
workers of that release may still be running, and another scan follows later.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ctxmode.stores import _names
from ctxmode.stores._redis_clients import Client, Command
from ctxmode.stores._remote import Steps

PREFIX = "ctxmode:"

#: Times are in microseconds, and Lua's numbers are exact only up to twice this.
_FOR_EVER = 1 << 52
#: A writer clears the entries that are overdue once there are this many, so the index follows the number of live logs.
_MOST_OVERDUE = 64
_BATCH = 500
_SCAN_AGAIN_SECONDS = 600
#: PTTL's answers for a key that does not exist, and for one that does not expire.
_GONE, _NEVER = -2, -1

_OPEN = """local r,due,names,scanned=redis.call,KEYS[1],KEYS[2],KEYS[3]
local function time_of(name) return tonumber(r('ZSCORE',due,name)) or 0 end
local now=r('TIME') now=now[1]*1e6+now[2]
"""
# ARGV: a name and its log's life. Returns the number of overdue entries.
_ENTER = f"""{_OPEN}local old=time_of(ARGV[1])
r('ZADD',due,math.min(now+ARGV[2],old>0 and old-1 or math.huge),ARGV[1]) r('ZADD',names,0,ARGV[1])
return r('ZCOUNT',due,0,now)"""
_FOUND = """local times={} for i,name in ipairs(found) do times[i]=time_of(name) end
return {now,found,times,r('EXISTS',scanned)}"""
# ARGV: the bounds of the names.
_NAMED = f"{_OPEN}local found=r('ZRANGEBYLEX',names,ARGV[1],ARGV[2])\n{_FOUND}"
# ARGV: a time from now, and the most entries to return or -1.
_DUE = f"{_OPEN}local found=r('ZRANGEBYSCORE',due,0,now+ARGV[1],'LIMIT',0,ARGV[2])\n{_FOUND}"
# ARGV: for each entry its name, its time as it was read, and its new time, where 0 is no entry. Returns the names that
# it added. Removal comes first here and below: a full Redis finishes a script whose first write frees memory, so users
# can still be deleted from it.
_SETTLE = f"""{_OPEN}local added={{}}
for i=1,#ARGV,3 do local name=ARGV[i]
if time_of(name)==tonumber(ARGV[i+1]) then
r('ZREM',due,name) local was=r('ZREM',names,name)
if ARGV[i+2]~='0' then r('ZADD',due,ARGV[i+2],name) r('ZADD',names,0,name)
if was==0 then added[#added+1]=name end end
end end return added"""
# ARGV: the options of SET.
_SCANNED = f"{_OPEN}r('DEL',scanned) r('SET',scanned,1,unpack(ARGV))"


class Entries(NamedTuple):
    """Names with their times, as they were at the index's time `now`."""

    now: int
    names: Sequence[bytes]
    times: Sequence[int]
    is_scanned: bool


class Index:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, _names.encode(namespace)
        # The braces put the three keys on one node. No log's name has a brace.
        self._keys = [f"{PREFIX}{{{self._namespace}:}}{part}" for part in ("due", "names", "scanned")]

    def write(self, name: str, ttl: float | None, command: Command) -> Steps[Any]:
        """Runs a command that may create a log or shorten its life, and returns its reply."""
        enter = self._script(_ENTER, name, _micros(ttl))
        _, reply, overdue = yield from self._client.in_order(enter, command, enter)
        if overdue >= _MOST_OVERDUE:
            yield from self._check((yield from self._entries(_DUE, 0, 2 * _MOST_OVERDUE)))
        return reply

    def delete(self, name: str, command: Command) -> Steps[Any]:
        """Runs a command that may delete a log, and returns its reply."""
        commands = [self._script(_NAMED, f"[{name}", f"[{name}"), command, ("PTTL", PREFIX + name)]
        found, reply, left = yield from self._client.in_order(*commands)
        if (entries := Entries(*found)).names:
            yield from self._settle(entries, [left])
        return reply

    def names(self, user: str | None, expiring_within: float | None) -> Steps[list[str]]:
        owner = self._namespace if user is None else f"{self._namespace}:{_names.encode(user)}"
        by_time = user is None and expiring_within is not None
        query = (_DUE, _micros(expiring_within), -1) if by_time else (_NAMED, f"[{owner}:", f"({owner};")
        if not (entries := (yield from self._entries(*query))).is_scanned:
            yield from self._scan(entries.now)
            entries = yield from self._entries(*query)
        lives, _ = yield from self._check(entries)
        return [
            name.decode()
            for name, left in zip(entries.names, lives, strict=True)
            if (left != _GONE if expiring_within is None else 0 <= left <= expiring_within * 1000)
        ]

    def _scan(self, now: int) -> Steps[None]:
        keys = yield from self._client.scan(f"{PREFIX}{self._namespace}:*")
        names = [key[len(PREFIX) :] for key in keys]
        _, added = yield from self._check(Entries(now, names, [0] * len(names), False))
        # A log that was deleted just after it was looked at has no entry either, and has now been given one again.
        lives, _ = yield from self._check(Entries(now, list(added), list(added.values()), False))
        has_found = any(left != _GONE for left in lives)
        yield from self._run(_SCANNED, *(("EX", _SCAN_AGAIN_SECONDS) if has_found else ()))

    def _entries(self, script: str, *args: str | int) -> Steps[Entries]:
        return Entries(*(yield from self._run(script, *args)))

    def _check(self, entries: Entries) -> Steps[tuple[list[int], dict[bytes, int]]]:
        """Settles entries by their logs. Returns the milliseconds that each log has left, and the new entries."""
        lives: list[int] = []
        added: dict[bytes, int] = {}
        for start in range(0, len(entries.names), _BATCH):
            names, times = entries.names[start : start + _BATCH], entries.times[start : start + _BATCH]
            left = yield from self._client.in_any_order([("PTTL", PREFIX.encode() + name) for name in names])
            added |= yield from self._settle(entries._replace(names=names, times=times), left)
            lives += left
        return lives, added

    def _settle(self, entries: Entries, lives: Sequence[int]) -> Steps[dict[bytes, int]]:
        """Returns the time of each entry that it added."""
        args: list[bytes | int] = []
        times: dict[bytes, int] = {}
        for name, time, left in zip(entries.names, entries.times, lives, strict=True):
            # PTTL may have rounded up.
            times[name] = entries.now + _micros(None if left == _NEVER else (left - 1) / 1000)
            args += name, time, 0 if left == _GONE else times[name]
        return {name: times[name] for name in (yield from self._run(_SETTLE, *args))}

    def _run(self, script: str, *args: bytes | str | int) -> Steps[Any]:
        return (yield from self._client.in_order(self._script(script, *args)))[0]

    def _script(self, script: str, *args: bytes | str | int) -> Command:
        return "EVAL", script, len(self._keys), *self._keys, *args


def _micros(seconds: float | None) -> int:
    return _FOR_EVER if seconds is None else int(min(seconds * 1e6, _FOR_EVER))
