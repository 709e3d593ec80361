"""The two settings about slots: which facts to look for, and how long to keep them."""

import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ctxmode._settings import checks as check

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
