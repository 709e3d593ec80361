"""Turns the records of a file into conversations of OpenAI chat messages.

Only the shapes that files come in are handled here. Whether a message is valid is the engine's decision.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ctxmode import BudgetError, MessageError, SettingsError, TemplateError
from ctxmode.formats import anthropic

from ._errors import CommandError
from ._gold import Gold, read_gold
from ._records import Records
from ._times import read_times, take_time

Message = dict[str, Any]
#: The errors that one conversation can cause. Its tools are a setting.
CONVERSATION_ERRORS = (BudgetError, MessageError, SettingsError, TemplateError)

_MESSAGE_KEYS = ("messages", "conversations", "conversation")
_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "ai", "bot"), "assistant"),
    **dict.fromkeys(("observation", "function_response", "function", "ipython"), "tool"),
}


class Step(NamedTuple):
    """A run of messages, whether a model would be called after it, and the time of its last message."""

    messages: list[Message]
    called: bool
    millis: int | None


@dataclass(frozen=True, repr=False)
class Conversation:
    name: str
    #: "file:line", for errors.
    place: str
    messages: list[Message]
    #: The Unix time of each message in milliseconds. It is empty if there are none, or they were not asked for.
    times: list[int]
    tools: list[Any] | None
    gold: Gold
    #: How far the file had been read when this conversation was complete.
    bytes_read: int

    def steps(self) -> Iterator[Step]:
        start, awaits_reply = 0, False
        for end, message in enumerate(self.messages, 1):
            last = end == len(self.messages)
            if message["role"] not in ("system", "developer"):
                awaits_reply = message["role"] != "assistant"
            called = awaits_reply and (last or self.messages[end]["role"] == "assistant")
            if called or last:
                yield Step(self.messages[start:end], called, self.times[end - 1] if self.times else None)
                start = end

    def expired(self, cache_ttl: float | None) -> list[bool]:
        """For each request, whether it comes more than `cache_ttl` seconds after the one before."""
        times = [step.millis or 0 for step in self.steps() if step.called]
        gaps = (later - earlier for earlier, later in pairwise(times[:1] + times))
        return [cache_ttl is not None and gap > 1000 * cache_ttl for gap in gaps]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Adds this conversation's file and line to the errors that it causes."""
        try:
            yield
        except CONVERSATION_ERRORS as error:
            raise CommandError(f"{self.place}: {error}") from error


def read_conversations(path: Path | None, *, timed: bool) -> Iterator[Conversation]:
    """The conversations of a file, or of standard input. Unless `timed`, their times are dropped unread."""
    name = str(path or "<stdin>")
    count = 0
    with path.open("rb") if path else nullcontext(sys.stdin.buffer) as stream:
        records = Records(stream, name, _is_message)
        for count, (line, record) in enumerate(records, 1):
            place = f"{name}:{line}"
            try:
                conversation = _conversation(record, count, place, records.bytes_read, timed)
            except (CommandError, MessageError) as error:
                raise CommandError(f"{place}: {error}") from None
            yield conversation
    if not count:
        raise CommandError(f"{name}: there is no conversation in it")


def _is_message(value: object) -> bool:
    return (
        isinstance(value, dict)
        and not any(key in value for key in _MESSAGE_KEYS)
        and any(key in value for key in ("role", "from"))
    )


def _conversation(record: Any, number: int, place: str, bytes_read: int, timed: bool) -> Conversation:
    if isinstance(record, list):
        record = {"messages": record}
    if _is_message(record):
        raise CommandError('this is one message, not a conversation; put the messages in {"messages": [...]}')
    key = next((key for key in _MESSAGE_KEYS if isinstance(record, dict) and record.get(key) is not None), None)
    if key is None:
        raise CommandError('a conversation is a list of messages, or an object with "messages" or "conversations"')
    entries = _list(record[key], f'"{key}"')
    own_times = [take_time(entry) if isinstance(entry, dict) else None for entry in entries]
    messages = _messages(entries)
    times = read_times(own_times, _list(record.get("timestamps") or [], '"timestamps"')) if timed else []
    gold = read_gold(record, messages)
    if _is_anthropic(messages):
        # The engine would take each result for a user's turn, and part it from its call.
        originals, messages = messages, anthropic.to_chat(messages)
        # A message with several results becomes several messages, which share its time.
        times = [time for time, each in zip(times, originals, strict=False) for _ in anthropic.to_chat([each])]
    if record.get("system") and not (messages and messages[0]["role"] in ("system", "developer")):
        messages.insert(0, {"role": "system", "content": record["system"]})
        times = times[:1] + times
    tools = [_tool(tool) for tool in _list(record.get("tools") or record.get("functions") or [], '"tools"')]
    name = record.get("id")
    return Conversation(str(number if name is None else name), place, messages, times, tools or None, gold, bytes_read)


def _is_anthropic(messages: list[Message]) -> bool:
    """LangChain's exports keep the blocks beside chat's own calls, and are chat."""
    if any(message["role"] == "tool" or message.get("tool_calls") for message in messages):
        return False
    parts = (part for message in messages if isinstance(message.get("content"), list) for part in message["content"])
    return any(isinstance(part, dict) and part.get("type") in ("tool_use", "tool_result") for part in parts)


def _list(value: object, what: str) -> list[Any]:
    value = _unquoted(value, what)
    if not isinstance(value, list):
        raise CommandError(f"{what} must be a list")
    return value


def _unquoted(value: object, what: str) -> object:
    """Data sets with flat columns keep nested values as JSON inside a string."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise CommandError(f"{what} is text that is not valid JSON") from None


def _tool(tool: object) -> object:
    if not isinstance(tool, dict) or "name" not in tool or "type" in tool:
        return tool
    function = {"parameters" if key == "input_schema" else key: value for key, value in tool.items()}
    return {"type": "function", "function": function}


def _messages(entries: list[Any]) -> list[Message]:
    messages: list[Message] = []
    unanswered: list[Message] = []
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict):
            raise CommandError(f"message {index} must be an object with a role and content")
        message = entry if "role" in entry else _from_sharegpt(entry, index)
        if not isinstance(message["role"], str):
            raise CommandError(f'message {index} needs a "role" that is text')
        role = message["role"].strip().lower()
        message["role"] = _ROLES.get(role, role)
        if role == "function_call":
            message.update(role="assistant", content=None, tool_calls=_calls(message.get("content"), index))
        elif message.get("function_call") and not message.get("tool_calls"):
            message["tool_calls"] = _calls(message.pop("function_call"), index)
        if message["role"] == "assistant":
            unanswered = _numbered(message.get("tool_calls"), index)
        elif message["role"] == "tool":
            _pair(message, unanswered)
        messages.append(message)
    return messages


def _numbered(calls: object, index: int) -> list[Message]:
    """Gives calls an id. ShareGPT, most training sets and OpenAI's older `function_call` have none."""
    listed = [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []
    for number, call in enumerate(listed):
        if call.get("id") is None:
            call["id"] = f"call{index:03}{number:02}"
    return listed


def _pair(result: Message, unanswered: list[Message]) -> None:
    """A result without an id answers the first open call of the function that it names, or else the first of all."""
    if result.get("tool_call_id") is None:
        functions = ((call, call.get("function")) for call in unanswered)
        named = [call for call, own in functions if isinstance(own, dict) and own.get("name") == result.get("name")]
        candidates = named or unanswered
    else:
        candidates = [call for call in unanswered if call["id"] == result["tool_call_id"]]
    if candidates:
        result["tool_call_id"] = candidates[0]["id"]
        unanswered.remove(candidates[0])


def _from_sharegpt(entry: Message, index: int) -> Message:
    if "from" in entry and "value" not in entry:
        raise CommandError(f'message {index} has "from" but no "value"')
    rest = {key: entry[key] for key in ("name", "tool_calls", "tool_call_id") if entry.get(key)}
    return {"role": entry.get("from"), "content": entry.get("value"), **rest}


def _calls(value: object, index: int) -> list[Message]:
    value = _unquoted(value, f"the function call in message {index}")
    calls = []
    for call in value if isinstance(value, list) else [value]:
        if not isinstance(call, dict) or "name" not in call:
            raise CommandError(f'the function call in message {index} needs a "name"')
        arguments = call.get("arguments", {})
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        calls.append({"type": "function", "function": {"name": call["name"], "arguments": text}})
    return calls
