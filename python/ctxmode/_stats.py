"""Counts what a manager does."""

from collections import Counter

from ctxmode import _core
from ctxmode.stores import Key


class Stats:
    def __init__(self, engine: _core.Engine, namespace: str) -> None:
        self._counts: Counter[str] = Counter()

    def count(self, name: str, amount: int = 1) -> None:
        self._counts[name] += amount

    def hook(self, kind: str, outcome: str, seconds: float) -> None:
        """Records one run of the summarizer, the extractor or the embedder."""
        self.count(f"{kind}_{outcome}")

    def committed(self, key: Key, before: _core.Context, after: _core.Context) -> None:
        """Records a change that reached the log."""
        self.count("commits")

    def read(self) -> dict[str, float]:
        return dict(self._counts)
