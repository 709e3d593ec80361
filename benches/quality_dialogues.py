"""Two measures on service dialogues that are joined end to end: the values kept, and the prefix reused."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean

import numpy as np
from quality_data import Message, Record, Row, Shown, billed, folded, read, replay, said, text_of
from quality_peers import Counter, sliding_window, trim_messages

from ctxmode import ContextManager, Prompt, Session

PEERS = {"Sliding window": sliding_window, "LangChain `trim_messages`": trim_messages}
SETS = {"SGD": "sgd", "CrossWOZ": "crosswoz"}
#: The budget for `values`, as a share of the conversation's tokens.
VALUES_SHARE = 0.45
PREFIX_BUDGET = 4000


def groups(options: argparse.Namespace, name: str, size: int) -> list[list[Record]]:
    dialogues = read(options.data, name)
    return [dialogues[start : start + size] for start in range(0, len(dialogues) - size + 1, size)][: options.limit]


def joined(dialogues: list[Record]) -> list[Message]:
    return [message for dialogue in dialogues for message in dialogue["messages"]]


def gold_values(dialogue: Record) -> Iterator[list[str]]:
    """For each slot of the final state, the spellings of its value that the dialogue has."""
    text, shortest = Shown(text_of(dialogue["messages"])), 2 if dialogue["lang"] == "zh" else 3
    for accepted in dialogue["state"][-1]["slots"].values():
        spellings = set(map(folded, accepted)) - {"yes", "true", "false"}
        if found := [spelling for spelling in spellings if len(spelling) >= shortest and spelling in text]:
            yield found


def values(options: argparse.Namespace) -> Iterator[Row]:
    yield "Data", "Method", "Values kept", "Saving"
    count = Counter(options.model)
    for title, name in SETS.items():
        kept, sent, whole = defaultdict(list), defaultdict(int), 0
        for group in groups(options, name, 4):
            messages = [*joined(group), said("user", "ok")]
            total = sum(map(count.message, messages))
            whole, budget = whole + total, int(VALUES_SHARE * total)
            *_, (_, last) = replay(ContextManager(options.model, budget=budget).session(), messages)
            windows = {method: trim(messages, budget, count) for method, trim in PEERS.items()}
            gold = [spellings for dialogue in group for spellings in gold_values(dialogue)]
            for method, window in {"ctxmode": last.messages, **windows}.items():
                shown = Shown(text_of(window))
                kept[method] += [any(spelling in shown for spelling in spellings) for spellings in gold]
                sent[method] += last.tokens if method == "ctxmode" else count.prompt(window)
        for method in kept:
            yield title, method, f"{fmean(kept[method]):.1%}", f"{1 - sent[method] / whole:.1%}"


def with_gold_slots(session: Session, dialogues: list[Record]) -> Iterator[Prompt]:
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
    manager = ContextManager(options.model, budget=PREFIX_BUDGET, system=system["content"])
    trims = {**PEERS, "Full history, no budget": lambda messages, *_: messages}
    for (title, name), size in zip(SETS.items(), (12, 16), strict=True):
        turns = {method: [] for method in ("ctxmode", *trims)}
        for group in groups(options, name, size):
            messages = [system, *joined(group)]
            histories = [messages[: at + 1] for at, message in enumerate(messages) if message["role"] == "user"]
            requests = {"ctxmode": [prompt.token_ids for prompt in with_gold_slots(manager.session(), group)]}
            for method, trim in trims.items():
                requests[method] = count.ids([trim(history, PREFIX_BUDGET, count) for history in histories])
            for method, ids in requests.items():
                turns[method] += [(len(b), common_prefix(a, b)) for a, b in pairwise([ids[0][:0], *ids])]
        for method, sizes in turns.items():
            tokens, reused = np.mean(sizes, axis=0)
            yield title, method, f"{reused / tokens:.1%}", f"{billed(tokens, reused):,.0f}"
