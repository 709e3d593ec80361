"""Reads the benchmark's conversations, replays them, and says how much of a text a prompt has."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from ctxmode import Prompt, Session

Message = dict[str, Any]
Record = dict[str, Any]
Row = tuple[str, ...]

_RUN_WORDS = 4


def read(folder: Path, name: str, limit: int | None = None) -> list[Record]:
    with (folder / f"{name}.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines][:limit]


def said(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def replay(session: Session, messages: list[Message]) -> Iterator[tuple[int, Prompt]]:
    """Each prompt that a model would be sent, with the number of messages that the history then has."""
    for length, message in enumerate(messages, 1):
        session.add(message)
        is_answered = length == len(messages) or messages[length]["role"] == "assistant"
        if is_answered and message["role"] in ("user", "tool"):
            yield length, session.prompt()


def billed(tokens: float, reused: float) -> float:
    """Anthropic's prices for reading and for writing its cache, as multiples of the price of an input token."""
    return 0.1 * reused + 1.25 * (tokens - reused)


def folded(text: str) -> str:
    return "".join(text.lower().split())


def text_of(messages: list[Message]) -> str:
    return "\n".join(message["content"] for message in messages)


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


class Shown:
    """The text of a prompt, to be searched without regard to case or spaces."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._folded = folded(text)

    def __contains__(self, text: str) -> bool:
        return folded(text) in self._folded

    def share_of(self, text: str) -> float:
        """1 for a text that is here whole, and otherwise the share of its runs of four words that are."""
        if text in self:
            return 1
        own = words(text)
        runs = {" ".join(own[at : at + _RUN_WORDS]) for at in range(len(own) - _RUN_WORDS + 1)}
        return sum(f" {run} " in self._words for run in runs) / max(len(runs), 1)

    @cached_property
    def _words(self) -> str:
        return f" {' '.join(words(self._text))} "
