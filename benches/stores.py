"""What a turn costs on each store, beside a baseline that reads and rewrites the whole session as JSON, and a fork.

    python benches/stores.py [--model MODEL] [--turns 1050] [--sessions 3] [STORE ...]

A store is memory, sqlite, redis, cluster or postgres; the servers are started on loopback. `docs/stores.md` has the
method and the figures.
"""

import argparse
import json
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

from ctxmode import ContextManager
from ctxmode.stores import Key, open_store

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from chat import rounds
from servers import SERVERS

KINDS = ["memory", "sqlite", *SERVERS]
#: A turn's cost is the median of the turns this near it.
NEAR = 10
SIZES = {"3k": 3_000, "27k": 27_000, "107k": 107_000}
FORKS = 50
UPSERT = "INSERT INTO whole VALUES ({0}, {0}) ON CONFLICT (id) DO UPDATE SET body = excluded.body"

Messages = list[dict[str, str]]
Table = tuple[Callable[[str], str | bytes | None], Callable[[str, str], object]]


@contextmanager
def started(kind: str) -> Iterator[str]:
    if kind in SERVERS:
        with SERVERS[kind]() as server:
            yield server.url
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield "memory://" if kind == "memory" else f"sqlite:///{folder}/logs.db"


def key_value_table(kind: str, url: str, stack: ExitStack) -> Table:
    """Get and set, on the same server and as durable as the store."""
    if kind == "memory":
        held: dict[str, str] = {}
        return held.get, held.__setitem__
    if kind in ("redis", "cluster"):
        import redis

        client = stack.enter_context((redis.Redis if kind == "redis" else redis.RedisCluster).from_url(url))
        return client.get, partial(client.set, ex=1800)
    if kind == "sqlite":
        db, mark = sqlite3.connect(url.removeprefix("sqlite:///") + "2", isolation_level=None), "?"
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = full")
    else:
        import psycopg

        db, mark = psycopg.connect(url, autocommit=True), "%s"
    stack.enter_context(closing(db)).execute("CREATE TABLE whole (id text PRIMARY KEY, body text)")
    return (
        lambda id: (db.execute(f"SELECT body FROM whole WHERE id = {mark}", (id,)).fetchone() or [None])[0],
        lambda id, body: db.execute(UPSERT.format(mark), (id, body)),
    )


def our_turn(manager: ContextManager, id: str, new: Messages) -> None:
    session = manager.session("user", id)
    session.add(*new)
    session.prompt()


def rewriting_turn(table: Table, id: str, new: Messages) -> None:
    get, put = table
    put(id, json.dumps(json.loads(get(id) or "[]") + new, ensure_ascii=False))


def beside_the_bare_client(model: str | None = None, turns: int = 1050) -> dict[str, float]:
    """The median µs of a turn on Redis, of the store's part of it, and of redis-py alone pushing its two records."""
    import redis

    messages = rounds(turns, length=16)
    news = [messages[max(2 * number - 1, 0) : 2 * number + 1] for number in range(turns)]
    records = [(json.dumps(new).encode() + bytes(4), bytes(50)) for new in news]
    with (
        started("redis") as url,
        ContextManager(model, budget=4000, store=url) as manager,
        closing(open_store(url)) as store,
        redis.Redis.from_url(url) as client,
    ):

        def appends(number: int) -> None:
            for at, record in enumerate(records[number], 2 * number):
                assert store.append(Key("bench", "user", "bare"), bytes(8), at, [record], 1800, None, bytes(4)) is None

        methods: dict[str, Callable[[int], object]] = {
            "A turn": lambda number: our_turn(manager, "beside", news[number]),
            "The store's two appends": appends,
            "RPUSH twice": lambda number: [client.rpush("push", record) for record in records[number]],
        }
        micros: dict[str, list[float]] = {name: [] for name in methods}
        # In short runs by turns, so that a change in the machine's load meets all three alike.
        for first in range(0, turns, 25):
            for name, method in methods.items():
                for number in range(first, min(first + 25, turns)):
                    start = perf_counter()
                    method(number)
                    micros[name].append((perf_counter() - start) * 1e6)
    return {name: float(np.median(times)) for name, times in micros.items()}


def redis_table(model: str | None = None, turns: int = 1050) -> str:
    micros = beside_the_bare_client(model, turns)
    rows = (f"| {name} | {own:.0f} | {own / micros['RPUSH twice']:.2f} |" for name, own in micros.items())
    return "\n".join(["| On Redis | p50 µs | Over RPUSH twice |", "|---|--:|--:|", *rows])


def server_bytes(kind: str, url: str) -> int | None:
    """What the store takes up, with its indexes. The memory store does not say."""
    if kind == "sqlite":
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            query = "SELECT (page_count - freelist_count) * page_size"
            return db.execute(f"{query} FROM pragma_page_count, pragma_freelist_count, pragma_page_size").fetchone()[0]
    if kind == "postgres":
        import psycopg

        with psycopg.connect(url) as db:
            query = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relname ~ '^ctxmode' AND relkind = 'r'"
            return int(db.execute(query).fetchone()[0])
    if kind in ("redis", "cluster"):
        import redis

        with (redis.Redis if kind == "redis" else redis.RedisCluster).from_url(url) as client:
            return sum(client.memory_usage(key, samples=0) for key in client.scan_iter(count=1000))
    return None


def fork_costs(kind: str, model: str | Path | None, histories: list[Messages]) -> list[tuple[float, float | None]]:
    """For each history, the median µs of `Session.fork` after a short turn, and the mean bytes that both add."""
    costs = []
    with started(kind) as url, ContextManager(model, budget=10**6, store=url) as manager:
        for history in histories:
            session, micros = manager.session("user"), []
            for at in range(0, len(history), 2):
                session.add(*history[at : at + 2])
            session.prompt()
            before = server_bytes(kind, url)
            for _ in range(FORKS):
                session.add({"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."})
                start = perf_counter()
                session.fork()
                micros.append((perf_counter() - start) * 1e6)
            added = None if before is None else (server_bytes(kind, url) - before) / FORKS
            costs.append((float(np.median(micros)), added))
    return costs


def fork_table(data: str | None = None, kinds: Sequence[str] = KINDS) -> str:
    from workload import endless, qwen, take

    histories = [take(endless(data), tokens) for tokens in SIZES.values()]
    rows = [f"| `fork` on | {' | '.join(f'{size} tokens' for size in SIZES)} |", "|---|" + "--:|" * len(SIZES)]
    for kind in kinds:
        costs = fork_costs(kind, qwen(), histories)
        cells = (
            f"{micros:,.0f} µs" + ("" if added is None else f", {added / 1000:,.1f} kB") for micros, added in costs
        )
        rows.append(f"| {kind} | {' | '.join(cells)} |")
    return "\n".join(rows)


def measure(turn: Callable[[str, Messages], None], turns: int, sessions: int) -> list[str]:
    turn("warm", rounds(1))
    micros = np.empty((sessions, turns))
    for session in range(sessions):
        messages = rounds(turns, seed=session, length=16)
        for number in range(turns):
            new = messages[max(2 * number - 1, 0) : 2 * number + 1]
            start = perf_counter()
            turn(str(session), new)
            micros[session, number] = (perf_counter() - start) * 1e6
    early, late = (np.median(micros[:, at - NEAR : at + NEAR]) for at in (20, turns - 50))
    figures = 1e6 / micros.mean(), *np.percentile(micros, [50, 99]), early, late
    return [*(f"{figure:,.0f}" for figure in figures), f"{late / early:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stores", nargs="*", default=KINDS)
    parser.add_argument("--model")
    parser.add_argument("--turns", type=int, default=1050)
    parser.add_argument("--sessions", type=int, default=3)
    options = parser.parse_args()
    if options.turns < 100 or set(options.stores) - set(KINDS):
        parser.error(f"give at least 100 turns, and stores from: {', '.join(KINDS)}")

    print(f"| Store | Method | Turns/s | p50 µs | p99 µs | Turn 20 µs | Turn {options.turns - 50:,} µs | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for kind in options.stores:
        with started(kind) as url, ExitStack() as stack:
            manager = stack.enter_context(ContextManager(options.model, budget=4000, store=url))
            table = key_value_table(kind, url, stack)
            for name, turn in (("ctxmode", partial(our_turn, manager)), ("whole JSON", partial(rewriting_turn, table))):
                print("|", " | ".join([kind, name, *measure(turn, options.turns, options.sessions)]), "|", flush=True)
    if "redis" in options.stores:
        print(f"\n{redis_table(options.model, options.turns)}")
    print(f"\n{fork_table(kinds=options.stores)}")


if __name__ == "__main__":
    main()
