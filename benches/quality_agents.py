"""Replays a coding agent's runs, and measures whether each prompt has the task and what the next command needs.

A run is a system prompt, a task, and then replies with one shell command each, whose output comes as a user message.
"""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from statistics import fmean
from typing import NamedTuple

from quality_data import Message, Row, billed, read, replay, text_of
from quality_peers import Counter, masking, task_and_window

from ctxmode import ContextManager

PEERS = {"Masking": masking, "Task and window": task_and_window}
SHELL = {
    "type": "function",
    "function": {"name": "bash", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}},
}


class Sent(NamedTuple):
    text: str
    tokens: int
    reused: int


@dataclass
class Scores:
    task: list[bool] = field(default_factory=list)
    terms: list[bool] = field(default_factory=list)
    billed: list[float] = field(default_factory=list)


def split_reply(reply: Message) -> tuple[str, str]:
    """A reply's prose and its command."""
    before, _, rest = reply["content"].partition("```bash\n")
    command, fence, after = rest.rpartition("\n```")
    return (before + after, command) if fence else (reply["content"], "")


def with_tool_calls(run: list[Message]) -> list[Message]:
    """The same run as an agent with a shell tool would have made it."""
    converted = run[:2]
    for at in range(2, len(run) - 1, 2):
        prose, command = split_reply(run[at])
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        calls = [{"id": f"c{at // 2}", "type": "function", "function": function}]
        converted += [
            run[at] | {"content": prose, "tool_calls": calls},
            run[at + 1] | {"role": "tool", "tool_call_id": calls[0]["id"]},
        ]
    return converted


def needed_terms(history: list[Message], reply: Message) -> set[str]:
    """The paths and identifiers in the reply's command that only an earlier step has, and not the task or the last."""
    names = re.findall(r"[A-Za-z_][\w./-]{3,}\w", split_reply(reply)[1])
    code = {name for name in names if any(mark in "_./" for mark in name) or name[1:] != name[1:].lower()}
    at_hand, earlier = text_of(history[:2] + history[-2:]), text_of(history[2:-2])
    return {name for name in code if name in earlier and name not in at_hand}


def peer_request(shown: list[Message], previous: list[Message], count: Counter) -> Sent:
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(shown, previous, strict=False))
    return Sent(text_of(shown), sum(map(count.message, shown)), sum(count.message(each) for each, _ in shared))


def requests(
    manager: ContextManager, run: list[Message], count: Counter
) -> Iterator[tuple[list[Message], dict[str, Sent]]]:
    """Each request whose full history is over the budget: that history, and what each method sends."""
    budget, previous = manager.settings.budget, {name: [] for name in PEERS}
    for length, prompt in replay(manager.session(), with_tool_calls(run) if manager.settings.tools else run):
        history = run[:length]
        shown = {name: trim(history, budget, count) for name, trim in PEERS.items()}
        if length < len(run) and sum(map(count.message, history)) > budget:
            peers = {name: peer_request(shown[name], previous[name], count) for name in PEERS}
            yield history, {"ctxmode": Sent(prompt.text, prompt.tokens, prompt.reused), **peers}
        previous = shown


def agents(options: argparse.Namespace) -> Iterator[Row]:
    yield "Budget", "Observations as", "Method", "Task kept", "Terms kept", "Billed tokens a request", "Requests"
    count = Counter(options.model)
    runs = [record["messages"] for record in read(options.data, "agent_runs", options.limit)]
    for budget, tools in ((8000, None), (8000, [SHELL]), (16_000, [SHELL])):
        manager, scores = ContextManager(options.model, budget=budget, tools=tools), defaultdict(Scores)
        for run in runs:
            for history, by_method in requests(manager, run, count):
                terms = needed_terms(history, run[len(history)])
                for name, sent in by_method.items():
                    scores[name].task.append(run[1]["content"] in sent.text)
                    scores[name].terms += [term in sent.text for term in terms]
                    scores[name].billed.append(billed(sent.tokens, sent.reused))
        for name, score in scores.items():
            shares = (f"{fmean(found):.1%}" if found else "" for found in (score.task, score.terms))
            form = "Tool results" if tools else "User messages"
            yield f"{budget:,}", form, name, *shares, f"{fmean(score.billed):,.0f}", str(len(score.task))
