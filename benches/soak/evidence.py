"""Keeps what it takes to look into a failure, since timing makes every run different and the store does not outlast it.

For the first breach of each rule, `RULE.json` has the settings, what failed, and the user's conversations with each
step that was handed out. `RULE.db` has the user's logs as they were stored, for a manager with a SQLite store to open.
"""

import json
from array import array
from contextlib import closing
from dataclasses import is_dataclass
from pathlib import Path

from ctxmode.stores import open_store

from .conversations import Conversation


def keep(stem: Path, url: str, conversations: list[Conversation], details: dict[str, object]) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    shown = ("name", "session", "origin", "acknowledged", "is_deleted", "steps", "history", "last")
    details = details | {"conversations": [{name: getattr(each, name) for name in shown} for each in conversations]}
    text = json.dumps(details, default=plain)
    stem.with_suffix(".json").write_text(text, "utf-8")
    if conversations:
        copy_logs(conversations[0].user_name, url, f"sqlite:///{stem.with_suffix('.db')}")


def plain(value: object) -> object:
    if is_dataclass(value):
        return vars(value)
    if isinstance(value, array):
        return value.tolist()
    return value.decode() if isinstance(value, bytes) else str(value)


def copy_logs(user: str, from_url: str, to_url: str) -> None:
    """The copies never expire, and keep their ids and checkpoints."""
    with closing(open_store(from_url)) as source, closing(open_store(to_url)) as target:
        for key in source.keys("default", user):
            cold = source.read(key, None, 0)
            if cold.log_id is not None:
                records = source.read(key, cold.log_id, 0).records
                target.append(key, cold.log_id, 0, records[: cold.start], None, cold.checkpoint)
                target.append(key, cold.log_id, cold.start, records[cold.start :], None)
