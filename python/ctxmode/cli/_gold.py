"""Reads a conversation's gold labels, and scores prompts against them.

Text is compared without regard to case or spaces.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ctxmode import Prompt, Session

from ._errors import CommandError

#: Questions of this category have no answer in the conversation.
_UNANSWERABLE = 5
#: A slot can have one of these values without the word appearing in the conversation, so they are not scored.
_FLAGS = ("yes", "true", "false")


@dataclass(frozen=True, repr=False)
class Gold:
    #: For each slot of the final state, the accepted spellings that appear in the conversation.
    values: list[list[str]]
    #: Each question, with the texts of the messages that answer it.
    questions: list[tuple[str, list[str]]]

    def __bool__(self) -> bool:
        return bool(self.values or self.questions)


@dataclass
class Score:
    found: float = 0
    sought: int = 0

    def add(self, found: float) -> None:
        self.found += found
        self.sought += 1

    @property
    def share(self) -> float | None:
        return self.found / self.sought if self.sought else None


def read_gold(record: Mapping[str, Any], messages: list[dict[str, Any]]) -> Gold:
    """Reads the labels in "state" and "qa". Other data sets use those names too, so other shapes are ignored."""
    states, questions = _labels(record.get("state"), "slots"), _labels(record.get("qa"), "evidence")
    return Gold(_values(states[-1]["slots"], messages) if states else [], list(_questions(questions, messages)))


def score(session: Session, gold: Gold, values: Score, evidence: Score, serve: Callable[[Session], Prompt]) -> None:
    """Scores a session that holds the whole conversation, and leaves it as it was. `serve` asks for a prompt."""
    if gold.values:
        prompt = _prompt_after(session, "ok", serve)
        for spellings in gold.values:
            values.add(any(spelling in prompt for spelling in spellings))
    for question, texts in gold.questions:
        prompt = _prompt_after(session, question, serve)
        evidence.add(sum(text in prompt for text in texts) / len(texts))


def _prompt_after(session: Session, content: str, serve: Callable[[Session], Prompt]) -> str:
    fork = session.fork()
    fork.add({"role": "user", "content": content})
    text = _text(serve(fork).messages)
    fork.delete()
    return text


def _labels(field: object, key: str) -> list[dict[str, Any]]:
    return [label for label in field if isinstance(label, dict) and key in label] if isinstance(field, list) else []


def _values(slots: object, messages: list[dict[str, Any]]) -> list[list[str]]:
    if not isinstance(slots, dict):
        raise CommandError('"slots" in "state" must be an object that gives each slot\'s accepted values')
    said = _text(messages)
    values = []
    for accepted in slots.values():
        listed = accepted if isinstance(accepted, list) else [accepted]
        spellings = (_folded(str(value)) for value in listed if value is not None)
        if found := [spelling for spelling in spellings if _is_distinctive(spelling) and spelling in said]:
            values.append(found)
    return values


def _is_distinctive(value: str) -> bool:
    return len(value) >= (3 if value.isascii() else 2) and value not in _FLAGS


def _questions(labels: list[dict[str, Any]], messages: list[dict[str, Any]]) -> Iterator[tuple[str, list[str]]]:
    for number, label in enumerate(labels):
        question, evidence = label.get("question"), label["evidence"]
        if not evidence or str(label.get("category")) == str(_UNANSWERABLE):
            continue
        if not isinstance(question, str):
            raise CommandError(f'entry {number} of "qa" needs a "question" that is text')
        if not isinstance(evidence, list) or not all(type(at) is int and 0 <= at < len(messages) for at in evidence):
            raise CommandError(f'"evidence" in entry {number} of "qa" must list indexes from 0 to {len(messages) - 1}')
        if texts := [text for at in evidence if (text := _text([messages[at]]))]:
            yield question, texts


def _text(messages: Iterable[Mapping[str, Any]]) -> str:
    return "\n".join(_folded(text) for message in messages for text in _texts(message) if isinstance(text, str))


def _texts(message: Mapping[str, Any]) -> Iterator[object]:
    content, calls = message.get("content"), message.get("tool_calls")
    yield content
    for part in _labels(content, "text"):
        yield part["text"]
    for call in _labels(calls, "function"):
        if isinstance(call["function"], dict):
            yield call["function"].get("arguments")


def _folded(text: str) -> str:
    return "".join(text.casefold().split())
