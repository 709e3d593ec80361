"""Whether what a user said about themselves is still in the prompt, word for word, after much other talk."""

import argparse
import json
import random
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from quality_data import Message, Row, read, replay, said, text_of
from quality_peers import Counter, sliding_window

from ctxmode import ContextManager

DATA = Path(__file__).parent / "data"
LANGUAGES = {"en": "English", "zh": "Chinese", "de": "German", "ja": "Japanese", "es": "Spanish"}
STATEMENTS_A_CHAT = 5
LATER_ROUNDS = 60


def reply(sentences: list[str], tokens: float, count: Counter, pick: random.Random) -> Message:
    """A reply of at least two sentences and at least `tokens`."""
    chosen: list[str] = []
    for sentence in pick.sample(sentences, len(sentences)):
        chosen.append(sentence.format(n=pick.randrange(100, 1000), m=pick.randrange(10, 100)))
        message = said("assistant", " ".join(chosen))
        if len(chosen) >= 2 and count.message(message) >= tokens:
            break
    return message


def chats(language: str, budget: int, count: Counter) -> Iterator[tuple[list[str], list[Message]]]:
    """Each chat with the statements that it has. The replies after them come to at least one and a half budgets."""
    rows = [row for row in read(DATA, "statements") if row["lang"] == language]
    held_out = [row["text"] for row in rows if (row["split"], row["kind"]) == ("held_out", "statement")]
    fillers = [row["text"] for row in rows if row["kind"] == "filler"]
    sentences = json.loads((DATA / "reply_sentences.json").read_text("utf-8"))[language]
    pick = random.Random(0)
    pick.shuffle(held_out)
    for start in range(0, len(held_out), STATEMENTS_A_CHAT):
        stated = held_out[start : start + STATEMENTS_A_CHAT]
        # A chat does not open with a statement, because a first message may be kept as the task.
        opening, *later, last = pick.sample(fillers, LATER_ROUNDS + 2)
        messages = []
        for text in (opening, *stated, *later):
            messages += [said("user", text), reply(sentences, 1.5 * budget / LATER_ROUNDS, count, pick)]
        yield stated, [*messages, said("user", last)]


def statements(options: argparse.Namespace) -> Iterator[Row]:
    yield "Budget", "Method", *LANGUAGES.values()
    count = Counter(options.model)
    for budget in (1000, 4000):
        manager = ContextManager(options.model, budget=budget)
        cells: dict[str, list[str]] = {"ctxmode": [], "Sliding window": []}
        for language in LANGUAGES:
            kept: dict[str, list[bool]] = {method: [] for method in cells}
            for stated, messages in list(chats(language, budget, count))[: options.limit]:
                *_, (_, last) = replay(manager.session(), messages)
                for method, shown in zip(cells, (last.messages, sliding_window(messages, budget, count)), strict=True):
                    kept[method] += [statement in text_of(shown) for statement in stated]
            for method in cells:
                cells[method].append(f"{fmean(kept[method]):.1%}")
        for method, shares in cells.items():
            yield f"{budget:,}", method, *shares
