"""Exports the counts as OpenTelemetry metrics. The collector reads them when it exports, so a turn costs no more."""

import weakref
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from ctxmode._observe.stats import EVENTS, Stats
from ctxmode.errors import SettingsError

try:
    from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation, get_meter_provider
except ImportError:
    raise SettingsError("metrics needs OpenTelemetry: install ctxmode with the extra [otel]") from None

#: Each counter's unit, its description, and the attribute that tells its kinds apart.
_COUNTERS = {
    "messages": ("{message}", "Messages added", None),
    "rounds": ("{round}", "User messages added", None),
    "prompts": ("{prompt}", "Prompts made", None),
    "epochs": ("{prompt}", "Prompts that could not extend the one before", None),
    "prompt_rounds": ("{round}", "Rounds that those prompts had verbatim", None),
    "tokens": ("{token}", "Tokens of those prompts", "layer"),
    "reused_tokens": ("{token}", "Leading tokens shared with the session's previous prompt", None),
    "compactions": ("{compaction}", "Compactions", "cause"),
    "rule_hits": ("{change}", "Changes to slots", "rule"),
    "events": ("{event}", "Conflicts, and the results of hooks, the guard and the archive", "event"),
}
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """The instruments of one provider. Its managers share them, because the SDK ignores a second one of a name."""

    def __init__(self, provider: MeterProvider) -> None:
        # Kept after their managers are gone, because a counter must not go down.
        self.sources: list[Stats] = []
        meter = provider.get_meter("ctxmode")
        for name, (unit, description, attribute) in _COUNTERS.items():
            callback = partial(_observe, self.sources, name, attribute)
            meter.create_observable_counter(f"ctxmode.{name}", [callback], unit, description)
        self._durations = meter.create_histogram(
            "ctxmode.hook.duration", "s", "How long hooks ran", explicit_bucket_boundaries_advisory=_SECONDS
        )

    def hook(self, namespace: str, kind: str, outcome: str, seconds: float) -> None:
        self._durations.record(seconds, {"namespace": namespace, "hook": kind, "outcome": outcome})


_of_provider: "weakref.WeakKeyDictionary[MeterProvider, Metrics]" = weakref.WeakKeyDictionary()
#: The global provider is a proxy until the application sets one, which then takes over the proxy's instruments.
_of_global: Metrics | None = None


def export(stats: Stats, provider: object) -> None:
    """Reports `stats` from now on. `provider` is a `MeterProvider`, or True for the global one."""
    global _of_global
    provider = get_meter_provider() if provider is True else provider
    if not isinstance(provider, MeterProvider):
        raise SettingsError(f"metrics must be true, false or a MeterProvider, not {type(provider).__name__}")
    is_global = provider is get_meter_provider()
    metrics = _of_provider.get(provider) or (_of_global if is_global else None) or Metrics(provider)
    _of_provider[provider] = metrics
    if is_global:
        _of_global = metrics
    metrics.sources.append(stats)
    stats.on_hook = partial(metrics.hook, stats.namespace)


def _observe(sources: list[Stats], counter: str, attribute: str | None, _: CallbackOptions) -> Iterator[Observation]:
    totals: defaultdict[tuple[str, str], float] = defaultdict(int)
    for stats in sources:
        for name, value in stats.read().items():
            group, _dot, kind = (f"events.{name}" if name in EVENTS else name).partition(".")
            if group == counter and bool(kind) == bool(attribute):
                totals[stats.namespace, kind] += value
    for (namespace, kind), value in totals.items():
        yield Observation(value, {"namespace": namespace} | ({attribute: kind} if attribute else {}))
