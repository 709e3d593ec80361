"""Reads whole tool results back from the log."""

from typing import Any

from ctxmode._flow import Flow
from ctxmode._log import Log
from ctxmode.errors import NotFoundError


def read(log: Log, handle: str) -> Flow[str]:
    text = yield from log.look(lambda context: context.result(handle))
    if text is None:
        raise NotFoundError("this session has no tool result with that handle")
    return text


def answer(log: Log, call: object) -> Flow[dict[str, Any]]:
    raise NotImplementedError
