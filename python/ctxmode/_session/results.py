"""Reads whole tool results back from the log: for the application at once, and for the model a page at a time."""

import json
from collections.abc import Mapping
from typing import Any

from ctxmode import _core
from ctxmode._runtime.flow import Flow
from ctxmode._storage.log import Log
from ctxmode.errors import MessageError, NotFoundError

_NAME = "read_tool_result"
_USAGE = 'Give arguments such as {"handle": "result-12", "offset": 0}.'

#: A tool with which the model reads a shortened or masked result. `Session.answer_result_call` answers its calls.
RESULT_TOOL: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": _NAME,
        "description": "Reads the full text of a tool result that was shortened or is no longer shown, page by page.",
        "parameters": {
            "type": "object",
            "properties": {
                "handle": {"type": "string", "description": "The result's handle, such as result-12."},
                "offset": {"type": "integer", "description": "0, or the offset at which the last page continues."},
            },
            "required": ["handle"],
        },
    },
}


def read(log: Log, handle: str) -> Flow[str]:
    text = (yield from log.look(lambda context: context.result(handle))) if isinstance(handle, str) else None
    if text is None:
        raise NotFoundError("this session has no tool result with that handle")
    return text


def answer(log: Log, call: object) -> Flow[dict[str, Any]]:
    """A wrong call is the application's fault and raises. Wrong arguments are the model's, and it is told."""
    id, function = _field(call, "id"), _field(call, "function")
    if not isinstance(id, str) or _field(function, "name") != _NAME:
        raise MessageError(f"answer_result_call takes one item of a message's tool_calls, which calls {_NAME}")
    arguments = _parsed(_field(function, "arguments"))
    text = yield from log.look(lambda context: _page(context, arguments))
    return {"role": "tool", "tool_call_id": id, "content": text}


def _field(value: object, name: str) -> object:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _parsed(arguments: object) -> object:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return None


def _page(context: _core.Context, arguments: object) -> str:
    if not isinstance(arguments, Mapping):
        return f"Error: the arguments are not a JSON object. {_USAGE}"
    # Small models put numbers in quotes.
    handle, offset = arguments.get("handle"), _parsed(arguments.get("offset") or 0)
    if not isinstance(handle, str):
        return f"Error: the handle is missing or is not text. {_USAGE}"
    whole = context.result(handle)
    if whole is None:
        return "Error: no result has that handle. Copy it from a mark such as [shortened from result-12]."
    last = max(len(whole) - 1, 0)
    if not isinstance(offset, int | float) or not 0 <= offset <= last or offset % 1:
        return f"Error: the offset must be a whole number from 0 to {last}."
    return context.result_page(handle, int(offset)) or ""
