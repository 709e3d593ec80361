"""`sync`, `fork` and `reset`."""

import pytest
from chat import TOOLS, assistant, play, rounds, said, user
from models import assert_exact, qwen

from ctxmode import ContextManager, Slot, StoreError


def test_sync_gives_the_prompts_that_add_gives():
    manager, messages = ContextManager(qwen(), budget=600), rounds(40)
    synced = manager.session()
    for turn, added in enumerate(play(manager.session(), messages)):
        synced.sync(messages[: 2 * turn + 1])
        prompt = synced.prompt()
        assert (prompt.text, prompt.reused, prompt.epoch) == (added.text, added.reused, added.epoch)


def test_an_unchanged_session_returns_the_same_prompt():
    session = ContextManager().session()
    session.add(user("a"), assistant("b", refusal=None), user("c"))
    prompt = session.prompt()
    session.sync([user("a"), assistant("b"), user("c")])
    assert session.prompt().request_id == prompt.request_id


@pytest.mark.parametrize("turn", [0, 5, 28, 29])
def test_an_edit_leaves_no_trace_of_what_followed(turn):
    session = ContextManager(qwen(), budget=500, slots=[Slot("order", pattern=r"ZX\d+")]).session()
    messages = rounds(30)
    messages[2 * turn] = user("I must have order ZX4711 by Friday.")
    *_, before = play(session, messages)
    session.sync([*messages[: 2 * turn], user("What about that order by Friday?")])
    assert "ZX4711" in said(before)
    assert "ZX4711" not in said(session.prompt())
    assert "order" not in session.slots
    assert session.prompt().epoch == before.epoch + 1
    assert_exact(qwen(), session.prompt())


def test_a_fork_is_independent():
    manager = ContextManager(budget=400)
    session = manager.session(user="u")
    # The fork is made just after a compaction, so that its next turn needs none.
    next(prompt for prompt in play(session, rounds(30)) if prompt.epoch == 2)
    history, fork = session.messages(), session.fork()
    fork.add(user("only in the fork"))
    session.add(user("only in the original"))
    assert fork.prompt().reused > 0
    assert "original" not in said(fork.prompt())
    assert "fork" not in said(session.prompt())
    session.delete()
    assert manager.session(user="u", id=fork.id).messages() == [*history, user("only in the fork")]


def test_a_fork_never_overwrites_a_session():
    manager = ContextManager()
    for id in "ab":
        manager.session(id=id).add(user(id))
    with pytest.raises(StoreError, match="already"):
        manager.session(id="a").fork("b")
    assert manager.session(id="b").messages() == [user("b")]


def test_a_reset_forgets_turns_slots_and_summary():
    session = ContextManager(budget=400).session()
    session.slots["order"] = "A1"
    *_, before = play(session, rounds(30))
    session.reset()
    session.add(rounds(1)[0])
    assert (session.prompt().messages, dict(session.slots)) == (rounds(1)[:1], {})
    assert session.prompt().epoch > before.epoch


def test_a_session_can_have_its_own_system_prompt_and_tools():
    manager = ContextManager(qwen(), system="Usual.")
    own, usual = manager.session(system="Own.", tools=TOOLS), manager.session()
    for session in (own, usual):
        session.add(user("a"))
        assert_exact(qwen(), session.prompt())
    assert (own.prompt().messages[0]["content"], own.prompt().tools) == ("Own.", TOOLS)
    assert (usual.prompt().messages[0]["content"], usual.prompt().tools) == ("Usual.", [])
    assert manager.session(id=own.id, tools=[]).prompt().epoch == 1
