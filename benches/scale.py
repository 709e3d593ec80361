"""Long sessions, many sessions and batches. Prints a Markdown table."""

import argparse
import ctypes
import gc
import itertools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from workload import chatml, dialogues, endless, peer, qwen, reference, seconds, take

from ctxmode import ContextManager, Slot

SLOTS = [
    Slot("time", pattern=r"\d{1,2}:\d\d"),
    Slot("phone", pattern=r"\d{3}-\d{3,4}-?\d{4}"),
    Slot("price", choices=["cheap", "moderate", "expensive", "便宜", "免费"]),
]


def timed_rounds(data, count, turn):
    stream = endless(data)
    turns = [(next(stream),), *((next(stream), next(stream)) for _ in range(count - 1))]
    return np.array([seconds(lambda: turn(*messages)) for messages in turns]) * 1e6  # noqa: B023


def our_rounds(data, count):
    session = ContextManager(qwen(), budget=4000, slots=SLOTS).session()

    def turn(*messages):
        session.add(*messages)
        return session.prompt().token_ids

    return timed_rounds(data, count, turn)


def langchain_rounds(data, count):
    """The counter is exact, and as fast as it can be made: a hand-written template and `fastokens`."""
    from langchain_core.messages import convert_to_messages, trim_messages

    tokenizer, history = peer(), []
    roles = {"human": "user", "ai": "assistant"}

    def count_tokens(messages):
        return len(tokenizer.encode(chatml([{"role": roles[m.type], "content": m.content} for m in messages])).ids)

    def turn(*messages):
        history.extend(convert_to_messages(messages))
        return trim_messages(history, max_tokens=4000, token_counter=count_tokens, start_on="human")

    return timed_rounds(data, count, turn)


def long_session(data):
    # Each round's median over five sessions, so that a hiccup of the machine is not taken for the product's.
    ours = np.median([our_rounds(data, 2000) for _ in range(5)], axis=0)
    theirs = langchain_rounds(data, 2000)
    yield "2,000 rounds: mean turn", f"{ours.mean():.0f} µs"
    yield "2,000 rounds: median and p99", f"{np.median(ours):.0f} µs, {np.percentile(ours, 99):,.0f} µs"
    yield "2,000 rounds: last 100 against rounds 200 to 300", f"{ours[-100:].mean() / ours[200:300].mean():.2f}×"
    yield "2,000 rounds: speed against `trim_messages`", f"{theirs.mean() / ours.mean():.0f}×"


def resident():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def fill(data, sessions, tokens, repeat=1):
    """The seconds and bytes that live sessions take, each played turn by turn, with its log in the memory store."""
    stream, manager = endless(data), ContextManager(qwen(), budget=4000, slots=SLOTS, cache_sessions=20_000)
    # A history ends with the user, so the reply after it is passed over.
    usual, *histories = [(take(stream, size), next(stream))[0] for size in [4000] + [tokens] * 10]
    for message in itertools.chain(*histories):
        message["content"] = " ".join([message["content"]] * repeat)
    live = []

    def play(histories, count):
        for history in itertools.islice(itertools.cycle(histories), count):
            live.append(manager.session())
            for end in range(1, len(history) + 1, 2):
                live[-1].add(*history[max(end - 2, 0) : end])
                live[-1].prompt()

    # Loading the model leaves holes in the heap, which the measured sessions would fill unseen.
    play([usual], 1000)
    ctypes.CDLL(None).malloc_trim(0)
    before = resident()
    return seconds(lambda: play(histories, sessions)), resident() - before


def apart(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return np.array(pool.submit(fill, *arguments).result())


def many_sessions(data):
    most = apart(data, 10_000, 4000)
    yield "10,000 live sessions of 4,000 tokens: memory for each", f"{most[1] / 10_000 / 1000:.0f} KB"
    ratios = {
        "sessions": most / np.mean([apart(data, 1000, 4000) for _ in range(4)], axis=0),
        "rounds": apart(data, 100, 200_000) / apart(data, 100, 20_000),
        "message size": apart(data, 1000, 4000, 10) / apart(data, 1000, 4000),
    }
    for what, (spent, held) in ratios.items():
        yield f"Ten times the {what}: time, memory", f"{spent:.1f}×, {held:.1f}×"


def batches(data):
    manager, conversations = ContextManager(qwen(), budget=10**6), dialogues(data)
    conversations = list(itertools.islice(itertools.cycle(conversations), 600))
    requests = [messages[:end] for messages in conversations for end in range(1, len(messages), 2)]

    def run(threads):
        return seconds(lambda: manager.batch(conversations * 5, every_turn=True, threads=threads)) / 5

    one, two = np.array([(run(1), run(2)) for _ in range(41)]).T
    gain, two = np.median(one / two), np.median(two)
    sample, apply = requests[::10], reference(qwen()).apply_chat_template
    loop = seconds(lambda: [apply(messages, add_generation_prompt=True) for messages in sample])
    yield "Batch: requests a second on two cores", f"{len(requests) / two:,.0f}"
    yield "Batch: two cores against one", f"{gain:.2f}×"
    yield "Batch: speed against a `transformers` loop", f"{loop / len(sample) * len(requests) / two:.0f}×"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (long_session, many_sessions, batches)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with sgd.jsonl and crosswoz.jsonl")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    print("| Measure | Figure |\n|---|---|")
    for name in [arguments.only] if arguments.only else parts:
        for measure, figure in parts[name](arguments.data):
            print(f"| {measure} | {figure} |", flush=True)
