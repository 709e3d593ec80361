"""Times the paths that a server takes, each beside what one would write instead, and prints a Markdown table.

Every timed call has a turn of text that no cache has seen, and the two ways take turns on the same requests.
"""

import argparse
import itertools
import json
import shutil
import statistics
from collections.abc import Callable
from typing import Any

import releases
import stores
import threads
from workload import SIZES, Messages, body, chatml, endless, floor, histories, peer, qwen, seconds, take

from ctxmode import ContextManager

#: A history grows by this many turns, and is then begun again.
TURNS, RUNS = 8, 25

#: Prepares a call, untimed, for the next history.
Way = Callable[[Messages], Callable[[], object]]


def on_bytes(call: Callable[[bytes], object]) -> Way:
    def prepare(history: Messages) -> Callable[[], object]:
        raw = body(history)
        return lambda: call(raw)

    return prepare


def on_prompt(manager: ContextManager, read: Callable[[Any], object]) -> Way:
    session = manager.session()

    def prepare(history: Messages) -> Callable[[], object]:
        session.sync(history)
        prompt = session.prompt()
        return lambda: read(prompt)

    return prepare


def adding(manager: ContextManager) -> Way:
    session, known = manager.session(), [0]

    def prepare(history: Messages) -> Callable[[], object]:
        new, known[0] = history[known[0] :], len(history)
        return lambda: session.add(*new) or session.prompt().token_ids

    return prepare


def on_parsed(call: Callable[[Messages], object]) -> Way:
    def prepare(history: Messages) -> Callable[[], object]:
        parsed = json.loads(body(history))["messages"]
        return lambda: call(parsed)

    return prepare


def paths(manager: ContextManager) -> dict[tuple[str, str], tuple[Way, Way]]:
    """Ours and the other way, for a new conversation."""
    return {
        ("`add`, then `token_ids`", "ChatML and `fastokens`"): (
            adding(manager),
            lambda history: lambda: peer().encode(chatml(history)).ids,
        ),
        ("The same", "The floor: encoding the new turn"): (
            adding(manager),
            lambda history: lambda: floor().encode(chatml(history[-2:])),
        ),
        ("A request's bytes to ids, by `fit`", "`json.loads`, ChatML and `fastokens`"): (
            on_bytes(lambda raw: manager.fit(raw, user="ids").token_ids),
            on_bytes(lambda raw: peer().encode(chatml(json.loads(raw)["messages"])).ids),
        ),
        ("A request's bytes to `to_json()`", "`json.loads` and `json.dumps`"): (
            on_bytes(lambda raw: manager.fit(raw, user="json").to_json()),
            on_bytes(lambda raw: json.dumps(json.loads(raw)).encode()),
        ),
        ("A parsed list to ids, by `fit`", "ChatML and `fastokens`"): (
            on_parsed(lambda parsed: manager.fit(parsed, user="list").token_ids),
            on_parsed(lambda parsed: peer().encode(chatml(parsed)).ids),
        ),
        ("`sync` of a parsed list", "`json.loads` of it"): (on_parsed(manager.session().sync), on_bytes(json.loads)),
        ("`messages`", "a copy of each dict"): (
            on_prompt(manager, lambda prompt: prompt.messages),
            lambda history: lambda: [dict(message) for message in history],
        ),
        ("`text`", "a ChatML string"): (
            on_prompt(manager, lambda prompt: prompt.text),
            lambda history: lambda: chatml(history),
        ),
        ("`token_ids_json()`", "`json.dumps` of the ids"): (
            on_prompt(manager, lambda prompt: prompt.token_ids_json()),
            on_prompt(manager, lambda prompt: json.dumps(prompt.token_ids.tolist())),
        ),
    }


def measure(data: str | None, tokens: int) -> dict[tuple[str, str], list[float]]:
    """The median microseconds of both ways of each path."""
    stream, times = endless(data), {}
    start = take(stream, tokens)
    for _ in range(RUNS):
        with ContextManager(qwen(), budget=10**6) as manager:
            for path, ways in paths(manager).items():
                turns = list(histories(stream, start, TURNS))
                for way, own in zip(ways, times.setdefault(path, ([], [])), strict=True):
                    # The first call of a conversation loads it.
                    way(turns[0])()
                    own.extend(seconds(way(history)) for history in turns[1:])
    return {path: [statistics.median(own) * 1e6 for own in both] for path, both in times.items()}


def stateless(data: str | None) -> str:
    stream, manager = endless(data), ContextManager(qwen(), budget=32_000)
    turns, prompts = list(histories(stream, take(stream, 107_000), TURNS)), []

    def load(history: Messages) -> None:
        session = manager.session(mode="stateless")
        session.add(*history)
        session.prompt()

    ours = statistics.median(seconds(lambda: prompts.append(manager.fit(h, mode="stateless"))) for h in turns)  # noqa: B023
    once = statistics.median(seconds(lambda: load(history)) for history in turns)  # noqa: B023
    extended = sum(after.text.startswith(before.text) for before, after in itertools.pairwise(prompts))
    return (
        f"Stateless mode, 107k tokens at a budget of 32,000: {ours * 1000:.0f} ms, {ours / once:.1f} times one "
        f"`add` and `prompt` of it all. {extended} of {TURNS} prompts extend the one before."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder of dialogues; docs/benchmarks.md says which")
    parser.add_argument("--release-1", help="a folder in which release 1 is installed")
    given = parser.parse_args()
    data = given.data
    sizes = [measure(data, tokens) for tokens in SIZES.values()]
    print(f"| Path | Beside | {' | '.join(f'{size} tokens' for size in SIZES)} |\n|---|---|" + "--:|" * len(SIZES))
    for path in sizes[0]:
        cells = (f"{ours:,.0f} µs, {other / ours:.1f}×" for ours, other in (size[path] for size in sizes))
        print(f"| {' | '.join(path)} | {' | '.join(cells)} |")
    print(*threads.rows(data), "", stateless(data), "", releases.table(data, given.release_1), sep="\n", flush=True)
    if shutil.which("redis-server"):
        print("", stores.redis_table(str(qwen())), "", stores.fork_table(data), sep="\n")


if __name__ == "__main__":
    main()
