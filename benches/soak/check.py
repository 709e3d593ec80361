"""Judges prompts and stored histories by what was sent and by `transformers`. It calls nothing of ctxmode's."""

import random
from array import array
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import median

from chat import assert_follows, assert_valid
from models import reference, rendered

from .conversations import MARK, Conversation
from .worker import Answer, Message, Step

#: The share of prompts that `transformers` renders and encodes too. A short run compares about this many instead.
COMPARED, FEWEST_COMPARED = 0.01, 100
#: How many megabytes a worker may gain between the second quarter of its turns and the last.
MOST_GROWTH = 16


class Check:
    def __init__(self, model: Path, budget: int, turns: int, seed: int) -> None:
        self.model, self.budget, self.rng = model, budget, random.Random(seed)
        self.tokenizer, self.spelling = reference(model), spelling(model)
        self.compared = max(COMPARED, FEWEST_COMPARED / turns)
        self.figures: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        self.examples: dict[str, str] = {}

    def hold(self, rule: str, holds: object, where: str) -> None:
        if not holds:
            self.failures[rule] += 1
            self.examples.setdefault(rule, where)

    def prompt(self, conversation: Conversation, turn: Step, answer: Answer) -> None:
        where, last = f"in {conversation.name}, at message {len(conversation.history)}", conversation.last
        self.hold("budget", answer.tokens == len(answer.ids) <= self.budget, where)
        messages, text, ids = unchecked(answer, last)
        self.hold("spelling", self.spelled(ids) == text.encode(), where)
        self.hold("sequence", passes(assert_valid, answer.messages) and is_in_order(answer, conversation), where)
        self.hold("prefix", passes(assert_follows, answer, last), where)

        strange = {mark[0] for mark in MARK.finditer(f"{text} {messages}")} - conversation.marks
        self.hold("other users", all(int(MARK.match(mark)["user"]) == conversation.user for mark in strange), where)
        self.hold("other conversations", not strange, where)

        if last and last.epoch != answer.epoch:
            self.figures["Prompts that start an epoch"] += 1
        elif last and turn.sampled:
            seen = last.ids + array("I", turn.sampled)
            self.hold("sampled ids", answer.ids[: len(seen)] == seen, where)
        self.figures["Prompts after a compaction"] += "<ctx_memory>" in answer.text

        if self.rng.random() < self.compared:
            self.figures["Prompts compared with transformers"] += 1
            text = rendered(self.model, answer.messages, answer.tools)
            self.hold("text of transformers", answer.text == text, where)
            # Sampled ids are not their text's usual encoding, on purpose.
            if turn.way != "add_sampled":
                ids = self.tokenizer.encode(text, add_special_tokens=False)
                self.hold("ids of transformers", answer.ids.tolist() == ids, where)

    def spelled(self, ids: array) -> bytes | None:
        try:
            return b"".join(map(self.spelling.__getitem__, ids))
        except IndexError:
            return None

    def stored(self, conversation: Conversation, messages: list[Message], rebuilt: array | None) -> None:
        """`rebuilt` has the ids of the last prompt, as a snapshot gives them."""
        sent, where = conversation.history[: conversation.acknowledged], f"in {conversation.name}"
        if conversation.is_deleted:
            self.hold("deleted sessions", not messages, where)
            return
        if rebuilt is not None:
            self.figures["Prompts rebuilt from the log"] += 1
            self.hold("snapshots", rebuilt == conversation.last.ids, where)
        if conversation.way.startswith("fit"):
            # A branch may have gone on in the session where this conversation ended.
            messages = messages[: len(sent)]
        counts = Counter(message["content"] for message in messages)
        self.hold("lost messages", all(counts[message["content"]] for message in sent), where)
        self.hold("doubled messages", max(counts.values(), default=1) == 1, where)
        self.hold("stored history", messages == sent, where)
        self.figures["Messages read back"] += len(messages)

    def memory(self, resident: list[int]) -> None:
        """`resident` has one worker's size in bytes after each of its batches. The first quarter fills its caches."""
        quarter = len(resident) // 4
        if not quarter:
            self.hold("memory", False, "as there were too few turns to measure it")
            return
        early, late = (round(median(part) / 1e6, 1) for part in (resident[quarter : 2 * quarter], resident[-quarter:]))
        self.figures["Resident MB, second quarter"], self.figures["Resident MB, the last quarter"] = early, late
        self.hold("memory", late - early <= MOST_GROWTH, f"from {early} to {late} MB")


@cache
def spelling(model: Path) -> list[bytes]:
    """The bytes of each id. Joining these is quick enough to do for every prompt."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of = {ord(letter): byte for byte, letter in bytes_to_unicode().items()}
    token_of = {id: token for token, id in reference(model).get_vocab().items()}
    return [token_of[id].translate(byte_of).encode("latin-1") for id in range(len(token_of))]


def unchecked(answer: Answer, last: Answer | None) -> tuple[list[Message], str, array]:
    """A prompt's messages, text and ids, without the last prompt's if it begins with those in all three forms."""
    forms = answer.messages, answer.text, answer.ids
    if last:
        pairs = list(zip(forms, (last.messages, last.text, last.ids), strict=True))
        if all(form[: len(before)] == before for form, before in pairs):
            return tuple(form[len(before) :] for form, before in pairs)
    return forms


def passes(assertion: Callable[..., None], *arguments: object) -> bool:
    try:
        assertion(*arguments)
    except (AssertionError, ValueError):
        return False
    return True


def is_in_order(answer: Answer, conversation: Conversation) -> bool:
    """The prompt has one system message and then a user's, no message twice or out of place, and the newest last."""
    roles = [message["role"] for message in answer.messages]
    places = [int(mark["place"]) for message in answer.messages if (mark := MARK.match(message["content"] or ""))]
    return (
        roles[:2] == ["system", "user"]
        and roles.count("system") == 1
        and all(before < after for before, after in pairwise(places))
        and conversation.history[-1]["content"].split()[0] in (answer.messages[-1]["content"] or "")
    )
