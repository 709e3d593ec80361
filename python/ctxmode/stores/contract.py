"""The tests that every store must pass. To run them on your own, subclass the suite in a pytest file:

    class TestMyStore(StoreContract):
        @pytest.fixture
        def store(self):
            return MyStore()

The store may be sync or async. Each test works in a namespace of its own, so the store need not be empty. The
optional members are tested if the store has them.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import wraps
from itertools import product
from typing import Any

from ctxmode.stores import AsyncStore, Key, Tail, open_store
from ctxmode.stores._async import async_form
from ctxmode.stores._protocol import last_for, offered

__all__ = ["StoreContract"]

_ID, _OTHER = b"\x00first\xff", b"\x00first\xff" + bytes(12)
_LONG, _SHORT = 600.0, 0.15
_MISSING: tuple[Any, ...] = (None, 0, [], None)
_IDS = [
    *("", " ", "a", "A", "a ", "a:b", "a%3Ab", "a;", ":", "%", "_", "*", "?", "[a]", "\\", "{a}", "{", "}", "/", "'"),
    *("\x00", "a\x00b", "\n", "\u00e9", "e\u0301", "用户", "\U0001f600", "\ud83d\ude00", "\ud83d", "\ufffd", "1", "01"),
]


def _case(test: Callable[[Any, AsyncStore, Key], Awaitable[None]]) -> Callable[[Any, Any], None]:
    """Turns a coroutine that takes a store and a key into a plain pytest method that takes the `store` fixture."""

    async def run(suite: Any, store: AsyncStore) -> None:
        key = Key(f"contract-{os.urandom(8).hex()}", "user", "session")
        try:
            await test(suite, store, key)
        finally:
            for left in await store.keys(key.namespace):
                await store.delete(left)
            await store.close()

    @wraps(test)
    def method(self: Any, store: Any) -> None:
        asyncio.run(run(self, async_form(open_store(store))))

    del method.__wrapped__  # pytest would ask for the coroutine's arguments as fixtures
    return method


def _plain(tail: Tail | None) -> tuple[bytes | None, int, list[bytes], bytes | None]:
    assert tail is not None, "the append succeeded, and should have been refused"
    assert all(type(record) is bytes for record in tail.records)
    return tail.log_id, tail.start, list(tail.records), tail.checkpoint


async def _create(store: AsyncStore, key: Key, records: Sequence[bytes] = (b"a",), ttl: float | None = _LONG) -> None:
    assert await store.append(key, _ID, 0, records, ttl) is None


async def _fork(store: AsyncStore, key: Key, length: int, session: str, ttl: float | None = _LONG) -> Key:
    """Forks a log of `_ID` to another of that id, or copies it if the store will not, as a session does."""
    new, fork = key._replace(session=session), offered(store, "fork")
    if not (fork and await fork(key, _ID, length, b"", new, _ID, ttl)):
        await _create(store, new, (await store.read(key, _ID, 0)).records[:length], ttl)
    return new


class StoreContract:
    """The promises of `Store`, one test each. A subclass supplies the fixture `store`."""

    @_case
    async def test_a_missing_log_stays_missing(self, store: AsyncStore, key: Key) -> None:
        assert await store.append(key, _ID, 0, [], _LONG) is None
        assert _plain(await store.append(key, _ID, 1, [b"a"], _LONG)) == _MISSING
        assert _plain(await store.append(key, _ID, 1, [], _LONG)) == _MISSING
        assert _plain(await store.read(key, _ID, 3, _LONG)) == _MISSING
        assert _plain(await store.read(key, None, 0)) == _MISSING
        assert await store.delete(key) is False
        assert await store.keys(key.namespace) == []

    @_case
    async def test_records_are_read_from_any_position(self, store: AsyncStore, key: Key) -> None:
        records = [b"a", b"", bytes(range(256)), b"a"]
        await _create(store, key, records[:2])
        assert await store.append(key, _ID, 2, records[2:], _LONG) is None
        for position in range(5):
            assert _plain(await store.read(key, _ID, position)) == (_ID, position, records[position:], None)

    @_case
    async def test_large_and_many_records_come_back_whole(self, store: AsyncStore, key: Key) -> None:
        records = [b"", os.urandom(5 << 20), *(b"%d" % n for n in range(10_000))]
        await _create(store, key, records)
        assert _plain(await store.read(key, None, 0)) == (_ID, 0, records, None)

    @_case
    async def test_a_refused_append_changes_nothing_and_returns_the_tail(self, store: AsyncStore, key: Key) -> None:
        await _create(store, key, [b"a", b"b"])
        whole = (_ID, 0, [b"a", b"b"], None)
        for records in ([b"x"], []):
            assert _plain(await store.append(key, _ID, 1, records, 0.001, b"x")) == (_ID, 1, [b"b"], None)
            for log_id, position in [(_ID, 0), (_ID, 3), (_OTHER, 0), (_OTHER, 2)]:
                assert _plain(await store.append(key, log_id, position, records, 0.001, b"x")) == whole
        await asyncio.sleep(0.01)
        assert await store.append(key, _ID, 2, [], _LONG) is None
        assert _plain(await store.read(key, None, 0)) == whole

    @_case
    async def test_a_cold_read_starts_at_the_latest_checkpoint(self, store: AsyncStore, key: Key) -> None:
        assert await store.append(key, _ID, 0, [b"a"], _LONG, b"one") is None
        assert _plain(await store.read(key, None, 0)) == (_ID, 1, [], b"one")
        assert await store.append(key, _ID, 1, [b"b"], _LONG, b"two") is None
        assert await store.append(key, _ID, 2, [b"c"], _LONG) is None
        for log_id, position in [(None, 0), (_OTHER, 1), (_ID, 4)]:
            assert _plain(await store.read(key, log_id, position)) == (_ID, 2, [b"c"], b"two")
        assert _plain(await store.append(key, _OTHER, 0, [b"x"], _LONG)) == (_ID, 2, [b"c"], b"two")
        assert _plain(await store.read(key, _ID, 0)) == (_ID, 0, [b"a", b"b", b"c"], None)
        assert await store.append(key, _ID, 3, [], _LONG, b"") is None
        assert _plain(await store.read(key, None, 0)) == (_ID, 3, [], b"")

    @_case
    async def test_a_delete_can_be_conditional_and_leaves_nothing(self, store: AsyncStore, key: Key) -> None:
        assert await store.append(key, _ID, 0, [b"a", b"b"], _LONG, b"state") is None
        for log_id, length in [(_OTHER, None), (_OTHER, 2), (_ID, 1), (None, 3), (None, 0)]:
            assert await store.delete(key, log_id, length) is False
        assert await store.delete(key, _ID, 2) is True
        assert await store.append(key, _OTHER, 0, [b"x"], _LONG) is None
        assert _plain(await store.read(key, _ID, 1)) == (_OTHER, 0, [b"x"], None)
        assert await store.delete(key) is True

    @_case
    async def test_a_caller_who_knows_another_last_record_is_read_to_cold(self, store: AsyncStore, key: Key) -> None:
        assert await store.append(key, _ID, 0, [b"first"], _LONG, b"state") is None
        assert await store.append(key, _ID, 1, [b"second"], _LONG, None, *last_for(store, b"rst")) is None
        assert _plain(await store.read(key, _ID, 1, None, *last_for(store, b"first"))) == (_ID, 1, [b"second"], None)
        cold = (_ID, 1, [b"second"], b"state")
        for position, other in [(1, b"cond"), (2, b"rst"), (2, b"sec"), (2, b"a second")]:
            if last := last_for(store, other):
                assert _plain(await store.read(key, _ID, position, None, *last)) == cold
                assert _plain(await store.append(key, _ID, position, [b"x"], _LONG, None, *last)) == cold
        assert _plain(await store.read(key, _ID, 0, None, *last_for(store, b"x")))[2] == [b"first", b"second"]

    @_case
    async def test_a_log_is_replaced_whole_or_not_at_all(self, store: AsyncStore, key: Key) -> None:
        assert await store.append(key, _ID, 0, [b"a", b"b", b"c"], None, b"state") is None
        if replace := offered(store, "replace"):
            for each, log_id, length in [(key, _OTHER, 3), (key, _ID, 2), (key, _ID, 4), (Key(*key[:2], ""), _ID, 3)]:
                assert await replace(each, log_id, length, _OTHER, [b"x"], 60) is False
            assert _plain(await store.read(key, _ID, 0)) == (_ID, 0, [b"a", b"b", b"c"], None)
            assert await replace(key, _ID, 3, _OTHER, [b"x"], 60) is True
            assert await store.keys(key.namespace, expiring_within=120) == [key]
            assert await store.append(key, _OTHER, 1, [b"y"], 60) is None
            assert _plain(await store.read(key, _ID, 1)) == (_OTHER, 0, [b"x", b"y"], None)
        assert await store.keys(key.namespace) == [key]

    @_case
    async def test_a_range_is_read_alone_and_renews_nothing(self, store: AsyncStore, key: Key) -> None:
        records = [b"a", b"", b"c", b"d"]
        assert await store.append(key, _ID, 0, records[:3], 60, b"state") is None
        forked = await _fork(store, key, 2, "forked", 60)
        assert await store.append(key, _ID, 3, records[3:], 60) is None
        assert await store.append(forked, _ID, 2, records[2:], 60) is None
        if read_range := offered(store, "read_range"):
            for each, start, end in product([key, forked], range(6), range(6)):
                assert list(await read_range(each, _ID, start, end)) == records[start:end]
            assert list(await read_range(key, _OTHER, 0, 4)) == []
            assert list(await read_range(key._replace(session="missing"), _ID, 0, 4)) == []
        assert sorted(await store.keys(key.namespace, expiring_within=60)) == [forked, key]

    @_case
    async def test_a_fork_is_of_the_log_that_the_caller_knows(self, store: AsyncStore, key: Key) -> None:
        new, taken, missing = (key._replace(session=name) for name in ("new", "taken", "missing"))
        assert await store.append(key, _ID, 0, [b"one", b"two", b"three"], None, b"state") is None
        await _create(store, taken)
        if fork := offered(store, "fork"):
            for wrong in [(missing, _ID, 2, b""), (key, _OTHER, 2, b""), (key, _ID, 4, b""), (key, _ID, 2, b"ree")]:
                assert await fork(*wrong, new, _OTHER, 60) is False
            for existing in (taken, key):
                assert await fork(key, _ID, 2, b"wo", existing, _OTHER, 60) is False
            assert await store.keys(key.namespace, expiring_within=120) == []
            if await fork(key, _ID, 2, b"wo", new, _OTHER, 60):
                assert _plain(await store.read(new, None, 0)) == (_OTHER, 0, [b"one", b"two"], None)
                assert _plain(await store.read(new, _OTHER, 1, None, *last_for(store, b"ne")))[1:3] == (1, [b"two"])
                assert await store.append(new, _OTHER, 2, [b"x"], 60, None, *last_for(store, b"wo")) is None
                assert await store.keys(key.namespace, expiring_within=120) == [new]
        assert _plain(await store.read(key, None, 0)) == (_ID, 3, [], b"state")
        assert _plain(await store.read(taken, None, 0)) == (_ID, 0, [b"a"], None)

    @_case
    async def test_forks_outlive_what_they_came_from(self, store: AsyncStore, key: Key) -> None:
        await _create(store, key, [b"a", b"b", b"c"])
        short, long = await _fork(store, key, 1, "short"), await _fork(store, key, 3, "long")
        assert await store.append(long, _ID, 3, [b"d"], _LONG) is None
        assert await store.append(short, _ID, 1, [b"x"], _LONG) is None
        logs = {key: b"abc", short: b"ax", long: b"abcd"}
        logs |= {await _fork(store, long, 4, "longer", None): b"abcd", await _fork(store, long, 2, "less"): b"ab"}
        if (replace := offered(store, "replace")) and await replace(long, _ID, 4, _OTHER, [b"y"], _LONG):
            logs[long] = b"y"
        assert await store.append(key, _ID, 3, [], 0.01) is None
        await asyncio.sleep(0.02)
        del logs[key]
        while logs:
            assert sorted(await store.keys(key.namespace)) == sorted(logs)
            for each, letters in logs.items():
                assert b"".join((await store.read(each, None, 0)).records) == letters
            assert await store.delete(logs.popitem()[0]) is True

    @_case
    async def test_an_expired_log_is_no_log(self, store: AsyncStore, key: Key) -> None:
        keys = [key._replace(session=name) for name in "abcd"]
        for each in keys:
            assert await store.append(each, _ID, 0, [b"a", b"b"], _SHORT, b"state") is None
        await store.read(keys[0], _ID, 0)
        await asyncio.sleep(_SHORT + 0.05)
        assert _plain(await store.read(keys[0], _ID, 0, _LONG)) == _MISSING
        assert _plain(await store.append(keys[1], _ID, 2, [b"c"], _LONG)) == _MISSING
        assert await store.delete(keys[2]) is False
        assert await store.append(keys[3], _OTHER, 0, [b"x"], _LONG) is None
        assert _plain(await store.read(keys[3], _ID, 1)) == (_OTHER, 0, [b"x"], None)
        assert await store.keys(key.namespace) == [keys[3]]

    @_case
    async def test_the_time_to_live_slides_both_ways(self, store: AsyncStore, key: Key) -> None:
        appended, checked, read, for_ever, shortened = keys = [key._replace(session=name) for name in "abcde"]
        await _create(store, shortened, ttl=None)
        for each in keys[:4]:
            await _create(store, each, ttl=0.6)
        deadline = time.monotonic() + 0.65
        assert await store.append(appended, _ID, 1, [b"b"], _LONG) is None
        assert await store.append(checked, _ID, 1, [], _LONG) is None
        await store.read(read, None, 0, _LONG)
        assert await store.append(for_ever, _ID, 1, [], None) is None
        assert await store.append(shortened, _ID, 1, [], 0.01) is None
        await asyncio.sleep(max(deadline - time.monotonic(), 0.05))
        assert sorted(await store.keys(key.namespace)) == keys[:4]

    @_case
    async def test_keys_are_listed_by_user_and_by_expiry(self, store: AsyncStore, key: Key) -> None:
        soon, late, never = key, key._replace(kind="user"), key._replace(user="user2")
        for each, ttl in [(soon, 60), (late, _LONG), (never, None)]:
            await _create(store, each, ttl=ttl)
        assert sorted(await store.keys(key.namespace)) == [soon, late, never]
        assert sorted(await store.keys(key.namespace, "user")) == [soon, late]
        assert await store.keys(key.namespace, expiring_within=120) == [soon]
        assert await store.keys(key.namespace, "user2", 1e9) == []
        assert await store.keys(key.namespace[:-1]) == []

    @_case
    async def test_no_choice_of_ids_collides(self, store: AsyncStore, key: Key) -> None:
        space, long = key.namespace, os.urandom(4000).hex()
        keys = {Key(space, name, "s") for name in _IDS} | {Key(space, "a", name) for name in _IDS}
        keys |= {Key(space, "a", "b:s"), Key(space, "a", "s", "user"), Key(space, "a", "s", "request")}
        keys |= {Key(space, long, long + "1"), Key(space, long, long + "2")}
        neighbour = Key(f"{space}:a", "b", "s")
        for each in [*keys, neighbour]:
            await _create(store, each, [ascii(each).encode()])
        for each in [*keys, neighbour]:
            assert list((await store.read(each, None, 0)).records) == [ascii(each).encode()]
        assert sorted(await store.keys(space)) == sorted(keys)
        for name in _IDS:
            assert set(await store.keys(space, name)) == {each for each in keys if each.user == name}
        assert await store.delete(neighbour)

    @_case
    async def test_racing_writers_lose_and_repeat_nothing(self, store: AsyncStore, key: Key) -> None:
        async def write(name: int) -> None:
            log_id, position = os.urandom(8), 0
            for n in range(10):
                while (tail := await store.append(key, log_id, position, [bytes([name, n])] * 2, _LONG)) is not None:
                    log_id, position = tail.log_id or log_id, tail.start + len(tail.records)
                position += 2
                await asyncio.sleep(0)

        await asyncio.gather(*map(write, range(4)))
        records = list((await store.read(key, None, 0)).records)
        assert records[::2] == records[1::2]
        for name in range(4):
            assert [record[1] for record in records[::2] if record[0] == name] == list(range(10))

    @_case
    async def test_a_closed_store_keeps_its_logs(self, store: AsyncStore, key: Key) -> None:
        await _create(store, key)
        await store.close()
        await store.close()
        assert _plain(await store.read(key, None, 0)) == (_ID, 0, [b"a"], None)
