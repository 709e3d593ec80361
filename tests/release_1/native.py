"""Saves and restores each store's contents in the store's own form.

Only the memory store, which has no other way in, goes through ctxmode. The others are restored as an operator would
restore a backup, so a release that changes a table or a key's name has to cope with the old one.
"""

import lzma
import re
import subprocess
from contextlib import closing

import msgpack
from servers import need

from ctxmode.stores import Key, open_store
from release_1 import FOLDER

FILES = {
    "memory": "memory.msgpack",
    "sqlite": "sqlite.db",
    "redis": "redis.msgpack",
    "postgres": "postgres.sql",
    "archive": "archive-everything.db",
    "entities": "archive-entities.db",
    "expected": "expected.json",
}


def write(kind, data):
    (FOLDER / "stores" / f"{FILES[kind]}.xz").write_bytes(lzma.compress(data))


def read(kind):
    return lzma.decompress((FOLDER / "stores" / f"{FILES[kind]}.xz").read_bytes())


def dump_memory(store):
    logs = []
    for key in sorted(store.keys("default")):
        cold = store.read(key, None, 0)
        logs.append([key, cold.log_id, store.read(key, cold.log_id, 0).records, cold.start, cold.checkpoint])
    return msgpack.packb(logs)


def restore_memory():
    store = open_store()
    for key, log_id, records, covered, checkpoint in msgpack.unpackb(read("memory")):
        if covered:
            assert store.append(Key(*key), log_id, 0, records[:covered], None, checkpoint) is None
        assert store.append(Key(*key), log_id, covered, records[covered:], None) is None
    return store


def restore_sqlite(kind, folder):
    (folder / "logs.db").write_bytes(read(kind))
    return f"sqlite:///{folder}/logs.db?synchronous=normal"


def dump_redis(server):
    """Release 1 keeps nothing but lists. Each is saved with the milliseconds that it has left to live."""
    keys = []
    for name in sorted(server.call("KEYS", "*")):
        assert server.call("TYPE", name) == b"list"
        keys.append([name, "list", server.call("LRANGE", name, 0, -1), server.call("PTTL", name)])
    return msgpack.packb(keys)


def restore_redis(server, number):
    """Fills the database with this number. The other tests use database 0."""
    import redis

    url = f"{server.url.removesuffix('/0')}/{number}"
    with closing(redis.Redis.from_url(url)) as client:
        pipeline = client.pipeline().flushdb()
        for name, _, values, millis in msgpack.unpackb(read("redis")):
            pipeline.rpush(name, *values).pexpire(name, millis)
        pipeline.execute()
    return url


def dump_postgres(server):
    """Leaves out pg_dump's comments, session settings and psql commands, which differ between versions."""
    command = [need("pg_dump", "psycopg"), "--no-owner", "--no-privileges", "--rows-per-insert=1000", server.url]
    return re.sub(rb"(?m)^(--|SET |\\).*\n", b"", subprocess.run(command, capture_output=True, check=True).stdout)


def restore_postgres(server, number):
    import psycopg

    name = f"release_1_{number}"
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    url = f"{server.url.removesuffix('/postgres')}/{name}"
    with psycopg.connect(url) as connection:
        connection.execute(read("postgres"))
    return url
