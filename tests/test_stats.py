"""A manager's counts, metrics and log records say what happened, and only what was committed."""

import json
import logging
import multiprocessing
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from command_line import chat
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from ctxmode import ContextManager, MessageError, Rule, SettingsError, Slot

SECRET = "my tortoise is called Biscuit"


def user(text):
    return {"role": "user", "content": text}


def talk(session, rounds):
    prompts = []
    for number, reply in enumerate(chat(rounds)[1::2]):
        session.add(user(f"It is order ZX{number // 3}, and {SECRET}."))
        prompts.append(session.prompt())
        session.add(reply)
    return prompts


def shop(**settings):
    return ContextManager(budget=700, system="Be brief.", slots=[Slot("order", pattern=r"ZX\d+")], **settings)


def test_the_counts_are_the_sums_of_the_prompts():
    manager = shop()
    prompts = talk(manager.session(), 40)
    stats = manager.stats()
    assert (stats["messages"], stats["rounds"], stats["prompts"]) == (80, 40, 40)
    assert stats["prompt_tokens"] == sum(prompt.tokens for prompt in prompts)
    assert stats["reused_tokens"] == sum(prompt.reused for prompt in prompts)
    assert stats["prompt_rounds"] == sum(m["role"] == "user" for prompt in prompts for m in prompt.messages)
    assert stats["compactions"] == stats["compactions.budget"] == prompts[-1].epoch > 0
    # A snapshot counts its layers from nothing, where a session carries them from turn to turn.
    layers = sum((Counter(manager.snapshot(prompt.request_id).prompt.layers) for prompt in prompts), Counter())
    assert layers == {name: stats[f"tokens.{name}"] for name in ("system", "slots", "summary", "turns", "notes")}
    assert manager.stats() == stats


def test_only_committed_changes_count():
    manager = ContextManager()
    session = manager.session()
    with pytest.raises(MessageError):
        session.add(user("hi"), {"role": "tool", "tool_call_id": "none", "content": "?"})
    assert not any(manager.stats().values())
    session.add(user("hi"))
    assert session.prompt() == session.prompt()
    session.fork()
    assert (manager.stats()["messages"], manager.stats()["prompts"]) == (1, 1)


def test_a_lost_race_is_a_conflict_and_its_message_counts_once(tmp_path):
    with shop(store=f"sqlite:///{tmp_path}/db") as one, shop(store=f"sqlite:///{tmp_path}/db") as other:
        first, second = one.session(id="s"), other.session(id="s")
        first.add(user("a"))
        second.add(user("b"))
        before = one.stats()["conflicts"]
        first.add(user("c"))
        assert (one.stats()["messages"], one.stats()["conflicts"] - before) == (2, 1)


def test_a_change_to_a_slot_is_a_hit_of_its_rule():
    manager = ContextManager(rules=[Rule("cart.*", action="archive")])
    slots = manager.session().slots
    for key, value in (("cart.a", "1"), ("cart.b", "2"), ("cart.b", "2"), ("color", "red")):
        slots[key] = value
    hits = {name: count for name, count in manager.stats().items() if name.startswith("rule_hits")}
    assert hits == {"rule_hits": 3, "rule_hits.cart.*": 2, "rule_hits.*": 1}


def test_no_count_is_lost_between_threads():
    manager = shop()
    with ThreadPoolExecutor(4) as pool:
        prompts = [prompt for each in pool.map(lambda _: talk(manager.session(), 30), range(8)) for prompt in each]
    stats = manager.stats()
    assert (stats["rule_hits"], stats["prompt_tokens"]) == (80, sum(prompt.tokens for prompt in prompts))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_counts_its_own_work():
    manager, forks = shop(), multiprocessing.get_context("fork")
    talk(manager.session(), 5)
    results = forks.Queue()
    child = forks.Process(target=lambda: (talk(manager.session(), 2), results.put(manager.stats())))
    child.start()
    stats = results.get(timeout=30)
    child.join()
    assert (stats["prompts"], stats["rule_hits"], manager.stats()["prompts"]) == (2, 1, 5)


def failing(*_):
    raise RuntimeError(SECRET)


def test_metrics_reach_the_sdk_from_every_manager():
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader])
    with shop(metrics=provider, summarizer=failing) as one, shop(metrics=provider, namespace="b") as other:
        talk(one.session(), 30)
        talk(other.session(), 3)
        talk(shop(metrics=provider, namespace="b").session(), 4)
        assert one.wait(30)
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {(m.name, *point.attributes.values()): point for m in scope.metrics for point in m.data.data_points}
    stats = one.stats()
    assert (points["ctxmode.prompts", "default"].value, points["ctxmode.prompts", "b"].value) == (30, 7)
    assert points["ctxmode.tokens", "default", "summary"].value == stats["tokens.summary"] > 0
    assert points["ctxmode.rule_hits", "default", "*"].value == 10
    assert points["ctxmode.events", "b", "guard_repairs"].value == 0
    assert sum(point.value for key, point in points.items() if key[0] == "ctxmode.compactions") == stats["compactions"]
    durations = points["ctxmode.hook.duration", "default", "summarizer", "error"]
    assert durations.count == stats["summarizer_error"] > stats["summarizer_ok"] == 0
    assert (durations.sum, durations.max) == pytest.approx(
        (stats["summarizer_seconds"], stats["summarizer_max_seconds"])
    )


def test_opentelemetry_is_loaded_only_when_asked_for_and_may_be_set_up_later():
    script = """
import sys
from ctxmode import ContextManager
ContextManager().stats()
assert "opentelemetry" not in sys.modules
manager = ContextManager(metrics=True)
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider, export
reader = export.InMemoryMetricReader()
metrics.set_meter_provider(MeterProvider([reader]))
for each in (manager, ContextManager(metrics=True)):
    each.session().add({"role": "user", "content": "hi"})
found = [m for scope in reader.get_metrics_data().resource_metrics[0].scope_metrics for m in scope.metrics]
print(sum(point.value for m in found if m.name == "ctxmode.messages" for point in m.data.data_points))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (result.stdout, result.stderr) == ("2\n", "")


def test_metrics_of_another_type_are_refused():
    with pytest.raises(SettingsError, match="MeterProvider"):
        ContextManager(metrics="otlp")


def test_log_records_have_ids_and_counts_and_no_text(caplog):
    caplog.set_level(logging.DEBUG, "ctxmode")
    with shop(summarizer=failing) as manager:
        prompts = talk(manager.session(user="line\nbreak"), 30)
        assert manager.wait(30)
    records = [record for record in caplog.records if hasattr(record, "ctxmode")]
    assert [(r.ctxmode["request_id"], r.ctxmode["tokens"]) for r in records] == [
        (p.request_id, p.tokens) for p in prompts
    ]
    assert sum(record.levelno == logging.INFO for record in records) == prompts[-1].epoch > 0
    assert json.loads(records[0].getMessage().removeprefix("prompt ")) == records[0].ctxmode
    assert "summarizer failed" in caplog.text
    assert not any(text in caplog.text for text in ("Biscuit", "order ZX", "line\nbreak"))


def test_text_is_logged_when_switched_on(caplog):
    caplog.set_level(logging.DEBUG, "ctxmode")
    (prompt,) = talk(shop(log_text=True).session(), 1)
    assert caplog.records[0].ctxmode["messages"] == prompt.messages
    assert SECRET in caplog.text
