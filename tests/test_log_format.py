"""A stored log opens in every later release and under other settings, and one that cannot be read says so.

`fixtures/log-format-1.msgpack` holds a log and its checkpoint as the first release wrote them, with what that release
read from them. Never make it again: a new format gets a new file beside it.
"""

import re
from pathlib import Path

import msgpack
import pytest
from chat import assistant, play, rounds, said, user
from spies import texts

from ctxmode import ContextManager, LogError, LogVersionError
from ctxmode.stores import Key, open_store

ROOT = Path(__file__).parents[1]
STORED = msgpack.unpackb((ROOT / "tests/fixtures/log-format-1.msgpack").read_bytes())
KEY = Key("default", "u", "s")


def manager_of(records=STORED["records"], checkpoint=None):
    store, covered = open_store(), STORED["covered"]
    store.append(KEY, STORED["log_id"], 0, records[:covered], None, checkpoint)
    store.append(KEY, STORED["log_id"], covered, records[covered:], None)
    return ContextManager(store=store, **STORED["settings"])


def with_record(at, record):
    return [*STORED["records"][:at], record, *STORED["records"][at + 1 :]]


def flipped(record, at):
    return record[:at] + bytes([record[at] ^ 1]) + record[at + 1 :]


@pytest.mark.parametrize("checkpoint", [None, STORED["checkpoint"]], ids=["records", "checkpoint"])
def test_the_first_releases_log_opens_and_goes_on(checkpoint):
    manager = manager_of(checkpoint=checkpoint)
    assert manager.snapshot(STORED["request_id"]).prompt.messages == STORED["prompt"]
    session = manager.session("u", "s")
    assert [[entry.key, entry.value, entry.status] for entry in session.slots.entries()] == STORED["slots"]
    session.add(assistant("Zanzibar."))
    assert "A123" in said([*play(session, rounds(20))][-1])
    assert session.messages() == [*STORED["messages"], assistant("Zanzibar."), *rounds(20)]
    assert manager.stats()["checkpoints_unreadable"] == 0


def test_the_fixture_and_the_page_have_every_kind_of_event():
    events = [event for record in map(msgpack.unpackb, STORED["records"]) if len(record) == 4 for event in record[2]]
    kinds = {event if isinstance(event, str) else next(iter(event)) for event in events}
    source = (ROOT / "rust/core/src/log/format1.rs").read_text("utf-8")
    variants = re.findall(r"^    ([A-Z]\w+)", source.partition("pub enum Event {")[2].partition("\n}")[0], re.MULTILINE)
    assert kinds == {re.sub(r"\B([A-Z])", r"_\1", name).lower() for name in variants}
    page = (ROOT / "docs/log-format.md").read_text("utf-8")
    assert [kind for kind in kinds if f"| `{kind}` |" not in page] == []


def test_a_newer_format_asks_for_an_upgrade():
    newer = msgpack.packb([3, {"anything": "else"}, 0])
    for manager in (manager_of([*STORED["records"], newer]), manager_of(with_record(0, newer), newer)):
        before = manager.settings.store.read(KEY, STORED["log_id"], 0)
        session = manager.session("u", "s")
        for call in (session.prompt, session.messages, session.reset, lambda: session.add(user("hello"))):  # noqa: B023
            with pytest.raises(LogVersionError, match=r"newer release.*format 3.*upgrade"):
                call()
        assert manager.settings.store.read(KEY, STORED["log_id"], 0) == before


def test_a_setting_that_is_not_set_is_not_stored():
    store = open_store()
    ContextManager(store=store).session("u", "s").add(user("hello"))
    _, header, _ = msgpack.unpackb(store.read(KEY, None, 0).records[0])
    assert header["settings"].keys() == {"budget", "strategy", "defuse"}


@pytest.mark.parametrize("at", [0, 7, len(STORED["records"]) - 1])
def test_a_damaged_record_is_an_error_and_resets_nothing(at):
    record = STORED["records"][at]
    for damaged in (b"", record[:-1], record + b"\0", flipped(record, 0), flipped(record, len(record) // 2)):
        manager = manager_of(with_record(at, damaged))
        session = manager.session("u", "s")
        for call in (session.prompt, session.messages, session.reset, lambda: session.add(user("hello"))):  # noqa: B023
            with pytest.raises(LogError, match="damaged"):
                call()
        assert manager.settings.store.read(KEY, None, 0).records == with_record(at, damaged)
        session.delete()
        assert texts(session) == []


def test_a_damaged_checkpoint_gives_way_to_the_records():
    manager = manager_of(checkpoint=flipped(STORED["checkpoint"], 100))
    assert manager.session("u", "s").messages() == STORED["messages"]
    assert manager.stats()["checkpoints_unreadable"] == 1


@pytest.mark.parametrize("changed", [{"system": "Another."}, {"budget": 200}, {"model": "gpt-4"}])
@pytest.mark.parametrize("length", [3, 80])
def test_other_settings_start_an_epoch(tmp_path, changed, length):
    settings = {"store": f"sqlite:///{tmp_path}/logs?synchronous=normal", "system": "One.", "budget": 600}
    with ContextManager(**settings) as old, ContextManager(**settings | changed) as new:
        *_, before = play(old.session("u", "s"), rounds(length))
        after = new.session("u", "s").prompt()
        assert after.epoch == before.epoch + 1
        assert after.tokens <= new.settings.budget
        assert after.messages[0]["content"] == new.settings.system
        assert new.session("u", "s").messages() == rounds(length)
        assert new.snapshot(before.request_id).prompt.messages == before.messages
