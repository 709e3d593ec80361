"""Measures what prompts remember and how much of each is reused, on real dialogues. Prints Markdown tables.

    python benches/quality.py --data FOLDER --model Qwen/Qwen2.5-7B-Instruct [values] [recall] [prefix] [guard]

docs/memory.md defines the measures. Apart from a model-backed summarizer, every figure is deterministic.
"""

import argparse
import json
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import numpy as np
from quality_guard import guard
from quality_peers import Counter, Message, onnx_embedder, sliding_window, trim_messages

from ctxmode import ContextManager, Prompt, Session

Row = tuple[str, ...]

PEERS = {"Sliding window": sliding_window, "LangChain `trim_messages`": trim_messages}
SETS = {"SGD": "sgd", "CrossWOZ": "crosswoz"}
BUDGET = 4000


def read(folder: Path, name: str) -> list[dict]:
    with (folder / f"{name}.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def groups(dialogues: list[dict], size: int) -> list[list[dict]]:
    return [dialogues[start : start + size] for start in range(0, len(dialogues) - size + 1, size)]


def joined(dialogues: list[dict]) -> list[Message]:
    return [message for dialogue in dialogues for message in dialogue["messages"]]


def folded(text: str) -> str:
    return "".join(text.lower().split())


def text_of(messages: list[Message]) -> str:
    return "\0".join(folded(message["content"]) for message in messages)


def replay(session: Session, messages: list[Message]) -> Iterator[Prompt]:
    for message in messages:
        session.add(message)
        if message["role"] == "user":
            yield session.prompt()


def gold_values(dialogue: dict) -> set[str]:
    text, shortest = text_of(dialogue["messages"]), 2 if dialogue["lang"] == "zh" else 3
    values = {folded(value) for accepted in dialogue["state"][-1]["slots"].values() for value in accepted}
    return {value for value in values - {"yes", "true", "false"} if len(value) >= shortest and value in text}


def values(options: argparse.Namespace) -> Iterator[Row]:
    yield "Data", "Method", "Values kept", "Saving"
    count = Counter(options.model)
    for title, name in SETS.items():
        kept = {method: [] for method in ("ctxmode", *PEERS)}
        sent = {method: [] for method in kept}
        for group in groups(read(options.data, name), 4):
            messages = joined(group)
            total = count.prompt(messages)
            messages.append({"role": "user", "content": "ok"})
            manager = ContextManager(options.model, budget=int(0.54 * total), summary_tokens=int(0.28 * total))
            *_, last = replay(manager.session(), messages)
            windows = {method: trim(messages, int(0.38 * total), count) for method, trim in PEERS.items()}
            for method, window in {"ctxmode": last.messages, **windows}.items():
                text = text_of(window)
                kept[method] += [value in text for dialogue in group for value in gold_values(dialogue)]
                sent[method].append(count.prompt(window) / total)
        for method in kept:
            yield title, method, f"{fmean(kept[method]):.1%}", f"{1 - fmean(sent[method]):.1%}"


def recall(options: argparse.Namespace) -> Iterator[Row]:
    yield "Method", "Evidence recalled", "Tokens a prompt", "Questions"
    count, conversations = Counter(options.model), read(options.data, "locomo")

    def managed(messages: list[Message], **hooks: object):
        manager = ContextManager(options.model, budget=BUDGET, recall_tokens=2000, **hooks)
        session = manager.session()
        for _ in replay(session, messages):
            manager.wait()

        def ask(question: Message) -> list[Message]:
            fork = session.fork()
            fork.add(question)
            # A prompt does not wait long for an embedder, and a busy machine must not change the figure.
            manager.wait()
            prompt = fork.prompt()
            fork.delete()
            return prompt.messages

        return ask

    methods = {"ctxmode": managed}
    if options.embedder:
        methods[f"ctxmode with {options.embedder}"] = partial(managed, embedder=onnx_embedder(options.embedder))
    for method, trim in PEERS.items():
        methods[method] = lambda messages, trim=trim: lambda question: trim([*messages, question], BUDGET, count)
    for method, prepare in methods.items():
        shares, tokens = [], []
        for conversation in conversations:
            messages = conversation["messages"]
            ask = prepare(messages)
            for qa in (qa for qa in conversation["qa"] if qa["evidence"] and qa["category"] != 5):
                window = ask({"role": "user", "content": qa["question"]})
                text = text_of(window)
                shares.append(fmean(folded(messages[index]["content"]) in text for index in qa["evidence"]))
                tokens.append(count.prompt(window))
        yield method, f"{fmean(shares):.1%}", f"{fmean(tokens):,.0f}", str(len(shares))


def with_gold_slots(session: Session, dialogues: list[dict]) -> Iterator[Prompt]:
    for dialogue in dialogues:
        states, known = {state["after"]: state["slots"] for state in dialogue["state"]}, {}
        for index, message in enumerate(dialogue["messages"]):
            session.add(message)
            for key, accepted in states.get(index, {}).items():
                if accepted and known.get(key) not in accepted:
                    session.slots[key] = known[key] = accepted[0]
            if message["role"] == "user":
                yield session.prompt()


def common_prefix(before: np.ndarray, after: np.ndarray) -> int:
    length = min(len(before), len(after))
    return int(np.append(before[:length] != after[:length], True).argmax())


def prefix(options: argparse.Namespace) -> Iterator[Row]:
    yield "Data", "Method", "Prefix reused", "Billed tokens a turn"
    count = Counter(options.model)
    system = {"role": "system", "content": ""}
    while count.message(system) < 400:
        system["content"] += "Answer the customer briefly and politely. "
    manager = ContextManager(options.model, budget=BUDGET, system=system["content"])
    trims = {**PEERS, "Full history, no budget": lambda messages, *_: messages}
    for (title, name), size in zip(SETS.items(), (12, 16), strict=True):
        turns = {method: [] for method in ("ctxmode", *trims)}
        for group in groups(read(options.data, name), size):
            messages = [system, *joined(group)]
            histories = [messages[: at + 1] for at, message in enumerate(messages) if message["role"] == "user"]
            requests = {"ctxmode": [prompt.token_ids for prompt in with_gold_slots(manager.session(), group)]}
            for method, trim in trims.items():
                requests[method] = count.ids([trim(history, BUDGET, count) for history in histories])
            for method, ids in requests.items():
                turns[method] += [(len(b), common_prefix(a, b)) for a, b in pairwise([ids[0][:0], *ids])]
        for method, sizes in turns.items():
            tokens, reused = np.mean(sizes, axis=0)
            yield title, method, f"{reused / tokens:.1%}", f"{0.1 * reused + 1.25 * (tokens - reused):,.0f}"


MEASURES = {"values": values, "recall": recall, "prefix": prefix, "guard": guard}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", nargs="*", help=f"some of: {', '.join(MEASURES)} (default: all)")
    parser.add_argument("--data", type=Path, required=True, help="has sgd.jsonl, crosswoz.jsonl and locomo.jsonl")
    parser.add_argument("--model", required=True, help="a hub name or a model folder, to count tokens with")
    parser.add_argument("--embedder", help="a hub model with onnx/model.onnx, for hybrid recall; needs onnxruntime")
    parser.add_argument("--summarizer", help="a chat model at $OPENAI_BASE_URL, to run the guard on as well")
    options = parser.parse_args()
    for name in set(options.measures) - MEASURES.keys():
        parser.error(f"{name} is not one of {', '.join(MEASURES)}")
    for name in options.measures or MEASURES:
        for number, row in enumerate(MEASURES[name](options)):
            print("|", " | ".join(row), "|", flush=True)
            if number == 0:
                print("|" + "---|" * len(row))
        print()


if __name__ == "__main__":
    main()
