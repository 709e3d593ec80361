"""Writes a key as text that no other key has.

Each id is percent-encoded UTF-8, so the text is ASCII with no separator, wildcard, brace or NUL inside an id.
"""

from urllib.parse import quote, unquote

from ctxmode.stores._protocol import Key


def encode(*ids: str) -> str:
    """The name of a key, or of its leading ids. A name starts with that of its leading ids and a colon."""
    return ":".join([quote(part, safe="", errors="surrogatepass") for part in ids])


def decode(name: str) -> Key:
    """The key that has this name."""
    return Key(*(unquote(part, errors="surrogatepass") for part in name.split(":")))
