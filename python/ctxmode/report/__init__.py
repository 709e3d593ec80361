"""The page that `--html` writes. It serves the command, and is not part of the library's interface."""

from ._page import Page
from ._timeline import Timeline, gaps, shared_length

__all__ = ["Page", "Timeline", "gaps", "shared_length"]
