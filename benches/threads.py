"""How many times as much two threads do as one, on separate sessions. Prints rows of the table of `paths.py`.

`add` holds the GIL, so it gains only in a free-threaded Python.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from workload import SIZES, Messages, body, endless, histories, qwen, seconds, take

from ctxmode import ContextManager

#: A thread plays this many turns of each of its conversations, which together have about this many tokens.
TURNS, TOKENS = 40, 220_000
PAIRS = 11

#: Loads a conversation's first history, and returns the work of its other turns.
Way = Callable[[ContextManager, list[Messages]], Callable[[], None]]


def fitting(manager: ContextManager, turns: list[Messages]) -> Callable[[], None]:
    first, *bodies = map(body, turns)
    manager.fit(first)

    def play() -> None:
        for raw in bodies:
            _ = manager.fit(raw).token_ids

    return play


def adding(manager: ContextManager, turns: list[Messages]) -> Callable[[], None]:
    session, news = manager.session(), [history[-2:] for history in turns[1:]]
    session.add(*turns[0])
    session.prompt()

    def play() -> None:
        for new in news:
            session.add(*new)
            _ = session.prompt().token_ids

    return play


def gain(way: Way, data: str | None, tokens: int) -> float:
    stream = endless(data)
    start = take(stream, tokens)

    def rate(threads: int, pool: ThreadPoolExecutor) -> float:
        manager, count = ContextManager(qwen(), budget=10**6), min(TOKENS // tokens, 20)
        shares = [[way(manager, list(histories(stream, start, TURNS))) for _ in range(count)] for _ in range(threads)]
        return threads / seconds(lambda: list(pool.map(lambda share: [play() for play in share], shares)))

    with ThreadPoolExecutor(2) as pool:
        return statistics.median(rate(2, pool) / rate(1, pool) for _ in range(PAIRS))


def rows(data: str | None) -> Iterator[str]:
    build = "" if getattr(sys, "_is_gil_enabled", lambda: True)() else ", free-threaded"
    for name, way in {"fit": fitting, "add": adding}.items():
        gains = (f"{gain(way, data, tokens):.2f}×" for tokens in SIZES.values())
        yield f"| `{name}` on two threads{build} | One thread | {' | '.join(gains)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with sgd.jsonl and crosswoz.jsonl")
    print(*rows(parser.parse_args().data), sep="\n")
