"""Counts what a manager does, and logs it. `docs/observability.md` says what each count means.

What changes on every turn is added up in the core. The rest is rare, and is kept here under a lock. A log record has
ids and counts, and text only if the setting `log_text` asks for it.
"""

import json
import logging
import threading

from ctxmode import _core, _fork, _ids
from ctxmode._prompt import Prompt
from ctxmode._settings import Settings
from ctxmode.stores import Key

logger = logging.getLogger("ctxmode")

HOOKS = ("summarizer", "extractor", "embedder")
#: What `count` is called with. Each is in `read` from the start, so that a reader need not ask whether it is.
EVENTS = (
    "conflicts",
    "checkpoints_unreadable",
    "renewals_failed",
    "archived",
    "archive_failed",
    "restored",
    "sweeps_failed",
    "summaries_accepted",
    "summaries_repaired",
    "summaries_empty",
    "summaries_oversized",
    "guard_repairs",
    "hook_results_stale",
    "hook_results_lost",
    "hook_jobs_dropped",
    "embedder_late",
)
_OF_A_HOOK = ("ok", "error", "timeout", "seconds", "max_seconds")
_NAMES = ("compactions", "rule_hits", *EVENTS, *(f"{hook}_{name}" for hook in HOOKS for name in _OF_A_HOOK))


class Stats:
    def __init__(self, settings: Settings) -> None:
        self.namespace = settings.namespace
        self._log_text = settings.log_text
        self._lock = threading.Lock()
        self._start()
        _fork.watch(self)
        self._metrics = None
        if settings.metrics:
            from ctxmode import _metrics

            self._metrics = _metrics.export(self, settings.metrics)

    def count(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[name] = self._counts.get(name, 0) + amount

    def hook(self, kind: str, outcome: str, seconds: float) -> None:
        """Records one run of one of `HOOKS`, which ended "ok", in an "error" or in a "timeout"."""
        with self._lock:
            counts = self._counts
            counts[f"{kind}_{outcome}"] += 1
            counts[f"{kind}_seconds"] += seconds
            counts[f"{kind}_max_seconds"] = max(counts[f"{kind}_max_seconds"], seconds)
        if self._metrics:
            self._metrics.hook(self.namespace, kind, outcome, seconds)

    def committed(self, key: Key, log_id: bytes, context: _core.Context) -> None:
        """Records the change that made `context`, once it is in the log."""
        if notable := self._tally.add(context):
            cause, rules = notable
            for rule in rules:
                self._count_kind("rule_hits", rule)
            if cause:
                self._count_kind("compactions", cause)
                self._log(logging.INFO, key, log_id, context, cause)
                return
        if logger.isEnabledFor(logging.DEBUG):
            self._log(logging.DEBUG, key, log_id, context, None)

    def read(self) -> dict[str, float]:
        with self._lock:
            return dict[str, float](self._tally.totals()) | self._counts

    def _count_kind(self, name: str, kind: str) -> None:
        self.count(name)
        self.count(f"{name}.{kind}")

    def _log(self, level: int, key: Key, log_id: bytes, context: _core.Context, compaction: str | None) -> None:
        served = context.prompt
        if served is None or served.position != context.position or not logger.isEnabledFor(level):
            return
        prompt = Prompt(served, key, log_id[: _ids.ID_BYTES])
        fields: dict[str, object] = {
            "request_id": prompt.request_id,
            "namespace": key.namespace,
            "user": key.user,
            "session": key.session,
            "tokens": prompt.tokens,
            "reused": prompt.reused,
            "epoch": prompt.epoch,
            "layers": prompt.layers,
        }
        if compaction:
            fields["cause"] = compaction
        if self._log_text:
            fields["messages"] = prompt.messages
        # As JSON in ASCII, so that no id or text can start a line of its own.
        logger.log(
            level, "%s %s", "compaction" if compaction else "prompt", json.dumps(fields), extra={"ctxmode": fields}
        )

    def _start(self) -> None:
        self._tally = _core.Tally()
        self._counts: dict[str, float] = dict.fromkeys(_NAMES, 0)

    def _before_fork(self) -> None:
        pass

    def _in_child(self) -> None:
        # Otherwise the sum over a server's workers would have the parent's work once for each.
        self._start()
