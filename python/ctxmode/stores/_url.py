"""Reads the options in a store's URL. No error repeats the URL, which may hold a password."""

import math
from collections.abc import Collection
from urllib.parse import parse_qsl

from ctxmode.errors import SettingsError


def options(url: str, known: Collection[str]) -> dict[str, str]:
    """The URL's query, which may only have `known` names."""
    found = dict(parse_qsl(url.partition("?")[2], keep_blank_values=True))
    if unknown := found.keys() - known:
        raise SettingsError(f"the store's URL has the unknown option {min(unknown)!r}; it takes {', '.join(known)}")
    return found


def positive(name: str, value: str | float) -> float:
    """The value of an option that is a size or a time."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 < number < math.inf:
        raise SettingsError(f"the store's {name} must be a positive number")
    return number
