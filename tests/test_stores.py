"""Every store keeps the contract, on its sync and its async client, and fails in a way that callers can handle."""

import asyncio
import multiprocessing
import pickle
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest
from servers import SERVERS, SHARED, Redis, Relay, on
from spies import open_async

from ctxmode.errors import SettingsError, StoreError
from ctxmode.stores import Key, open_store
from ctxmode.stores.contract import StoreContract


def third_party(store):
    """The five methods and nothing else."""
    return SimpleNamespace(**{name: getattr(store, name) for name in ("append", "read", "delete", "keys", "close")})


class TestSync(StoreContract):
    @pytest.fixture
    def store(self, store_url):
        store = open_store(store_url)
        optional = {name: getattr(store, name, None) for name in ("checks_last", "replace", "fork", "read_range")}
        return SimpleNamespace(**vars(third_party(store)), **optional)


class TestWithoutTheOptionalMembers(StoreContract):
    @pytest.fixture
    def store(self):
        return third_party(open_store())


@on("memory", *SERVERS)  # SQLite's async form is the worker threads that TestSync runs on
class TestAsync(StoreContract):
    @pytest.fixture
    def store(self, store_url):
        return open_async(store_url)


@pytest.fixture
def key(namespace):
    return Key(namespace, "u", "s")


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Opens a store whose methods block, whichever client is under them."""
    loop = asyncio.new_event_loop()
    stores = []

    def blocking(method):
        return lambda *args: loop.run_until_complete(method(*args))

    def opened(url):
        store = open_store(url)
        if request.param == "async":
            store = SimpleNamespace(**{n: blocking(m) for n, m in vars(third_party(open_async(store))).items()})
        stores.append(store)
        return store

    yield opened
    for store in stores:
        store.close()
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.run_until_complete(loop.shutdown_default_executor())
    loop.close()


def test_importing_the_stores_loads_no_client():
    code = "import sys, ctxmode.stores as s; s.open_store(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"asyncio", "sqlite3", "redis", "psycopg"} & set(loaded)


@pytest.mark.parametrize(
    "store",
    [
        "mongodb://u:hunter2@127.0.0.1",
        "logs.db",
        "sqlite://logs.db",
        "sqlite:///:memory:",
        "sqlite:///logs.db?synchronous=off",
        "memory://?max_bytes=lots",
        "memory://?max_byte=1",
        "redis://:hunter2/x@127.0.0.1",
        "redis://:hunter2@127.0.0.1?timeout=0",
        "redis://127.0.0.1?decode_responses=1",
        "redis://127.0.0.1?colour=red",
        "postgresql://u:hunter2%@127.0.0.1",
        {},
    ],
)
def test_a_bad_store_is_refused_when_it_is_opened(store):
    with pytest.raises(SettingsError) as caught:
        open_store(store)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_an_async_store_refuses_sync_calls(key):
    theirs = third_party(open_async())
    assert open_async(open_store(theirs)) is theirs
    with pytest.raises(SettingsError, match="async_session"):
        open_store(theirs).read(key, None, 0)


def test_a_full_memory_store_refuses_the_write_and_keeps_every_log(key):
    store, other = open_store("memory://?max_bytes=10000"), key._replace(session="other")
    store.append(key, b"id", 0, [b"settings", b"a" * 6000], None)
    for write in [(key, b"id", 2, [b"b", b"c" * 6000]), (other, b"id", 0, [b"settings", b"c" * 6000])]:
        with pytest.raises(StoreError, match="max_bytes is 10000"):
            store.append(*write, None)
    assert store.keys(key.namespace) == [key]
    assert store.read(key, None, 0).records == [b"settings", b"a" * 6000]
    store.append(key, b"id", 2, [], 0.01)
    time.sleep(0.02)
    assert store.append(other, b"id", 0, [b"settings", b"c" * 8000], None) is None


def test_memory_holds_shared_settings_once_and_frees_what_expires(key):
    store, settings = open_store("memory://?max_bytes=10000000"), b"s" * 100_000
    for n in range(5000):
        store.append(key._replace(session=str(n)), b"id", 0, [settings, b"m" * 100], 60)
    large = partial(store.append, key, b"id", 0, [b"l" * 9_990_000], 60)
    with pytest.raises(StoreError):
        large()
    for each in store.keys(key.namespace):
        store.read(each, b"id", 2, 0.05)
    time.sleep(0.06)
    assert large() is None


@on(*SHARED)
def test_a_pickled_store_opens_the_same_logs(store_url, key):
    with closing(open_store(store_url)) as store:
        store.append(key, b"id", 0, [b"a"], 60)
        with closing(pickle.loads(pickle.dumps(store))) as copy:
            assert copy.read(key, None, 0).records == [b"a"]


def count_up(store, key, count):
    for n in range(count):
        assert store.append(key, b"id", n, [key.session.encode()], 60) is None
        assert store.read(key, b"id", n).records == [key.session.encode()]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_store_in_use_survives_a_fork(store_url, key):
    with closing(open_store(store_url)) as store, ThreadPoolExecutor(1) as pool:
        count_up(store, key, 1)
        busy = pool.submit(count_up, store, key._replace(session="parent"), 150)
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=count_up, args=(store, key._replace(session=n), 50), daemon=True) for n in "ab"]
        for child in children:
            child.start()
        for child in children:
            child.join(30)
        busy.result()
        assert [child.exitcode for child in children] == [0, 0]
        assert len(store.keys(key.namespace)) == (2 if store_url == "memory://" else 4)


@on(*SERVERS)
def test_one_store_serves_many_loops_and_more_tasks_than_connections(store_url, key):
    store = open_async(f"{store_url}?max_connections=3")

    async def create(run):
        keys = [key._replace(session=f"{run}-{n}") for n in range(150)]
        assert not any(await asyncio.gather(*(store.append(each, b"id", 0, [b"a"], 60) for each in keys)))

    asyncio.run(create(0))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda run: asyncio.run(create(run)), [1, 2]))
    assert len(asyncio.run(store.keys(key.namespace))) == 450


@on("redis", "postgres")
def test_a_call_is_one_round_trip_even_when_refused(store_url, connect, key):
    with Relay(store_url) as relay:
        store = connect(relay.url)
        for n in range(10):
            store.append(key, b"id", n, [b"a"], 60)
        before = relay.round_trips
        assert store.append(key, b"id", 10, [b"a", b"b"], 60, b"state") is None
        assert store.append(key, b"id", 10, [b"c"], 60, b"state").records == [b"a", b"b"]
        assert store.read(key, None, 0, 60).checkpoint == b"state"
        assert relay.round_trips == before + 3


@on("redis", "postgres")
def test_a_server_that_stops_answering_is_an_error_and_not_a_hang(store_url, connect, key):
    with Relay(store_url) as relay:
        store = connect(f"{relay.url}?timeout=0.5")
        store.append(key, b"id", 0, [b"a"], 60)
        relay.silent = True
        with pytest.raises(StoreError, match="Timeout"):
            store.append(key, b"id", 1, [b"b"], 60)
        relay.silent = False
        assert store.read(key, None, 0).records == [b"a", b"b"]


@pytest.mark.parametrize("kind", SERVERS)
def test_a_crashed_server_is_a_typed_error_until_it_is_back(server, kind, connect, key):
    crashing = server(kind)
    used, idle, new = (connect(crashing.url) for _ in range(3))
    used.append(key, b"id", 0, [b"a"], 60)
    idle.append(key, b"id", 1, [b"b"], 60)
    crashing.crash()
    try:
        for store in (used, used, new):
            with pytest.raises(StoreError):
                store.read(key, None, 0)
    finally:
        crashing.start()
    for store in (used, new):
        assert store.read(key, None, 0).records == [b"a", b"b"]
    try:
        tail = idle.read(key, None, 0)
    except StoreError:  # an async client may only learn of the crash from its next call
        tail = idle.read(key, None, 0)
    assert tail.records == [b"a", b"b"]


def test_a_refusal_by_redis_shows_no_password_and_writes_nothing(connect, key):
    with Redis(password="hunter2") as redis:
        with pytest.raises(StoreError, match="Authentication") as caught:
            connect(redis.url.replace("hunter2", "hunter3")).read(key, None, 0)
        assert "hunter3" not in str(caught.value)
        store = connect(redis.url)
        redis.call("CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(StoreError, match="maxmemory"):
            store.append(key, b"id", 0, [b"a"], 60)
        assert store.keys(key.namespace) == []


def test_sqlite_reports_a_bad_file_and_a_held_lock(tmp_path, key):
    import sqlite3

    path = tmp_path / "later" / "logs.db"
    with closing(open_store(f"sqlite:///{path}?timeout=0.1")) as store:
        with pytest.raises(StoreError, match="unable to open"):
            store.read(key, None, 0)
        path.parent.mkdir()
        store.append(key, b"id", 0, [b"a"], 60)
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="locked"):
                store.append(key, b"id", 1, [b"b"], 60)
        assert store.append(key, b"id", 1, [b"b"], 60) is None


def test_a_blocking_store_runs_off_the_event_loop(key):
    theirs = third_party(open_store())
    theirs.keys = lambda namespace: threading.current_thread()
    assert asyncio.run(open_async(theirs).keys("n")) is not threading.current_thread()
