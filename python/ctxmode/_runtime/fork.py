"""Keeps locks and connections usable across `fork`.

A child process has only the thread that forked, so a lock that another thread held would never be released. It also
shares its parent's sockets, so the two processes' requests would be mixed on one connection. An object that is passed
to `watch` has its lock taken before each fork, and is told when it finds itself in a child.
"""

import os
import threading
import weakref
from functools import partial
from typing import Protocol

from ctxmode import _core


class Forkable(Protocol):
    """An object whose state is guarded by `_lock`. No other watched lock may be taken while this one is held."""

    _lock: threading.Lock

    def _before_fork(self) -> None:
        """Runs in the parent, with the lock held."""

    def _in_child(self) -> None:
        """Runs in the child, with the lock held."""


_watched: "weakref.WeakSet[Forkable]" = weakref.WeakSet()
_watched_lock = threading.Lock()
_held: list[Forkable] = []


def watch(owner: Forkable) -> None:
    """Makes every fork wait for `owner`'s lock and call its fork methods, for as long as `owner` is alive."""
    with _watched_lock:
        _watched.add(owner)


def _before() -> None:
    _watched_lock.acquire()
    for owner in _watched:
        owner._lock.acquire()
        _held.append(owner)
        owner._before_fork()


def _release() -> None:
    while _held:
        _held.pop()._lock.release()
    _watched_lock.release()


def _in_child() -> None:
    for owner in _held:
        owner._in_child()
    _release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_release, after_in_child=_in_child)
    os.register_at_fork(
        before=_core.before_fork,
        after_in_parent=partial(_core.after_fork, False),
        after_in_child=partial(_core.after_fork, True),
    )
