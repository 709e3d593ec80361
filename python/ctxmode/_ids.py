"""A request id names a position in one log: `req_`, the log's key and id in base64, a dot, and the position."""

import base64
import json
from typing import NamedTuple

from ctxmode.stores import Key

PREFIX = "req_"
#: A log's id has this many random bytes. One that came back from the archive has more after them.
ID_BYTES = 8
NO_ID = bytes(ID_BYTES)


class Place(NamedTuple):
    key: Key
    log_id: bytes
    position: int


def encode(place: Place) -> str:
    names = json.dumps(place.key[:3], separators=(",", ":")).encode()
    return f"{PREFIX}{base64.urlsafe_b64encode(place.log_id + names).rstrip(b'=').decode()}.{place.position}"


def decode(request_id: str) -> Place | None:
    """The place, if this is an id that ctxmode issued."""
    body, _, position = request_id.removeprefix(PREFIX).partition(".")
    try:
        packed = base64.urlsafe_b64decode(body + "==")
        namespace, user, session = map(str, json.loads(packed[ID_BYTES:]))
        place = Place(Key(namespace, user, session), packed[:ID_BYTES], int(position))
    except (TypeError, ValueError, RecursionError):
        return None
    return place if place.position > 0 and encode(place) == request_id else None


def alias(namespace: str, request_id: str) -> Key:
    """The key under which a caller's own id points to the issued one."""
    return Key(namespace, "", request_id, "request")
