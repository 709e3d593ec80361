"""Writes a log record for a prompt. It has ids and counts, and conversation text only if `log_text` asks for it."""

import json
import logging

from ctxmode import _core
from ctxmode.stores import Key

logger = logging.getLogger("ctxmode")


def level_for(prompt: _core.Prompt) -> int:
    return logging.INFO if prompt.compaction else logging.DEBUG


def log_prompt(prompt: _core.Prompt, key: Key, request_id: str, with_text: bool) -> None:
    fields: dict[str, object] = {
        "request_id": request_id,
        "namespace": key.namespace,
        "user": key.user,
        "session": key.session,
        "tokens": prompt.tokens,
        "reused": prompt.reused,
        "epoch": prompt.epoch,
        "layers": prompt.layers(),
    }
    if prompt.compaction:
        fields["cause"] = prompt.compaction
    if with_text:
        fields["messages"] = prompt.messages()
    # As JSON in ASCII, so that no id or text can start a line of its own.
    kind = "compaction" if prompt.compaction else "prompt"
    logger.log(level_for(prompt), "%s %s", kind, json.dumps(fields), extra={"ctxmode": fields})
