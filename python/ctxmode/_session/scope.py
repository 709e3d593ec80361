"""The permissions of a view of the slots: its writer's name, and the keys that it may read and write.

A scope that is derived from another can only be narrower.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ctxmode.errors import SlotError, SlotPermissionError

# Writers' names that ctxmode uses itself. A rewind undoes what "extractor" and "hook" wrote, so it would also undo the
# writes of a module with one of those names.
_RESERVED = ("extractor", "hook", "rule", "carried", "app")


class Scope(NamedTuple):
    """Namespaces are stored with a final dot, so that "user." does not cover "username.x". "" covers every key."""

    writer: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]

    def may_read(self, key: str) -> bool:
        return f"{key}.".startswith(self.reads)

    def may_write(self, key: str) -> bool:
        return f"{key}.".startswith(self.writes)

    def readable(self, key: str) -> str:
        if not self.may_read(key):
            raise self._refuse("read", key, self.reads)
        return key

    def writable(self, key: str) -> str:
        if not self.may_write(key):
            raise self._refuse("write", key, self.writes)
        return key

    def check_ending(self, keys: Iterable[str]) -> None:
        # The error does not name the keys, because the module may not be allowed to read them.
        if not all(map(self.may_write, keys)):
            raise self._refuse("write", "every slot that would end with the task", self.writes)

    def narrowed(self, module: object, read: object, write: object) -> "Scope":
        if not isinstance(module, str) or not module.strip() or not module.isprintable() or "/" in module:
            raise SlotError("a module's name must be printable text without '/', and not empty")
        if module in _RESERVED:
            raise SlotError(f"the writer's name {module!r} is reserved; give the module another")
        reads, writes = _namespaces("read", read), _namespaces("write", write)
        for verb, asked, own in (("read", reads, self.reads), ("write", writes, self.writes)):
            for namespace in asked:
                if not namespace.startswith(own):
                    raise self._refuse(verb, f"{namespace}*", own)
        # A nested view's name includes its parent's, so that it cannot impersonate another module.
        writer = module if self is APPLICATION else f"{self.writer}/{module}"
        return Scope(writer, tuple(dict.fromkeys(reads + writes)), writes)

    def _refuse(self, verb: str, what: str, allowed: tuple[str, ...]) -> SlotPermissionError:
        listed = ", ".join(f"{namespace}*" for namespace in allowed) or "nothing"
        return SlotPermissionError(f"the module {self.writer!r} may not {verb} {what}; it may {verb} {listed}")


APPLICATION = Scope("app", ("",), ("",))


def _namespaces(argument: str, given: object) -> tuple[str, ...]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(_namespace(argument, name) for name in listed)


def _namespace(argument: str, name: object) -> str:
    if not isinstance(name, str):
        raise SlotError(f"{argument} must list namespaces as text, not a {type(name).__name__}")
    if name == "*":
        return ""
    stem = name.removesuffix(".*")
    if "*" in stem or any(not part or part != part.strip() for part in stem.split(".")):
        raise SlotError(f"{name!r:.60} in {argument} is not a namespace such as 'entity' or 'user.preference.*'")
    return f"{stem}."
