"""Asks a real model about facts that have left the window, and reports how often it answers correctly.

    python benches/answers.py --gguf smollm.gguf [--server llama-server] [--answers FILE]

Each question follows the same generated conversation in three layouts: ctxmode at its default settings, a sliding
window of the same budget, and the full history. The model decodes greedily, and a string match scores the first
sentence of its answer. No question sees another one. The figures depend on the model, so there is no target.
"""

import argparse
import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import httpx
from answers_chats import FACTS, Chat, Message, Question, chats, mentions
from llama import llama_server
from transformers import AutoTokenizer

from ctxmode import ContextManager

Encode = Callable[[list[Message]], list[int]]

SYSTEM = (
    "You are a helpful assistant. When the user asks about something from this conversation, answer in a few words."
)
LAYOUTS = ("ctxmode", "Sliding window", "Full history")
ANSWER_TOKENS = 20


@dataclass(frozen=True)
class Request:
    layout: str
    conversation: int
    question: Question
    ids: list[int]
    text: str


def window_start(history: list[Message], encode: Encode, budget: int) -> int:
    """The index of the oldest user message from which the rest of `history` fits the budget."""
    starts = (index for index, message in enumerate(history) if message["role"] == "user")
    return next(start for start in starts if len(encode(history[start:])) <= budget)


def requests(
    number: int, chat: Chat, manager: ContextManager, encode: Encode, decode: Callable[[list[int]], str]
) -> Iterator[Request]:
    """Every question of one conversation in every layout."""
    session = manager.session()
    for message in chat.messages:
        session.add(message)
        # An application asks for a prompt at each turn, and that is when ctxmode compacts.
        if message["role"] == "user":
            session.prompt()
    for question in chat.questions:
        history = [*chat.messages, {"role": "user", "content": question.text}]
        fork = session.fork()
        fork.add(history[-1])
        prompt = fork.prompt()
        start = window_start(history, encode, manager.settings.budget)
        if max(question.evidence) >= start or set(question.evidence) & set(prompt.message_index):
            sys.exit(f"The answer to {question.text!r} is still among the recent turns. Lower --budget.")
        prompts = (prompt.token_ids.tolist(), encode(history[start:]), encode(history))
        for layout, ids in zip(LAYOUTS, prompts, strict=True):
            yield Request(layout, number, question, ids, decode(ids))


def prepare(model: str, budget: int, seed: int, conversations: int) -> list[Request]:
    manager = ContextManager(model, budget=budget, system=SYSTEM)
    tokenizer = AutoTokenizer.from_pretrained(model)

    def encode(messages: list[Message]) -> list[int]:
        messages = [{"role": "system", "content": SYSTEM}, *messages]
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return list(tokenizer.encode(text, add_special_tokens=False))

    prepared = []
    for number, chat in enumerate(chats(seed, conversations)):
        prepared += requests(number, chat, manager, encode, tokenizer.decode)
    # The server keeps only the previous prompt. Sorting by tokens puts prompts with a common prefix side by side.
    return sorted(prepared, key=lambda request: (request.conversation, request.ids))


def ask(client: httpx.Client, ids: list[int]) -> str:
    body = {"prompt": ids, "n_predict": ANSWER_TOKENS, "temperature": 0, "stop": [".", "\n"], "cache_prompt": True}
    return str(client.post("/completion", json=body).raise_for_status().json()["content"])


def report(answered: list[tuple[Request, str]]) -> None:
    """A cell gives the right answers, and in brackets the prompts that had the right value anywhere in them."""
    print(f"| Questions | Count | {' | '.join(LAYOUTS)} |")
    print("|---|--:|" + "--:|" * len(LAYOUTS))
    by_layout = [[row for row in answered if row[0].layout == layout] for layout in LAYOUTS]
    for kind in (*FACTS, "All"):
        groups = [[row for row in rows if kind in ("All", row[0].question.kind)] for rows in by_layout]
        cells = []
        for rows in groups:
            right = sum(request.question.accepts(answer) for request, answer in rows)
            shown = sum(mentions(request.text, request.question.right) for request, _ in rows)
            cells.append(f"{right / len(rows):.0%} ({shown / len(rows):.0%})")
        print(f"| {kind} | {len(groups[0])} | {' | '.join(cells)} |")
    sizes = (f"{sum(len(request.ids) for request, _ in rows) / len(rows):,.0f}" for rows in by_layout)
    print(f"| Mean prompt, in tokens | | {' | '.join(sizes)} |")
    print("\nEach cell is the share of right answers. In brackets is the share of prompts that had the right value.")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gguf", type=Path, required=True, help="the model's weights")
    parser.add_argument("--server", default="llama-server", help="the program to start")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="the same model's tokenizer")
    parser.add_argument("--threads", type=int, help="the server's threads; default: one for each core")
    parser.add_argument("--budget", type=int, default=700)
    parser.add_argument("--conversations", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--answers", type=Path, help="a file to which to write each prompt and answer, as JSON lines")
    given = parser.parse_args()
    if not shutil.which(given.server):
        parser.error(f"{given.server} is not a program; install llama.cpp or give its path as --server")
    if not given.gguf.is_file():
        parser.error(f"{given.gguf} is not a file")
    if given.conversations < 1:
        parser.error("--conversations must be at least 1")
    return given


def main() -> None:
    given, start = arguments(), time.monotonic()
    prepared = prepare(given.model, given.budget, given.seed, given.conversations)
    context = max(len(request.ids) for request in prepared) + 256
    answered = []
    with (
        open(given.answers or os.devnull, "w", encoding="utf-8") as file,
        llama_server(given.server, given.gguf, context, given.threads) as client,
    ):
        for request in prepared:
            answer = ask(client, request.ids)
            answered.append((request, answer))
            row = {"layout": request.layout, "conversation": request.conversation, **asdict(request.question)}
            row |= {"answer": answer, "correct": request.question.accepts(answer), "prompt": request.text}
            print(json.dumps(row), file=file, flush=True)
            print(f"{len(answered)} of {len(prepared)}", end="\r", file=sys.stderr)
    print(f"{given.gguf.name}, budget {given.budget:,}, in {(time.monotonic() - start) / 60:.0f} minutes.\n")
    report(answered)


if __name__ == "__main__":
    main()
