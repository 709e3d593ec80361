"""Counts what the calling thread does, so that a test notices a lost fast path without timing anything."""

import sys
from collections import Counter
from contextlib import contextmanager

from ctxmode import _core


@contextmanager
def counted():
    work, before = Counter(), _core.work()
    yield work
    work.update({name: amount - before[name] for name, amount in _core.work().items()})


@contextmanager
def traced():
    """The calls into the core, and the Python functions that run."""
    seen = {"c_call": [], "call": []}

    def note(frame, event, function):
        if event == "call":
            seen[event].append(frame.f_code.co_name)
        elif event == "c_call" and type(getattr(function, "__self__", None)).__module__ == _core.__name__:
            seen[event].append(function.__name__)

    sys.setprofile(note)
    try:
        yield seen
    finally:
        sys.setprofile(None)
