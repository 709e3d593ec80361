"""A manager's settings: their defaults and checks, the YAML file, and finding the model that they name."""

from ctxmode._settings.slots import Rule, Slot
from ctxmode._settings.values import MODES, Mode, Settings, checked, each_checked, for_core, instructions

__all__ = ["MODES", "Mode", "Rule", "Settings", "Slot", "checked", "each_checked", "for_core", "instructions"]
