"""Describes prompts, snapshots and sessions as plain data, in the same way under release 1 and under later ones.

Only what release 1 had is read, so a later release is free to add a field.
"""

import hashlib
import json


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def as_text(messages):
    """Comparing JSON text also compares the order of the keys, which a provider's prefix cache depends on."""
    return [json.dumps(message, ensure_ascii=False) for message in messages]


def entries(slots):
    return [[entry.key, entry.value, entry.status, entry.turn, entry.writer] for entry in slots]


def of_prompt(prompt):
    described = {
        "messages": as_text(prompt.messages),
        "tools": as_text(prompt.tools),
        "tokens": prompt.tokens,
        "exact": prompt.exact,
        "epoch": prompt.epoch,
        "layers": {name: prompt.layers[name] for name in ("system", "slots", "summary", "turns", "notes")},
        "cache_salt": prompt.cache_salt,
    }
    if prompt.exact:
        described |= {"text": digest(prompt.text), "token_ids": digest(prompt.token_ids.tolist())}
    return described


def of_snapshot(snapshot):
    return of_prompt(snapshot.prompt) | {
        "request_id": snapshot.prompt.request_id,
        "reused": snapshot.prompt.reused,
        "time": snapshot.time.isoformat(),
        "cause": snapshot.cause,
        "summary": snapshot.summary,
        "watermarks": [snapshot.low_watermark, snapshot.high_watermark, snapshot.budget],
        "limits": {name: snapshot.limits[name] for name in ("slots", "summary", "recall", "tool_result")},
        "slots": entries(snapshot.slots),
        "missing": " ".join(f"{each.index}:{each.turn}:{each.role}:{each.reason}" for each in snapshot.missing),
        "previous": snapshot.previous,
    }


def slot_history(session, key):
    changes = session.slots.history(key)
    return [[each.time.isoformat(), each.writer, each.old, each.new, each.status, each.turn] for each in changes]


def of_session(session):
    slots = session.slots.entries()
    return {
        "messages": as_text(session.messages()),
        "active": dict(session.slots),
        "slots": entries(slots),
        "history": {key: slot_history(session, key) for key in ("task.goal", *(entry.key for entry in slots))},
    }
