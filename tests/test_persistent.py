"""A user's lasting slots reach that user's later sessions, and nobody else's."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest
from chat import assistant, said, user
from spies import Spy, at_call, fail, nothing

from ctxmode import ContextManager, Rule, Slot, StoreError
from ctxmode.hooks import Extraction
from ctxmode.stores import open_store

SETTINGS = {
    "mode": "persistent",
    "slots": [Slot("color", choices=["black", "red", "blue"])],
    "rules": [Rule("color", lifetime="forever")],
}


@pytest.fixture
def manager():
    return ContextManager(**SETTINGS)


def table(session):
    return {(entry.key, entry.value, entry.status) for entry in session.slots.entries()}


def test_user_slots_and_those_kept_for_good_are_carried(store_url, namespace):
    settings = SETTINGS | {"store": open_store(store_url), "namespace": namespace}
    with ContextManager(**settings) as one, ContextManager(**settings) as two:
        first = one.session("ann")
        first.add(user("The red one, please."))
        first.slots.update({"user.preference.language": "Welsh", "user.name": "Ann", "order": "A123"})
        later = two.session("ann")
        assert dict(later.slots) == {"color": "red", "user.preference.language": "Welsh", "user.name": "Ann"}
        later.add(user("Hello again."))
        assert "Welsh" in said(later.prompt())
        assert two.snapshot(later.prompt().request_id).prompt.messages == later.prompt().messages
        assert not two.session("bob").slots
        assert not two.session("ann", mode="session").slots


def test_other_modes_and_the_nameless_user_pass_nothing_on(manager):
    manager.session("ann", mode="session").slots["color"] = "red"
    manager.session("ann", mode="stateless").slots["color"] = "red"
    manager.session().slots["color"] = "red"
    assert not manager.session("ann").slots
    assert not manager.session().slots


def test_a_no_stays_a_no(manager):
    manager.session("ann").add(user("The black one."))
    manager.session("ann").add(user("Not the black one."))
    assert table(manager.session("ann")) == {("entity.color", "black", "negated")}


def test_a_revoked_value_does_not_come_back(manager):
    manager.session("ann").slots["color"] = "red"
    running = manager.session("ann")
    running.add(user("Hello."))
    del manager.session("ann").slots["color"]
    running.add(assistant("Hello."), user("Thanks."))
    running.prompt()
    later = manager.session("ann")
    later.add(user("Hello."))
    assert "red" not in said(later.prompt())
    assert not table(later)


def test_a_reset_starts_as_a_new_session_and_forgets_nothing_of_the_user(manager):
    session = manager.session("ann")
    session.slots.update({"color": "red", "order": "A123"})
    manager.session("ann").slots["color"] = "blue"
    session.reset()
    assert dict(session.slots) == dict(manager.session("ann").slots) == {"color": "blue"}


@pytest.mark.parametrize("text", ["The red one.", "Not the red one."])
def test_what_was_read_from_an_edited_turn_is_taken_back(manager, text):
    manager.session("ann").slots.set("color", "blue", status="negated")
    session = manager.session("ann")
    session.sync([user(text)])
    assert len(table(manager.session("ann"))) == 2
    session.sync([user("Any will do.")])
    assert table(manager.session("ann")) == {("entity.color", "blue", "negated")}


def test_sessions_that_run_at_once_keep_each_others_slots():
    store = open_store()
    managers = [ContextManager(store=store, mode="persistent", rules=[Rule("*", lifetime="forever")]) for _ in range(2)]

    def work(number):
        session = managers[number % 2].session("ann")
        for step in range(20):
            session.slots[f"k{number}"] = step

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert dict(managers[0].session("ann").slots) == {f"k{number}": "19" for number in range(8)}


def test_an_ordinary_turn_leaves_the_users_log_alone():
    spy = Spy()
    manager = ContextManager(store=spy, **SETTINGS)
    manager.session("ann", "s").add(user("The red one."))
    spy.calls.clear()
    manager.session("ann", "s").add(assistant("Yes."), user("Thanks."))
    manager.session("ann", "s").slots["order"] = "A123"
    manager.session("ann", "s").prompt()
    assert [call[1].kind for call in spy.calls] == ["session"] * 3


def test_a_slot_that_a_session_has_is_the_users_too_wherever_the_store_fails():
    for step in count():
        spy = Spy()
        manager = ContextManager(store=spy, **SETTINGS)
        spy.before = hook = at_call(step, lambda spy=spy: setattr(spy, "before", fail))
        with suppress(StoreError):
            manager.session("ann", "s").add(user("The red one."))
        spy.before = nothing
        if manager.session("ann", "s").messages():
            assert manager.session("ann").slots["color"] == "red"
        if hook.left >= 0:
            break
    assert step > 2


def test_a_hooks_slots_are_carried():
    with ContextManager(extractor=lambda *_: [Extraction("color", "teal")], **SETTINGS) as manager:
        manager.session("ann").add(user("The greenish one."))
        assert manager.wait(20)
        assert manager.session("ann").slots["color"] == "teal"


def test_the_slots_last_while_the_user_is_active_and_then_expire():
    manager = ContextManager(ttl=0.8, **SETTINGS)
    for name in ("active", "gone"):
        manager.session(name, "s").slots["color"] = "red"
    for _ in range(15):
        time.sleep(0.1)
        manager.session("active", "s").add(user("Still here."))
    assert dict(manager.session("active").slots) == {"color": "red"}
    assert not manager.session("gone").slots


def test_a_session_that_was_archived_as_entities_gets_the_users_slots_again():
    with ContextManager(archive="memory://", archive_policy="entities", **SETTINGS) as manager:
        session = manager.session("ann", "s")
        session.add(user("The red one."))
        session.slots.update({"order": "A123", "user.name": "Ann"})
        session.end()
        manager.session("ann").slots["color"] = "blue"
        before = dict(session.slots)
        session.add(user("Hello again."))
        assert before == dict(session.slots) == {"color": "blue", "order": "A123", "user.name": "Ann"}
