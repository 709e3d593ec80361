"""Reads when the messages of a conversation were sent. Times are Unix milliseconds."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from ._errors import CommandError

FIELDS = ("timestamp", "created_at", "create_time", "time")
#: As seconds this is in the year 5138, and as milliseconds in 1973, so a larger number is milliseconds.
_LEAST_MILLIS = 1e11
_NUMBER = re.compile(r"\d+(\.\d+)?(E\+?\d+)?")
# A time of day is required, because a bare date cannot say whether a cache has expired.
_ISO = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?)(?:[.,](\d+))? ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)?")


def take_time(message: dict[str, Any]) -> object:
    """Removes a message's time fields, which no model is to see, and returns the first that has a value."""
    values = [message.pop(field, None) for field in FIELDS]
    return next((value for value in values if not _is_blank(value)), None)


def read_times(own: Sequence[object], listed: Sequence[object]) -> list[int]:
    """A time for each message, or an empty list if none has one.

    `own` has what `take_time` found in each message, and `listed` is the conversation's `timestamps`. A message without
    a time takes the one before it, and those at the start take the first.
    """
    if listed and len(listed) != len(own):
        raise CommandError(f'"timestamps" needs one item for each of the {len(own)} messages, but has {len(listed)}')
    times: list[int] = []
    for index, value in enumerate(own):
        place = f"the time of message {index}"
        if value is None and listed:
            value, place = listed[index], f'item {index} of "timestamps"'
        if _is_blank(value):
            times += times[-1:]
        elif (millis := _millis(value)) is None:
            raise CommandError(
                f"{place} is {json.dumps(value)[:60]}; write it in ISO 8601, such as 2025-03-01T09:30:00Z, "
                "or as Unix seconds or milliseconds"
            )
        else:
            times += [millis] * (index + 1 - len(times))
    return times


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _millis(value: object) -> int | None:
    if isinstance(value, str):
        text = value.strip().upper()
        if not _NUMBER.fullmatch(text):
            return _from_iso(text)
        value = float(text)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1000 * _LEAST_MILLIS:
        return None
    return round(value if value >= _LEAST_MILLIS else value * 1000)


def _from_iso(text: str) -> int | None:
    """Python 3.10 reads only the forms that it writes, so the fraction and the zone are first taken apart."""
    if not (found := _ISO.fullmatch(text)):
        return None
    clock, fraction, hours, minutes = found.groups()
    try:
        moment = datetime.fromisoformat(f"{clock}{hours or '+00'}:{minutes or '00'}")
    except ValueError:
        return None
    return round(1000 * (moment.timestamp() + float(f"0.{fraction or 0}"))) if moment.year >= 1970 else None
