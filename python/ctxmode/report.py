"""Deprecated. These names serve the command's `--html` page, and were never meant for applications."""

import warnings

from ctxmode.cli._report import Page, Timeline, gaps, shared_length

__all__ = ["Page", "Timeline", "gaps", "shared_length"]

warnings.warn("ctxmode.report is deprecated: use the command's --html option", DeprecationWarning, stacklevel=2)
