"""Asks questions at the end of long conversations, and measures how much of what answers them is in the prompt."""

import argparse
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean

from quality_data import Message, Record, Row, Shown, read, replay, said, text_of
from quality_peers import Counter, Retriever, onnx_embedder, sliding_window

from ctxmode import ContextManager

#: LoCoMo's questions of this category have no answer in the conversation.
UNANSWERABLE = 5
COLUMNS = "Tokens a prompt", "Prefix reused", "Questions"


class Managed:
    """ctxmode, with the totals of the conversations that it has replayed."""

    def __init__(self, manager: ContextManager) -> None:
        self._manager = manager
        self.tokens = self.reused = 0

    def after(self, messages: list[Message]) -> Callable[[Message], list[Message]]:
        """Replays a conversation, and returns a function that gives the prompt for a question that follows it."""
        session = self._manager.session()
        for _, prompt in replay(session, messages):
            self.tokens += prompt.tokens
            self.reused += prompt.reused
            self._manager.wait()

        def ask(question: Message) -> list[Message]:
            fork = session.fork()
            fork.add(question)
            # A prompt does not wait long for an embedder, and a busy machine must not change the figure.
            self._manager.wait()
            prompt = fork.prompt()
            fork.delete()
            return prompt.messages

        return ask


def compared(options: argparse.Namespace, conversations: list[Record], budget: int) -> Iterator[Row]:
    count = Counter(options.model)
    managed = {"ctxmode": Managed(ContextManager(options.model, budget=budget))}
    if options.embedder:
        hybrid = ContextManager(options.model, budget=budget, embedder=onnx_embedder(options.embedder))
        managed[f"ctxmode with {options.embedder}"] = Managed(hybrid)
    methods = {name: each.after for name, each in managed.items()} | {
        "BM25 and a window": lambda messages: Retriever(messages, budget, count).prompt,
        "Sliding window": lambda messages: lambda question: sliding_window([*messages, question], budget, count),
    }
    for name, after in methods.items():
        shares, sizes = [], []
        for conversation in conversations:
            messages = conversation["messages"]
            ask = after(messages)
            for qa in (qa for qa in conversation["qa"] if qa["evidence"] and qa.get("category") != UNANSWERABLE):
                prompt = ask(said("user", qa["question"]))
                shown = Shown(text_of(prompt))
                shares.append(fmean(shown.share_of(messages[at]["content"]) for at in qa["evidence"]))
                sizes.append(count.frames[prompt[0]["role"] == "system"] + sum(map(count.message, prompt)))
        reused = f"{managed[name].reused / managed[name].tokens:.1%}" if name in managed else ""
        yield name, f"{fmean(shares):.1%}", f"{fmean(sizes):,.0f}", reused, str(len(shares))


def evidence(options: argparse.Namespace) -> Iterator[Row]:
    yield "Data", "Budget", "Method", "Evidence recalled", *COLUMNS
    for title, budget in (("LoCoMo", 4000), ("BEAM", 8000)):
        for row in compared(options, read(options.data, title.lower(), options.limit), budget):
            yield title, f"{budget:,}", *row


def with_preferences(chat: list[Message], by_topic: list[list[Record]], pick: random.Random) -> Record:
    """The first 120 messages of a chat, with preferences on five topics stated among the first 80."""
    planted = dict(zip(pick.sample(range(0, 80, 2), 5), map(pick.choice, pick.sample(by_topic, 5)), strict=True))
    messages, questions = [], []
    for at, message in enumerate(chat[:120]):
        if stated := planted.get(at):
            questions.append({"question": stated["question"], "evidence": [len(messages)]})
            messages += [said("user", stated["preference"]), said("assistant", "Noted.")]
        messages.append(message)
    return {"messages": messages, "qa": questions}


def preferences(options: argparse.Namespace) -> Iterator[Row]:
    yield "Budget", "Method", "Preferences kept", *COLUMNS
    by_topic, chats, pick = defaultdict(list), read(options.data, "beam"), random.Random(0)
    for stated in read(options.data, "preferences"):
        by_topic[stated["topic"]].append(stated)
    conversations = [with_preferences(chats[n % len(chats)]["messages"], [*by_topic.values()], pick) for n in range(20)]
    for row in compared(options, conversations[: options.limit], 8000):
        yield "8,000", *row
