"""Redis lists logs from an index, which misses none, scans only for what release 1 stored, and stays small."""

import time
from contextlib import closing
from functools import partial
from itertools import count
from urllib.parse import quote

import pytest
from chat import user
from release_1 import native
from release_1.sessions import USER
from servers import Redis
from spies import at_call, texts

from ctxmode import ContextManager
from ctxmode.stores import Key, open_store
from ctxmode.stores._redis_index import Index

ID, NAME = bytes(8), quote(USER, safe="")


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


def scans(nodes):
    return [node.call("INFO", "commandstats").get("cmdstat_scan", {}).get("calls") for node in nodes]


def entries(redis):
    return {name for key in redis.call("KEYS", "*{*}[dn]*") for name in redis.call("ZRANGE", key, 0, -1)}


@pytest.mark.parametrize("kind", ["redis", "cluster"])
def test_only_a_namespaces_first_listing_scans(server, kind, namespace):
    nodes, archive = getattr(server(kind), "nodes", [server(kind)]), open_store()
    with ContextManager(store=server(kind).url, archive=archive, namespace=namespace) as manager:
        assert manager.delete_user("nobody") == 0
        before = scans(nodes)
        for name in ("ann", "bob", "idle"):
            manager.session(name, "s").add(user("hello"))
        # Its last use, by a manager with a shorter TTL, decides when it is idle.
        with ContextManager(store=server(kind).url, namespace=namespace) as other:
            assert texts(other.session("idle", "s")) == ["hello"]
        assert (manager.archive_idle(), manager.delete_user("ann"), manager.archive_idle()) == (1, 1, 0)
        assert archive.keys(namespace) == [Key(namespace, "idle", "s")]
        assert scans(nodes) == before != [None] * len(nodes)


@pytest.mark.parametrize("is_full", [False, True])
def test_a_user_of_release_1_is_deleted_without_a_trace_even_from_a_full_server(redis, is_full):
    with ContextManager(store=native.restore_redis(redis, 0)) as manager:
        stored = redis.call("KEYS", f"ctxmode:default:{NAME}:*:session")
        redis.call("CONFIG", "SET", "maxmemory", int(is_full))
        assert manager.delete_user(USER) == len(stored) > 5
    assert redis.call("KEYS", f"*:{NAME}:*") == []
    assert [name for name in entries(redis) if NAME.encode() in name] == []


def test_scans_go_on_until_release_1_has_stopped_writing(redis):
    with closing(open_store(redis.url)) as store:
        for number in (1, 2):
            redis.call("RPUSH", f"ctxmode:n:u:{number}:session", b"=" + ID, 0, "", "record")
            assert len(store.keys("n", "u")) == number
            assert 0 < redis.call("TTL", "ctxmode:{n:}scanned") <= 600
            redis.call("PEXPIRE", "ctxmode:{n:}scanned", 0)
        assert len(store.keys("n")) == 2
        assert redis.call("TTL", "ctxmode:{n:}scanned") == -1


def test_the_index_sheds_expired_logs_without_a_sweep_and_keeps_renewed_ones(redis):
    with closing(open_store(redis.url)) as store:
        renewed = Key("n", "u", "renewed")
        store.append(renewed, ID, 0, [b"a"], 0.3)
        store.read(renewed, ID, 1, 60)
        time.sleep(0.3)
        for number in range(400):
            store.append(Key("n", "u", str(number)), ID, 0, [b"a"], 0.001)
        assert len(entries(redis)) < 150
        time.sleep(0.01)
        assert store.keys("n") == [renewed]
        assert len(entries(redis)) == 1


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("delete", "create"), ("create", "delete"), ("list", "create"), ("list", "shorten"), ("shorten", "list")],
)
def test_a_cluster_lists_every_log_wherever_another_worker_cuts_in(server, monkeypatch, namespace, ours, theirs):
    url = server("cluster").url
    from redis import RedisCluster

    def act(store, what, key):
        if what in ("delete", "create"):
            store.delete(key)
        if what == "create":
            store.append(key, ID, 0, [b"a"], 60)
        elif what == "shorten":
            store.read(key, None, 0, 60)
        elif what == "list":
            store.keys(namespace, key.user)

    execute = RedisCluster.execute_command
    with closing(open_store(url)) as one, closing(open_store(url)) as two, RedisCluster.from_url(url) as client:
        for store in (one, two):
            store.keys(namespace)
        for step in count():
            key = Key(namespace, str(step), "s")
            one.append(key, ID, 0, [b"a"], 600)
            hook = at_call(step, partial(act, two, theirs, key))
            with monkeypatch.context() as patch:
                patch.setattr(RedisCluster, "execute_command", lambda *args, hook=hook: hook() or execute(*args))
                act(one, ours, key)
            if hook.left >= 0:
                break
            left = client.pttl(f"ctxmode:{namespace}:{step}:s:session")
            assert (key in one.keys(namespace, None, 120)) == (0 < left <= 120_000), step
            assert one.keys(namespace, key.user) == [key] * (left > 0), step
    assert step > 1


def test_a_scan_does_not_list_a_log_again_that_is_deleted_meanwhile(redis, monkeypatch):
    key, settle = Key("default", "ann", "s"), Index._settle
    with closing(open_store(redis.url)) as scanning, closing(open_store(redis.url)) as deleting:
        deleting.append(key, ID, 0, [b"record"], 60)

        def settle_after_the_deletion(*arguments):
            monkeypatch.setattr(Index, "_settle", settle)
            assert deleting.delete(key)
            return settle(*arguments)

        monkeypatch.setattr(Index, "_settle", settle_after_the_deletion)
        assert scanning.keys("default", "bob") == []
    assert not entries(redis)
    # Nor does it take that log for one of release 1's, and scan again later.
    assert redis.call("TTL", "ctxmode:{default:}scanned") == -1
