"""A caller's own request id finds its request for as long as the session lives, and belongs to one user."""

import time

import pytest
from chat import assistant, system, user
from spies import Spy, at_call, fail

from ctxmode import BudgetError, ContextManager, NotFoundError, SettingsError
from ctxmode.stores import open_store


def ask(manager, name, text, request_id=None, id="s"):
    session = manager.session(name, id)
    session.add(user(text))
    return session.prompt(request_id)


def test_any_worker_finds_the_newest_request_with_an_id(store_url, namespace):
    store = open_store(store_url)
    with (
        ContextManager(store=store, namespace=namespace) as one,
        ContextManager(store=store, namespace=namespace) as two,
    ):
        for manager, id in ((one, "s"), (two, "s"), (two, "other")):
            prompt = ask(manager, "ann", "hello", "r:1/{é}", id)
            assert one.snapshot("r:1/{é}").prompt == two.snapshot(prompt.request_id).prompt == prompt
        one.session("ann", "s").delete()
        assert one.snapshot("r:1/{é}").prompt == prompt


def test_an_id_is_never_missing_while_it_is_replaced():
    spy = Spy()
    writer, reader, seen = ContextManager(store=spy), ContextManager(store=spy.store), set()
    first = ask(writer, "ann", "first", "r1")
    spy.after = lambda *_: seen.add(reader.snapshot("r1").prompt)
    assert {first, ask(writer, "ann", "second", "r1")} == seen


def test_another_users_id_is_refused_until_that_session_is_gone():
    manager = ContextManager()
    anns = ask(manager, "ann", "Ann's words", "r1")
    with pytest.raises(SettingsError, match="another user"):
        ask(manager, "bob", "Bob's words", "r1")
    bob = manager.session("bob", "s")
    assert manager.snapshot(bob.prompt().request_id).prompt.messages == [user("Bob's words")]
    bob.delete()
    assert manager.snapshot("r1").prompt == anns
    manager.session("ann", "s").delete()
    assert ask(manager, "bob", "Bob's words", "r1") == manager.snapshot("r1").prompt


def test_an_id_lives_as_long_as_its_session_whoever_serves_it():
    store = open_store()
    one, two = (ContextManager(store=store, ttl=0.6) for _ in range(2))
    prompt = ask(one, "ann", "hello", "r1")
    for _ in range(30):
        time.sleep(0.05)
        two.session("ann", "s").add(assistant("more"))
    assert one.snapshot("r1").prompt == prompt
    time.sleep(0.65)
    with pytest.raises(NotFoundError):
        one.snapshot("r1")
    assert ask(one, "bob", "hello", "r1") == one.snapshot("r1").prompt
    time.sleep(1.25)
    assert store.keys("default") == []


def test_a_refused_prompt_claims_no_id():
    manager = ContextManager(budget=50, strategy="full")
    with pytest.raises(BudgetError):
        ask(manager, "ann", "word " * 200, "r1")
    assert ask(manager, "bob", "hello", "r1") == manager.snapshot("r1").prompt


@pytest.mark.parametrize("step", range(3))
def test_a_lost_reply_at_any_step_changes_nothing(step):
    spy = Spy()
    manager = ContextManager(store=spy)
    manager.session("ann", "s").add(system("Be brief."), user("hello"))
    spy.after = hook = at_call(step, fail)
    prompt = manager.session("ann", "s").prompt("r1")
    assert hook.left < 0
    assert manager.snapshot("r1").prompt == prompt


def test_an_unusable_id_is_refused():
    manager = ContextManager()
    issued = ask(manager, "ann", "hello").request_id
    for request_id in ("", "a\nb", 7, "x" * 1001, issued):
        with pytest.raises(SettingsError, match="request_id"):
            manager.session("bob").prompt(request_id)
