"""Replays the same conversations to a real llama-server under four prompt layouts, and reports what it prefilled.

    python benches/engine.py --gguf smollm.gguf [--server llama-server] [--data FOLDER]

Dialogues are joined into long conversations. Measuring starts at the first turn whose whole history is over the
budget; the request before it fills the cache. Each request asks for one token, so its duration is the time to the
first token. The recorded replies, not the model's, continue the conversation. The three baselines are rendered and
tokenized by `transformers`. The exit status is 1 if `prompt.reused` differs from the server's count, or if ctxmode
prefills more than a fifth of what the sliding window does.
"""

import argparse
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
from llama import llama_server
from transformers import AutoTokenizer

from ctxmode import ContextManager, Slot

Json = dict[str, Any]
Encode = Callable[[list[Json]], list[int]]

OWN_DATA = Path(__file__).parent / "data"
TARGET = 1 / 5
SYSTEM = (
    "You are the assistant of a customer service desk. Answer briefly and politely, in the customer's language. "
    "Ask for what is missing before you act, and repeat names, dates, amounts and order numbers back before you "
    "confirm a booking, a change or a refund. Never invent a price, a time or a policy. If the customer changes "
    "their mind, the newest wish holds. If you cannot help, say so and offer to pass the request to a colleague."
)


@dataclass(frozen=True)
class Turn:
    """A user's turn: the history that ends in it, the slots then, and ctxmode's prompt."""

    history: list[Json]
    slots: dict[str, str]
    ids: list[int]
    reused: int


class Reply(NamedTuple):
    cached: int
    processed: int
    seconds: float


def load(data: Path | None, name: str) -> tuple[list[Json], list[Slot]]:
    """Our own dialogues get their slots from the extractor, and those of `data` from their gold state."""
    file = data / f"{name}.jsonl" if data else OWN_DATA / "support_suite.jsonl"
    dialogues = [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
    if data:
        return dialogues, []
    slots = json.loads((OWN_DATA / "support_slots.json").read_bytes())
    return [dialogue for dialogue in dialogues if dialogue["lang"] == "en"], [Slot(**slot) for slot in slots]


def play(manager: ContextManager, dialogues: Iterator[Json]) -> Iterator[Turn]:
    session, history = manager.session(), list[Json]()
    for dialogue in dialogues:
        gold = {state["after"]: state["slots"] for state in dialogue.get("state", ())}
        for index, message in enumerate(dialogue["messages"]):
            history.append(message)
            session.add(message)
            for name, values in gold.get(index, {}).items():
                session.slots["entity." + "_".join(name.replace(".", " ").split())] = values[0]
            if message["role"] == "user":
                prompt = session.prompt()
                yield Turn(list(history), dict(session.slots), prompt.token_ids.tolist(), prompt.reused)


def with_system(history: list[Json], slots: dict[str, str] | None = None) -> list[Json]:
    facts = "".join(f"\n{key}: {value}" for key, value in (slots or {}).items())
    return [{"role": "system", "content": SYSTEM + facts}, *history]


def conversation(turns: Iterator[Turn], encode: Encode, budget: int, measured: int) -> list[Turn]:
    """The turns that fill the window, and `measured` more."""
    taken, over = [], 0
    for turn in turns:
        taken.append(turn)
        over += len(encode(with_system(turn.history))) > budget
        if over == measured and len(taken) > over:
            return taken
    sys.exit("The dialogues do not make conversations of this size. Change --budget, --turns or --conversations.")


def windowed(turns: list[Turn], encode: Encode, high: float, low: float, *, slots: bool) -> list[list[int]]:
    """Whenever a prompt is above `high` tokens, drops the oldest rounds until it is at most `low`."""
    prompts, start = [], 0
    for turn in turns:
        later = [index for index, message in enumerate(turn.history) if index > start and message["role"] == "user"]
        limit = high
        while len(ids := encode(with_system(turn.history[start:], turn.slots if slots else None))) > limit and later:
            start, limit = later.pop(0), low
        prompts.append(ids)
    return prompts


def layouts(turns: list[Turn], encode: Encode, manager: ContextManager) -> dict[str, list[list[int]]]:
    settings, fixed = manager.settings, len(encode(with_system([])))
    high, low = (fixed + (settings.budget - fixed) * mark for mark in (settings.high_watermark, settings.low_watermark))
    return {
        "ctxmode": [turn.ids for turn in turns],
        "Sliding window": windowed(turns, encode, settings.budget, settings.budget, slots=False),
        # It evicts at ctxmode's watermarks, so that the slots' place is what it pays for.
        "Slots rewritten at the top": windowed(turns, encode, high, low, slots=True),
        "Full history": [encode(with_system(turn.history)) for turn in turns],
    }


def send(client: httpx.Client, ids: list[int]) -> Reply:
    start = time.perf_counter()
    response = client.post("/completion", json={"prompt": ids, "n_predict": 1, "temperature": 0, "cache_prompt": True})
    seconds = time.perf_counter() - start
    timings = response.raise_for_status().json()["timings"]
    return Reply(timings["cache_n"], timings["prompt_n"], seconds)


def report(replies: dict[str, list[Reply]], reused: list[int]) -> bool:
    """Prints the figures, and says whether both checks hold."""
    print("| Layout | Mean prompt | Cached | Processed | Cached share | TTFT p50 (ms) | TTFT p95 (ms) |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    processed = {name: sum(reply.processed for reply in rows) for name, rows in replies.items()}
    for name, rows in replies.items():
        cached = sum(reply.cached for reply in rows)
        total = cached + processed[name]
        p50, p95 = np.percentile([reply.seconds * 1000 for reply in rows], [50, 95])
        counts = f"{total / len(rows):,.0f} | {cached:,} | {processed[name]:,} | {cached / total:.0%}"
        print(f"| {name} | {counts} | {p50:,.0f} | {p95:,.0f} |")
    agreed = sum(ours == reply.cached for ours, reply in zip(reused, replies["ctxmode"], strict=True))
    share = processed["ctxmode"] / processed["Sliding window"]
    print(f"\n`prompt.reused` equals the server's cached count in {agreed} of {len(reused)} requests.")
    print(f"ctxmode prefills {share:.1%} of what the sliding window does; the target is at most {TARGET:.0%}.")
    return agreed == len(reused) and share <= TARGET


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gguf", type=Path, required=True, help="the model's weights")
    parser.add_argument("--server", default="llama-server", help="the program to start")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the same model's tokenizer")
    parser.add_argument("--data", type=Path, help="a folder of dialogues with gold state; default: the support suite")
    parser.add_argument("--set", default="sgd", help="the file in --data, without .jsonl")
    parser.add_argument("--budget", type=int, default=2000)
    parser.add_argument("--turns", type=int, default=24, help="measured turns in each conversation")
    parser.add_argument("--conversations", type=int, default=1)
    given = parser.parse_args()
    if not shutil.which(given.server):
        parser.error(f"{given.server} is not a program; install llama.cpp or give its path as --server")
    for file in (given.gguf, given.data and given.data / f"{given.set}.jsonl"):
        if file and not file.is_file():
            parser.error(f"{file} is not a file")
    if min(given.turns, given.conversations) < 1:
        parser.error("--turns and --conversations must be at least 1")
    return given


def main() -> int:
    given = arguments()
    dialogues, slots = load(given.data, given.set)
    manager = ContextManager(given.model, budget=given.budget, system=SYSTEM, slots=slots)
    tokenizer = AutoTokenizer.from_pretrained(given.model)

    def encode(messages: list[Json]) -> list[int]:
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return list(tokenizer.encode(text, add_special_tokens=False))

    remaining, runs, reused = iter(dialogues), [], []
    for _ in range(given.conversations):
        turns = conversation(play(manager, remaining), encode, given.budget, given.turns)
        runs += [(name, prompts[-given.turns - 1 :]) for name, prompts in layouts(turns, encode, manager).items()]
        reused += [turn.reused for turn in turns[-given.turns :]]

    replies: dict[str, list[Reply]] = {}
    longest = max(len(ids) for _, prompts in runs for ids in prompts)
    with llama_server(given.server, given.gguf, longest + 256) as client:
        for name, (filling, *measured) in runs:
            print(f"{name}...", file=sys.stderr)
            send(client, filling)
            replies.setdefault(name, []).extend(send(client, ids) for ids in measured)
    source = given.set if given.data else "support suite"
    print(f"{given.gguf.name}, {source}, budget {given.budget:,}: {len(reused)} requests with the window full.\n")
    return 0 if report(replies, reused) else 1


if __name__ == "__main__":
    sys.exit(main())
