"""What the fork server loads once, so that a worker that was killed is replaced at once."""

import ctypes
import gc

import numpy  # noqa: F401
from models import qwen

from ctxmode import ContextManager
from ctxmode.stores import open_store

from . import faults  # noqa: F401

# This imports each store's client, and connects to nothing.
for url in ("redis://", "postgresql://"):
    open_store(url)

with ContextManager(qwen(), budget=100) as manager:
    manager.fit([{"role": "user", "content": "Hello"}])

gc.collect()
gc.freeze()

# glibc keeps what the loading has freed resident, and a leak could fill all of that without growing the process.
if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
    trim(0)
