"""Reads how many input tokens a provider reported, from any of the forms that replies have."""

from collections.abc import Mapping

from ctxmode._settings import checks

#: Anthropic reports cached input apart from the rest. OpenAI's two APIs have a total, under the first two names.
_PARTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def input_tokens(usage: object) -> int:
    def field(name: str) -> object:
        return usage.get(name) if isinstance(usage, Mapping) else getattr(usage, name, None)

    counts = [field("prompt_tokens")] if field("prompt_tokens") is not None else [field(name) for name in _PARTS]
    if all(count is None for count in counts):
        counts = [usage]
    return sum(checks.whole("usage, or its count of input tokens,", count) for count in counts if count is not None)
