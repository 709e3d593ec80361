"""The page that `--html` writes."""

from ._page import Page
from ._timeline import Timeline, gaps, shared_length

__all__ = ["Page", "Timeline", "gaps", "shared_length"]
