"""Every setting, with its default and its check. `docs/settings.md` says what each does."""

import numbers
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from ctxmode import _checks as check
from ctxmode import _core
from ctxmode.errors import SettingsError

if TYPE_CHECKING:
    from ctxmode.hooks import Embedder, SlotExtractor, Summarizer
    from ctxmode.stores import AsyncStore, Store

Mode = Literal["stateless", "session", "persistent"]
MODES = ("stateless", "session", "persistent")
_REDACTIONS = ("phone", "card", "id", "email")
_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
_OPENING_FLAGS = r"^(\(\?[aimsux]+\))+"


@dataclass(frozen=True)
class Slot:
    """A fact to pick out of the user's messages, by a regular expression or from a list of choices.

    `choices` may also map each value to its other spellings. `description` tells a model-backed extractor what to
    look for. A compiled pattern and a numeric choice are kept as their text.
    """

    name: str
    pattern: str | re.Pattern[str] | None = None
    choices: Sequence[str | float] | Mapping[Any, Sequence[str | float]] = ()
    description: str | None = None

    def __post_init__(self) -> None:
        check.text("a slot's name", self.name)
        if isinstance(self.pattern, re.Pattern):
            source = check.text(f"the pattern of slot {self.name}", self.pattern.pattern)
            flags = "".join(letter for letter, flag in _FLAGS.items() if self.pattern.flags & flag)
            object.__setattr__(self, "pattern", f"(?{flags}){re.sub(_OPENING_FLAGS, '', source)}" if flags else source)
        for part in ("pattern", "description"):
            if getattr(self, part) is not None:
                check.text(f"the {part} of slot {self.name}", getattr(self, part))
        what, choices = f"the choices of slot {self.name}", () if self.choices is None else self.choices
        if isinstance(choices, Mapping):
            spellings = (_choices(what, other or ()) for other in choices.values())
            choices = dict(zip(_choices(what, list(choices)), spellings, strict=True))
        else:
            choices = _choices(what, choices)
        object.__setattr__(self, "choices", choices)


def _choices(what: str, given: object) -> tuple[str, ...]:
    def spelled(item: object) -> object:
        return str(item) if isinstance(item, numbers.Real) and not isinstance(item, bool) else item

    return check.texts(what, map(spelled, check.items(what, given)))


@dataclass(frozen=True)
class Rule:
    """What happens to the slots whose key matches `pattern`. The first rule that matches decides."""

    pattern: str
    action: Literal["keep", "drop", "archive"] = "keep"
    lifetime: int | Literal["task", "session", "forever"] = "session"
    decay: Literal["none", "linear", "exponential"] = "none"
    half_life: int = 20

    def __post_init__(self) -> None:
        of = f"of rule {check.text('the pattern of a rule', self.pattern)}"
        check.one_of(f"the action {of}", self.action, ("keep", "drop", "archive"))
        check.one_of(f"the decay {of}", self.decay, ("none", "linear", "exponential"))
        check.whole(f"the half_life {of}", self.half_life, 1)
        if isinstance(self.lifetime, str):
            check.one_of(f"the lifetime {of}", self.lifetime, ("task", "session", "forever"))
        else:
            check.whole(f"the lifetime {of}", self.lifetime, 1)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A manager's settings after checking. `ContextManager` takes each as a keyword argument; None is the default."""

    model: str = "gpt-4o"
    chat_template: str | None = field(default=None, repr=False)
    template_args: Mapping[str, Any] = field(default_factory=dict)
    budget: int = 4000
    context_window: int | None = None
    output_reserve: int | None = None
    system: str | None = field(default=None, repr=False)
    tools: Sequence[Mapping[str, Any]] = field(default=(), repr=False)

    strategy: Literal["layered", "window", "full"] = "layered"
    high_watermark: float = 0.75
    low_watermark: float = 0.5
    max_rounds: int | None = None
    summary_tokens: int | None = None
    slot_tokens: int | None = None
    recall_tokens: int | None = None
    tool_result_tokens: int | None = None
    tool_fields: Mapping[str, Sequence[str]] = field(default_factory=dict)
    media_tokens: int | None = None

    defuse: bool = True
    strip_reasoning: bool | None = None
    clean: bool = False
    redact: Sequence[str] = ()
    redact_patterns: Mapping[str, str] = field(default_factory=dict)
    slots: Sequence[Slot] = ()
    rules: Sequence[Rule] = ()

    summarizer: "Summarizer | None" = None
    extractor: "SlotExtractor | None" = None
    embedder: "Embedder | None" = None
    hook_timeout: float = 30.0
    hook_concurrency: int = 4

    # A URL may hold a password.
    store: "str | Store | AsyncStore | None" = field(default=None, repr=False)
    archive: "str | Store | AsyncStore | None" = field(default=None, repr=False)
    archive_policy: Literal["everything", "entities"] = "everything"
    archive_ttl: float | None = None
    cache_sessions: int | None = None
    namespace: str = "default"
    mode: Mode = "session"
    ttl: float | None = None
    routes: Mapping[str, Mode] = field(default_factory=dict)

    log_text: bool = False
    #: True for OpenTelemetry's global meter provider, or a provider.
    metrics: object = False


def _each(kind: type[Any], what: str) -> Callable[[str, object], object]:
    return lambda name, value: tuple(check.build(kind, what, item) for item in check.items(name, value))


def _values(of_value: Callable[[str, object], object]) -> Callable[[str, object], object]:
    return lambda name, value: {key: of_value(f"{name}.{key}", v) for key, v in check.mapping(name, value).items()}


def _path_or_text(name: str, value: object) -> str:
    return check.text(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def _hook(name: str, value: object) -> object:
    if not callable(value):
        raise check.refuse(name, "a function or another callable", value)
    return value


def _redactions(name: str, value: object) -> tuple[str, ...]:
    if isinstance(value, bool):
        return _REDACTIONS if value else ()
    return tuple(check.one_of(name, kind, _REDACTIONS) for kind in check.items(name, value))


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    **dict.fromkeys(("model", "chat_template"), _path_or_text),
    **dict.fromkeys(("system", "namespace"), check.text),
    **dict.fromkeys(("budget", "context_window", "max_rounds", "hook_concurrency"), partial(check.whole, least=1)),
    **dict.fromkeys(("summary_tokens", "slot_tokens", "recall_tokens", "tool_result_tokens"), check.whole),
    **dict.fromkeys(("output_reserve", "media_tokens", "cache_sessions"), check.whole),
    **dict.fromkeys(("high_watermark", "low_watermark"), partial(check.positive, most=1)),
    **dict.fromkeys(("hook_timeout", "ttl", "archive_ttl"), check.positive),
    **dict.fromkeys(("defuse", "strip_reasoning", "clean", "log_text"), check.switch),
    **dict.fromkeys(("summarizer", "extractor", "embedder"), _hook),
    **dict.fromkeys(("store", "archive", "metrics"), lambda _, value: value),
    "template_args": check.mapping,
    "tools": lambda _, value: check.tools(value),
    "strategy": partial(check.one_of, valid=("layered", "window", "full")),
    "archive_policy": partial(check.one_of, valid=("everything", "entities")),
    "tool_fields": _values(check.texts),
    "redact": _redactions,
    "redact_patterns": _values(check.text),
    "slots": _each(Slot, "slot"),
    "rules": _each(Rule, "rule"),
    "mode": partial(check.one_of, valid=MODES),
    "routes": _values(partial(check.one_of, valid=MODES)),
}


def each_checked(given: Mapping[str, object]) -> dict[str, Any]:
    """The checks that need no other setting."""
    for name in given.keys() - _CHECKS:
        raise SettingsError(f"{name!r} is not a setting; {check.nearest(name, _CHECKS)}")
    return {name: _CHECKS[name](name, value) for name, value in given.items() if value is not None}


def checked(given: Mapping[str, object]) -> Settings:
    values = each_checked(given)
    if "context_window" in values:
        window, reserve = values["context_window"], values.get("output_reserve", 0)
        if reserve >= window:
            raise SettingsError(f"output_reserve ({reserve}) leaves no room in context_window ({window})")
        if values.setdefault("budget", window - reserve) > window - reserve:
            raise SettingsError(
                f"budget ({values['budget']}) is above context_window less output_reserve ({window - reserve})"
            )
    elif "output_reserve" in values:
        raise SettingsError("output_reserve needs a context_window to be taken from")
    if "high_watermark" in values:
        values.setdefault("low_watermark", min(Settings.low_watermark, values["high_watermark"] * 2 / 3))
    settings = Settings(**values)
    if settings.low_watermark > settings.high_watermark:
        raise SettingsError(
            f"low_watermark ({settings.low_watermark}) must not be above high_watermark ({settings.high_watermark})"
        )
    if settings.archive is not None and settings.archive == settings.store != "memory://":
        raise SettingsError("archive must be another store than store")
    return settings


def for_core(settings: Settings) -> dict[str, Any]:
    """The settings in the core's form. It takes those that decide a prompt's bytes."""
    waiting = ("summarizer", "extractor", "embedder", "store", "archive", "metrics")
    return {name: value for name, value in vars(settings).items() if name not in waiting} | {
        "redact_patterns": list(settings.redact_patterns.items()),
        "slots": [asdict(slot) | {"choices": _spellings(slot)} for slot in settings.slots],
        "rules": [asdict(rule) for rule in settings.rules],
    }


def layer(system: object, tools: object) -> _core.Layer | None:
    """A session's own system prompt and tools, if it has either."""
    if system is None and tools is None:
        return None
    return _core.Layer(
        None if system is None else check.text("system", system), None if tools is None else check.tools(tools)
    )


def _spellings(slot: Slot) -> list[tuple[object, Sequence[object]]]:
    return list(slot.choices.items()) if isinstance(slot.choices, Mapping) else [(value, ()) for value in slot.choices]
