"""Tells apart calls that a model gave the same id, for receivers that take an id only once."""

from collections import Counter, defaultdict, deque


class CallIds:
    """Issues an id for each call in turn. It depends only on earlier calls, so the cached prefix holds."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self._open: defaultdict[str, deque[str]] = defaultdict(deque)

    def new_reply(self) -> None:
        self._open.clear()

    def call(self, given: str, stem: str | None = None) -> str:
        """Returns `stem`, by default the given id, with a number after it if it is taken."""
        issued = stem = stem or given
        while self._uses[issued]:
            self._uses[stem] += 1
            issued = f"{stem}_{self._uses[stem]}"
        self._uses[issued] += 1
        self._open[given].append(issued)
        return issued

    def result(self, given: str) -> str:
        return self._open[given].popleft() if self._open[given] else given
