"""Lets a field of a frozen dataclass be made when it is first read."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

D = TypeVar("D", bound="OnDemand")


class OnDemand:
    """A base for a dataclass with a large field that few callers read. The field must have no default."""

    def _making(self: D, name: str, make: Callable[[], object]) -> D:
        """Takes away the field's value, and leaves `make` to give it."""
        del vars(self)[name]
        vars(self)["_pending"] = name, make
        return self

    # Hidden from type checkers, which would otherwise allow any attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            pending, make = vars(self).get("_pending", (None, None))
            if name != pending:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return vars(self).setdefault(name, make())
