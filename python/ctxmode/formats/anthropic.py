"""Converts between Anthropic Messages and chat messages.

A valid Anthropic conversation is unchanged by `to_chat` followed by `from_chat`. Any other chat history is adjusted to
Anthropic's rules: tool results come first, no text is blank, tool input is an object, and no call id is used twice.
"""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from ctxmode.errors import MessageError, SettingsError
from ctxmode.formats import _chat
from ctxmode.formats._call_ids import CallIds
from ctxmode.formats._chat import Json, Piece, carried, carry, need, without

if TYPE_CHECKING:
    from ctxmode import Prompt

__all__ = ["from_chat", "request", "to_chat"]

_FORM = "anthropic"
_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^;,]+)*?;base64,")
_NOT_IN_ID = re.compile(r"[^A-Za-z0-9_-]")


def to_chat(messages: Iterable[object], *, system: str | Iterable[object] | None = None) -> list[Json]:
    """Converts Anthropic messages, or one reply of the SDK, to chat messages for `session.add` or `session.sync`."""
    chat: list[Json] = []
    if system is not None:
        chat.append({"role": "system", "content": _content_in({"content": system})})
    for index, message in enumerate(_chat.listed(messages)):
        with _chat.located("message", index):
            first, *rest = _message_in(_chat.plain(message))
        follows_results = bool(chat) and chat[-1]["role"] == "tool" and first["role"] in ("tool", "user")
        chat += [carry(first, _FORM, apart=follows_results), *rest]
    return chat


def from_chat(messages: Iterable[object]) -> Json:
    """Converts chat messages to the `messages` of an Anthropic request and, if they open with one, its `system`."""
    system: list[Json] = []
    turns: list[Json] = []
    ids = CallIds()
    after_result = False
    for index, value in enumerate(_chat.listed(messages)):
        with _chat.located("message", index):
            message = _chat.plain(value)
            role, extras = need(message, "role", str), carried(message, _FORM)
            if role in _chat.SYSTEM_ROLES and not turns and not extras.get("inline"):
                system.append({"content": _content_out(message)})
            elif turn := _message_out(message, ids):
                if after_result and turn["role"] == "user" and not extras.get("apart"):
                    turns[-1]["content"] += _chat.parts_of(turn)
                else:
                    turns.append(turn)
                after_result = role == "tool"
    system = [message for message in system if message["content"]]
    if len(system) > 1:
        return {"system": [block for message in system for block in _chat.parts_of(message)], "messages": turns}
    return {"system": system[0]["content"], "messages": turns} if system else {"messages": turns}


def request(prompt: "Prompt", *, cache: Literal["5m", "1h"] | None = "5m") -> Json:
    """Returns `system`, `tools` and `messages` for `client.messages.create`.

    `cache` is the lifetime of the cache breakpoints that this adds. Breakpoints already in the history are removed,
    because they would soon exceed the limit of four. With None, none are added or removed.
    """
    if cache not in ("5m", "1h", None):
        raise SettingsError(f'cache must be "5m", "1h" or None, not {cache!r}')
    body = from_chat(prompt.messages)
    if prompt.tools:
        body["tools"] = [_tool_out(tool) for tool in prompt.tools]
    if cache:
        _place_breakpoints(body, {"type": "ephemeral"} if cache == "5m" else {"type": "ephemeral", "ttl": cache})
    return body


def _message_in(message: Json) -> list[Json]:
    role, content = need(message, "role", str), _content_in(message)
    if role not in ("user", "assistant", "system"):
        raise MessageError("`role` must be user, assistant or system")
    if role == "system" or isinstance(content, str):
        return [carry({"role": role, "content": content}, _FORM, inline=role == "system")]
    if role == "assistant":
        pieces = [_piece_in(block) for block in content]
        if all(piece.kind == "part" for piece in pieces):
            return [{"role": role, "content": content}]
        return [_chat.assistant(pieces, _FORM)]
    results = [_result_in(block) for block in content if block["type"] == "tool_result"]
    rest = [block for block in content if block["type"] != "tool_result"]
    return [*results, {"role": role, "content": rest}] if rest or not results else results


def _content_in(message: Json) -> str | list[Json]:
    content = need(message, "content", str, list, tuple)
    return content if isinstance(content, str) else [_block_in(block) for block in _chat.parts_of(message)]


def _block_in(block: Json) -> Json:
    if need(block, "type", str) != "image":
        return block
    match need(block, "source", dict):
        case {"type": "base64", "media_type": media_type, "data": data}:
            url = f"data:{media_type};base64,{data}"
        case {"type": "url", "url": str(url)}:
            pass
        case _:
            return block
    return carry({"type": "image_url", "image_url": {"url": url}}, _FORM, fields=without(block, "type", "source"))


def _piece_in(block: Json) -> Piece:
    if block["type"] in _chat.THINKING_PARTS:
        return Piece("reasoning", block, need(block, "thinking", str) if block["type"] == "thinking" else "")
    if block["type"] != "tool_use":
        return Piece("part", block)
    call = _chat.tool_call(need(block, "id", str), need(block, "name", str), _chat.encode(need(block, "input", dict)))
    return Piece("call", carry(call, _FORM, fields=without(block, "type", "id", "name", "input")))


def _result_in(block: Json) -> Json:
    bare = block.get("content") is None
    content = "" if bare else _content_in(block)
    result = {"role": "tool", "tool_call_id": need(block, "tool_use_id", str), "content": content}
    return carry(result, _FORM, bare=bare, fields=without(block, "type", "tool_use_id", "content"))


def _message_out(message: Json, ids: CallIds) -> Json | None:
    role, extras = message["role"], carried(message, _FORM)
    if role == "assistant":
        return _reply_out(message, ids)
    if role not in ("user", "tool", *_chat.SYSTEM_ROLES):
        raise MessageError("`role` must be system, developer, user, assistant or tool")
    content = _content_out(message)
    if role == "tool":
        result: Json = {"type": "tool_result", "tool_use_id": ids.result(need(message, "tool_call_id", str))}
        if content or not extras.get("bare"):
            result["content"] = content
        return {"role": "user", "content": [result | extras.get("fields", {})]}
    # Only some models accept a system message after the first turn, so the role is kept only if the message came from
    # Anthropic's format with it. A blank turn cannot be left out, because the request could then end with the last
    # reply, which the model would continue.
    return {"role": "system" if extras.get("inline") else "user", "content": content or "(empty)"}


def _reply_out(message: Json, ids: CallIds) -> Json | None:
    ids.new_reply()
    blocks: list[Json] = []
    for kind, value, _ in _chat.pieces_of(message, _FORM):
        if kind == "call":
            call_id, name, arguments = _chat.call_fields(value)
            issued = ids.call(call_id, _NOT_IN_ID.sub("_", call_id) or "call")
            use = {"type": "tool_use", "id": issued, "name": name, "input": _chat.argument_object(arguments)}
            blocks.append(use | carried(value, _FORM).get("fields", {}))
        elif block := _block_out(value):
            blocks.append(block)
    if not blocks:
        return None
    content = message.get("content")
    return {"role": "assistant", "content": content if blocks == [{"type": "text", "text": content}] else blocks}


def _content_out(message: Json) -> str | list[Json]:
    if isinstance(content := message.get("content"), str):
        return content if content.strip() else ""
    return [block for part in _chat.parts_of(message) if (block := _block_out(part))]


def _block_out(part: Json) -> Json | None:
    match part.get("type"):
        case "text":
            return without(part, _chat.FIELD) if need(part, "text", str).strip() else None
        case "refusal":
            return _block_out(_chat.text_part(need(part, "refusal", str)))
        case "image_url":
            source = _source(need(need(part, "image_url", dict), "url", str))
            fields: Json = carried(part, _FORM).get("fields", {})
            return {"type": "image", "source": source} | fields
        case "file" | "input_file":
            file = need(part, "file", dict) if part["type"] == "file" else part
            location = file.get("file_data") or file.get("file_url")
            if not isinstance(location, str):
                raise MessageError("Anthropic cannot read a file by its OpenAI id; give `file_data`")
            title = {"title": file["filename"]} if file.get("filename") else {}
            return {"type": "document", "source": _source(location)} | title
        case "input_audio" | "input_image":
            raise MessageError(f"Anthropic has no block for this `{part['type']}` part")
        case _chat.ITEM_PART:
            return None
    return without(part, _chat.FIELD)


def _source(url: str) -> Json:
    if header := _DATA_URL.match(url):
        return {"type": "base64", "media_type": header[1], "data": url[header.end() :]}
    return {"type": "url", "url": url}


def _tool_out(tool: Json) -> Json:
    if "custom" in tool:
        text = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
        return without(need(tool, "custom", dict), "format") | {"input_schema": text}
    if "input_schema" in tool or (function := _chat.function_of(tool)) is None:
        return tool
    return without(function, "parameters") | {"input_schema": function["parameters"]}


def _place_breakpoints(body: Json, mark: Json) -> None:
    """Sets cache breakpoints after the preamble, at the end of the request, and where the previous request ended.

    The last is needed because Anthropic looks only 20 blocks back from a breakpoint for a cached prefix, and one round
    of parallel calls can add more than that.
    """
    if "tools" in body:
        body["tools"] = [without(tool, "cache_control") for tool in body["tools"]]
    if "system" in body:
        body["system"] = _unmarked({"content": body["system"]})
    turns = body["messages"]
    for turn in turns:
        turn["content"] = _unmarked(turn)
    last_reply = max((index for index, turn in enumerate(turns) if turn["role"] == "assistant"), default=0)
    tails = [turn["content"] for turn in (*turns[:last_reply][-1:], *turns[-1:])]
    for blocks in (body.get("system") or body.get("tools", []), *tails):
        markable = [b for b in blocks if b.get("type") not in _chat.THINKING_PARTS and not b.get("defer_loading")]
        if markable:
            markable[-1]["cache_control"] = dict(mark)


def _unmarked(holder: Json) -> list[Json]:
    blocks = [without(block, "cache_control") for block in _chat.parts_of(holder)]
    for block in blocks:
        if block.get("type") in ("tool_result", "search_result") and isinstance(block.get("content"), list):
            block["content"] = _unmarked(block)
    return blocks
