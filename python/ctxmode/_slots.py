"""A session's slots."""

from ctxmode._log import Log


class Slots:
    def __init__(self, log: Log) -> None:
        self._log = log


class AsyncSlots:
    def __init__(self, log: Log) -> None:
        self._log = log
