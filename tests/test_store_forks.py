"""Forks share records on the server, and nothing above the store can tell: none is lost, and none outlives its logs."""

import os
import random
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import count
from typing import NamedTuple
from urllib.parse import unquote

import pytest
from release_1 import native
from servers import Redis, wait_until

from ctxmode import StoreError
from ctxmode.stores import Key, open_store

ID, TAG = bytes(8), b"record "
NUMBERS = count(100)
SHARING = ["sqlite", "redis", "postgres"]


def key(name):
    return Key("n", "u", str(name))


def new_records(number):
    return [TAG + os.urandom(6) for _ in range(number)]


def sql(url, statement, *values):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///").partition("?")[0])) as db, db:
            return db.execute("PRAGMA foreign_keys = ON").execute(statement, values).fetchall()
    import psycopg

    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else []


def redis_client(url):
    import redis

    return redis.Redis.from_url(url)


def held(url):
    """The records on the server, with every copy of each."""
    if url.startswith("redis"):
        with redis_client(url) as client:
            found = [data for name in client.scan_iter(count=9999, _type="list") for data in client.lrange(name, 0, -1)]
    else:
        found = [data for (data,) in sql(url, "SELECT data FROM ctxmode_records")]
    return [data for data in found if data.startswith(TAG)]


def leftovers(url):
    if url.startswith("redis"):
        with redis_client(url) as client:
            return [name for name in client.keys("*") if not name.endswith(b"}scanned")]
    return [row for table in ("logs", "records", "forks") for row in sql(url, f"SELECT * FROM ctxmode_{table}")]


@pytest.fixture
def url(kind, server, tmp_path):
    """A store that has nothing in it."""
    if kind == "redis":
        with Redis() as redis:
            yield redis.url
    elif kind == "postgres":
        name = f"forks_{next(NUMBERS)}"
        sql(server(kind).url, f"CREATE SCHEMA {name}")
        yield f"{server(kind).url}?options=-csearch_path%3D{name}%20-csynchronous_commit%3Doff"
    else:
        yield "memory://" if kind == "memory" else f"sqlite:///{tmp_path}/logs.db?synchronous=normal"


@pytest.fixture
def store(url):
    with closing(open_store(url)) as opened:
        yield opened


def fork(store, old, length, new, ttl=600):
    return store.fork(key(old), ID, length, b"", key(new), ID, ttl)


def whole(store, name):
    return list(store.read(key(name), ID, 0).records)


class Model(NamedTuple):
    log_id: bytes
    records: list
    covered: int = 0
    checkpoint: bytes | None = None


def play(store, rng, logs, names):
    """Does one random thing to the store, and the same to `logs`. Returns whether a log has expired."""
    name, new_name = rng.choice([*logs] or names), rng.choice(names)
    ttl, new_id, records = rng.choice([None, 60, 600]), rng.randbytes(8), new_records(rng.choice([1, 1, 2, 3, 70]))
    action = rng.choices(["append", "fork", "delete", "replace", "expire", "read"], [10, 10, 3, 1, 1, 5])[0]
    if name not in logs:
        assert store.append(name, new_id, 0, records, ttl) is None
        logs[name] = Model(new_id, records)
        return False
    log = logs[name]
    length, at = len(log.records), rng.randint(1, len(log.records))
    last = (log.records[-1][-4:],) if getattr(store, "checks_last", False) else ()
    if action == "append":
        checkpoint = rng.choice([None, None, rng.randbytes(4)])
        assert store.append(name, log.log_id, length, records, ttl, checkpoint, *last) is None
        logs[name] = Model(
            log.log_id, log.records + records, *((length + len(records), checkpoint) if checkpoint else log[2:])
        )
    elif action == "fork":
        at = rng.choice([at, length, max(length - rng.randint(1, 4), 1)])
        if new_name not in logs:
            store.delete(new_name)  # PostgreSQL would decline while an expired log has the name
        assert store.fork(name, log.log_id, at, log.records[at - 1][-4:], new_name, new_id, ttl) == (
            new_name not in logs
        )
        logs.setdefault(new_name, Model(new_id, log.records[:at]))
    elif action == "delete":
        assert store.delete(name, log.log_id, length) is True
        del logs[name]
    elif action == "replace":
        assert store.replace(name, log.log_id, length, new_id, records, ttl) is True
        logs[name] = Model(new_id, records)
    elif action == "expire":
        store.read(name, log.log_id, length, 0.001)
        time.sleep(0.003)
        del logs[name]
    else:
        end = rng.randint(0, length + 2)
        assert list(store.read_range(name, log.log_id, at - 1, end)) == log.records[at - 1 : end]
    return action == "expire"


def assert_as_modelled(store, logs):
    for name, log in logs.items():
        cold = store.read(name, None, 0, 60)
        assert cold._replace(records=list(cold.records)) == (*log[::2], log.records[log.covered :], log.checkpoint)
        assert list(store.read(name, log.log_id, 0).records) == log.records


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 6))])
@pytest.mark.parametrize("kind", ["memory", *SHARING])
def test_random_calls_agree_with_plain_lists_and_leave_nothing(kind, url, store, seed):
    if not hasattr(store, "fork"):
        pytest.skip("this store does not fork")
    rng, logs, names = random.Random(seed), {}, [key(number) for number in range(24)]
    for step in range(1, 901):
        if play(store, rng, logs, names) or step % 25 == 0:
            # What expired is freed by a listing in SQL, and in Redis by the next write to a log that shares with it.
            assert sorted(store.keys("n")) == sorted(logs)
            assert_as_modelled(store, logs)
        if step % 25 == 0 and kind in SHARING:
            assert set(held(url)) == {record for log in logs.values() for record in log.records}
    for name in store.keys("n", "u"):
        assert store.delete(name)
    assert (leftovers(url) if kind in SHARING else store.keys("n")) == []


@pytest.mark.parametrize("kind", SHARING)
def test_a_record_leaves_with_the_last_log_that_has_it(url, store):
    records = new_records(200)
    store.append(key(0), ID, 0, records, None)
    assert fork(store, 0, 100, 1)
    assert fork(store, 1, 50, 2, None)
    assert fork(store, 0, 10, 3, 0.3)
    assert sorted(held(url)) == sorted(records)
    for name, left in [(0, 100), (1, 50), (2, 10)]:
        assert store.delete(key(name)) is True
        assert set(held(url)) <= set(records[:left])
    time.sleep(0.3)
    if url.startswith("redis"):
        assert held(url) == []
    assert store.keys("n") == []
    assert leftovers(url) == []


@pytest.mark.parametrize("kind", SHARING)
def test_a_fork_that_is_renewed_outlives_the_time_that_its_records_had(store):
    records = new_records(3)
    store.append(key(0), ID, 0, records, 0.4)
    assert fork(store, 0, 3, "read", 0.4)
    assert fork(store, 0, 2, "appended", 0.4)
    store.read(key("read"), ID, 3, 60)
    store.append(key("appended"), ID, 2, [], None)
    time.sleep(0.41)
    assert sorted(store.keys("n")) == [key("appended"), key("read")]
    assert whole(store, "read") == records
    store.delete(key("read"))
    assert whole(store, "appended") == records[:2]


@pytest.mark.parametrize("keeps_parents", [True, False])
@pytest.mark.parametrize("kind", SHARING)
def test_a_long_chain_of_forks_copies_little(url, store, keeps_parents):
    rng, records, written = random.Random(0), new_records(500), 500
    store.append(key(0), ID, 0, records, 600)
    for turn in range(300):
        del records[len(records) - rng.randint(0, 5) :]
        assert fork(store, turn, len(records), turn + 1)
        added = new_records(4)
        assert store.append(key(turn + 1), ID, len(records), added, 600) is None
        records, written = records + added, written + 4
        assert keeps_parents or store.delete(key(turn))
    assert whole(store, 300) == records
    assert len(held(url)) <= (1.6 * written if keeps_parents else len(records))
    for turn in range(301):
        store.delete(key(turn))
    assert leftovers(url) == []


@pytest.mark.parametrize("kind", SHARING)
def test_records_are_never_shared_between_users(store):
    store.append(key(0), ID, 0, new_records(1), 600)
    for other in (Key("n", "other", "1"), Key("other", "u", "1")):
        assert store.fork(key(0), ID, 1, b"", other, ID, 600) is False


@pytest.mark.parametrize("kind", ["postgres"])
def test_racing_forks_deletes_and_purges_lose_nothing_and_leave_nothing(url, store):
    """A log's id names its content, so each worker can check whatever log it meets."""
    contents = {}

    def work(seed):
        rng, forks = random.Random(seed), 0
        for _ in range(250):
            name, new_name, new_id, records = (
                key(rng.randrange(8)),
                key(rng.randrange(8)),
                rng.randbytes(8),
                new_records(2),
            )
            ttl, (log_id, _, found, _) = rng.choice([0.005, 600, 600]), store.read(name, None, 0)
            if log_id is None:
                contents[new_id] = records
                store.append(name, new_id, 0, records, ttl)
                continue
            assert found[: len(contents[log_id])] == contents[log_id]
            action = rng.choices(["fork", "append", "delete", "replace", "keys"], [8, 4, 4, 1, 1])[0]
            if action == "fork":
                contents[new_id] = found[: rng.randint(1, len(found))]
                forks += store.fork(name, log_id, len(contents[new_id]), b"", new_name, new_id, ttl)
            elif action == "append":
                store.append(name, log_id, len(found), records, ttl)
            elif action == "replace":
                contents[new_id] = records
                store.replace(name, log_id, len(found), new_id, records, ttl)
            else:
                store.delete(name) if action == "delete" else store.keys("n")
        return forks

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(work, range(6))) > 20
    for name in store.keys("n"):
        store.delete(name)
    assert leftovers(url) == []


#: Each is a statement that is left uncommitted, the call that must then wait for it, and what the logs have afterwards.
RACES = {
    "the two last forks are deleted": ("delete b", lambda store: store.delete(key("c")), "a"),
    "a source is deleted while it is forked": ("fork b", lambda store: store.delete(key("b")), "acd"),
    "a log is forked while it is deleted": ("delete b", lambda store: fork(store, "b", 2, "d"), "ac"),
    "a source is replaced under a fork of its fork": ("replace b", lambda store: fork(store, "e", 3, "d"), "abce"),
}


@pytest.mark.parametrize("race", RACES)
@pytest.mark.parametrize("kind", ["postgres"])
def test_postgres_calls_that_meet_halfway(url, store, race):
    import psycopg

    first, second, left = RACES[race]
    records = new_records(3)
    store.append(key("a"), ID, 0, new_records(1), 600)
    store.append(key("stem"), ID, 0, records[:2], 600)
    assert fork(store, "stem", 2, "b")
    assert fork(store, "stem", 2, "c")
    assert store.delete(key("stem"))
    store.append(key("b"), ID, 2, records[2:], 600)
    assert "e" not in left or fork(store, "b", 3, "e")
    statement = {
        "delete b": "DELETE FROM ctxmode_logs WHERE name = 'n:u:b:session'",
        "replace b": "UPDATE ctxmode_logs SET log_id = 'x', length = 0 WHERE name = 'n:u:b:session'",
        "fork b": """SELECT ctxmode_fork(digest, log_id, 3, '', sha256('n:u:d:session'), space, owner, 'n:u:d:session',
            log_id, 600) FROM ctxmode_logs WHERE name = 'n:u:b:session'""",
    }[first]
    with ThreadPoolExecutor(1) as pool, psycopg.connect(url) as db:
        db.execute(statement)
        waiting = pool.submit(second, store)
        wait_until(lambda: db.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        db.commit()
        waiting.result()
    assert sorted(store.keys("n")) == [*map(key, left)]
    for name in set(left) - set("ab"):
        assert whole(store, name) == records[: 2 if name == "c" else 3]
    for name in left:
        store.delete(key(name))
    assert leftovers(url) == []


def test_release_1s_postgres_is_upgraded_by_its_owner_under_a_worker_that_may_not(server):
    owner_url = native.restore_postgres(server("postgres"), next(NUMBERS))
    role, records = f"worker_{next(NUMBERS)}", new_records(4)
    sql(owner_url, f"CREATE ROLE {role} LOGIN; GRANT ALL ON ctxmode_logs, ctxmode_records TO {role}")
    worker_url = owner_url.replace("ctxmode@", f"{role}@")
    with closing(open_store(worker_url)) as worker, closing(open_store(owner_url)) as owner:
        worker.append(key(0), ID, 0, records[:3], 600)
        assert fork(worker, 0, 3, 1) is False
        assert worker.read_range(key(0), ID, 1, 2) == records[1:2]
        before = {name: worker.read(name, None, 0) for name in worker.keys("default")}

        # The upgrade gives up rather than wait behind a long transaction, and the next connection makes it.
        import psycopg

        with psycopg.connect(owner_url) as db:
            db.execute("LOCK ctxmode_logs IN ROW EXCLUSIVE MODE")
            assert fork(owner, 0, 3, 1) is False
        owner.close()
        assert fork(owner, 0, 3, 1)
        assert fork(owner, 0, 2, 2)

        # The worker's connection still takes the schema for release 1's.
        assert {name: worker.read(name, None, 0) for name in before} == before != {}
        assert worker.replace(key(0), ID, 3, b"other id", [b"other"], 600)
        assert worker.delete(key(0))
        assert worker.append(key(1), ID, 3, records[3:], 600, None, records[2][-4:]) is None
        assert (worker.read_range(key(1), ID, 1, 3), whole(worker, 1)) == (records[1:3], records)
        assert fork(worker, 1, 4, 3)
        assert worker.delete(key(1))
        assert worker.delete(key(3))
        assert sorted(held(owner_url)) == sorted(records[:2])


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_release_1s_way_of_clearing_logs_away_spares_what_forks_borrow(url, store):
    records = new_records(3)
    for number in range(5):
        store.append(key(f"old{number}"), ID, 0, records, 600)
        assert number % 2 or fork(store, f"old{number}", 2, number)
    sql(url, "DELETE FROM ctxmode_logs WHERE name LIKE 'n:u:old%'")
    assert sorted(store.keys("n")) == [key(0), key(2), key(4)]
    assert [whole(store, number) for number in (0, 2, 4)] == [records[:2]] * 3
    assert len(held(url)) == 6


def test_release_1s_sqlite_file_is_read_even_if_it_cannot_be_upgraded(tmp_path, monkeypatch):
    url, connect = native.restore_sqlite("sqlite", tmp_path), sqlite3.connect
    [(name, log_id, length), *_] = sql(url, "SELECT name, log_id, length FROM ctxmode_logs WHERE name LIKE '%:session'")
    stored = Key(*map(unquote, name.split(":")))
    with monkeypatch.context() as patch, closing(open_store(url)) as store:
        patch.setattr(sqlite3, "connect", lambda path, **options: connect(f"file:{path}?mode=ro", uri=True, **options))
        records = store.read(stored, log_id, 0).records
        with pytest.raises(StoreError, match="readonly"):
            store.delete(stored)
    with closing(open_store(url)) as store:
        new = stored._replace(session="new")
        assert store.fork(stored, log_id, length, b"", new, ID, 60)
        assert store.delete(stored)
        assert store.read(new, ID, 0).records == records != []


@pytest.mark.parametrize("kind", ["redis"])
def test_release_1_cannot_open_a_shared_log_in_redis_and_lists_nothing_hidden(url, store):
    import redis

    store.append(key(0), ID, 0, new_records(2), 600)
    assert fork(store, 0, 2, 1)
    with redis_client(url) as client:
        names = sorted(client.keys("ctxmode:n:*"))
        assert names == [b"ctxmode:n:u:0:session", b"ctxmode:n:u:1:session"]
        for name in names:
            # Each of its scripts begins with this command.
            with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
                client.lindex(name, 0)


@pytest.mark.parametrize("kind", ["redis"])
def test_a_shared_log_that_loses_any_key_to_eviction_is_whole_or_gone(url, store):
    records = new_records(3)
    with redis_client(url) as client:
        for evicted in range(4):
            client.flushdb()
            store.append(key(0), ID, 0, records[:2], 600)
            assert fork(store, 0, 2, 1)
            assert store.delete(key(0))
            store.append(key(1), ID, 2, records[2:], 600)
            client.delete(sorted(client.keys("ctxmode:[^{]*"))[evicted])
            assert store.read(key(1), None, 0).log_id is None
            assert store.append(key(1), ID, 0, records[1:], 600) is None
            assert fork(store, 1, 1, 2)
            assert (whole(store, 1), whole(store, 2)) == (records[1:], records[1:2])


@pytest.mark.parametrize("kind", ["redis"])
def test_a_full_redis_refuses_a_fork_and_still_deletes_shared_logs(url, store):
    store.append(key(0), ID, 0, records := new_records(2), 600)
    assert fork(store, 0, 1, 1)
    assert store.keys("n")
    with redis_client(url) as client:
        client.config_set("maxmemory", 1)
    with pytest.raises(StoreError, match="maxmemory"):
        fork(store, 0, 2, 2)
    assert store.read(key(0), ID, 0, 600).records == records
    assert store.delete(key(0))
    assert store.delete(key(1))
    assert leftovers(url) == []


@pytest.mark.parametrize(
    "rules", ["~* +@all -rename", "~* +@all -cluster", "~ctxmode:n:* ~ctxmode:{n:}* +@all -evalsha"]
)
@pytest.mark.parametrize("kind", ["redis"])
def test_a_redis_user_who_may_not_share_is_told_before_anything_is_written(url, rules):
    with redis_client(url) as client, closing(open_store(url.replace("//", "//worker:word@"))) as store:
        client.execute_command("ACL", "SETUSER", "worker", "on", ">word", *rules.split())
        store.append(key(0), ID, 0, records := new_records(2), 600)
        assert fork(store, 0, 2, 1) is False
        assert (client.keys("ctxmode:[^{]*"), whole(store, 0)) == ([b"ctxmode:n:u:0:session"], records)


@pytest.mark.parametrize("kind", ["redis"])
def test_every_call_goes_on_after_redis_has_forgotten_the_script(url, store):
    create = partial(store.append, key(0), ID, 0, [b"a"], 600)
    with redis_client(url) as client:
        calls = [(create, None), (partial(fork, store, 0, 1, 1), True), (partial(store.delete, key(0)), True)]
        for call, result in [*calls, (partial(whole, store, 1), [b"a"])]:
            client.script_flush()
            assert call() == result
