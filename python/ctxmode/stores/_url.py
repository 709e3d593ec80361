"""Reads the options in a store's URL. No error repeats the URL, which may hold a password."""

import math
import re
from collections.abc import Collection
from urllib.parse import parse_qsl, unquote

from ctxmode.errors import SettingsError


def options(url: str, known: Collection[str]) -> dict[str, str]:
    """Parses the URL's query, and refuses any name that is not in `known`."""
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


def take(url: str, defaults: dict[str, float]) -> tuple[str, dict[str, float]]:
    """Splits off the options named in `defaults`. The rest of the URL is left as it is, for the client to read."""
    address, _, query = url.partition("?")
    taken, kept = dict(defaults), []
    for option in filter(None, query.split("&")):
        name, _, value = option.partition("=")
        if name in defaults:
            taken[name] = positive(name, value)
        else:
            kept.append(option)
    return f"{address}?{'&'.join(kept)}" if kept else address, taken


def without_passwords(text: str, url: str) -> str:
    """Masks the URL's passwords in a client's error message."""
    user_info = url.partition("://")[2].rpartition("@")[0]
    passwords = [user_info.partition(":")[2], *re.findall(r"password=([^&]*)", url)]
    # If a password has an unescaped delimiter, a client may report its pieces as a host, a port or a path.
    parts = {part for password in passwords for part in (unquote(password), *re.split("[@/?#:]", password)) if part}
    for part in sorted(parts, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(part)}(?!\w)", "***", text)
    return text
