"""Gives a language model, on every turn, a prompt that fits, is valid, remembers, and extends the one before."""

from ctxmode._batch import Batch
from ctxmode._manager import ContextManager
from ctxmode._prompt import Prompt
from ctxmode._results import RESULT_TOOL
from ctxmode._session import AsyncSession, Session
from ctxmode._settings import Rule, Settings, Slot
from ctxmode._slots import AsyncSlots, SlotChange, SlotEntry, Slots
from ctxmode._snapshot import Snapshot
from ctxmode.errors import (
    BudgetError,
    ContextError,
    LogError,
    MessageError,
    ModelError,
    NotFoundError,
    SettingsError,
    SlotError,
    SlotPermissionError,
    StoreError,
    TemplateError,
)

__all__ = [
    "RESULT_TOOL",
    "AsyncSession",
    "AsyncSlots",
    "Batch",
    "BudgetError",
    "ContextError",
    "ContextManager",
    "LogError",
    "MessageError",
    "ModelError",
    "NotFoundError",
    "Prompt",
    "Rule",
    "Session",
    "Settings",
    "SettingsError",
    "Slot",
    "SlotChange",
    "SlotEntry",
    "SlotError",
    "SlotPermissionError",
    "Slots",
    "Snapshot",
    "StoreError",
    "TemplateError",
]
