"""`sync`, `fork` and `reset`."""

import itertools
import random
import re

import pytest
from chat import TOOLS, assert_valid, assistant, calls, play, result, rounds, said, sentence, user
from models import assert_exact, qwen

from ctxmode import ContextManager, MessageError, Rule, Slot, StoreError

REF = r"ref_\d+_end"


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


def looked_up(name, count):
    """Steps whose results each have an identifier, which a mask would name."""
    steps = [(f"{name}{n}", f"ref_{name}_{n}_end " + "word " * 500) for n in range(count)]
    return [message for id, text in steps for message in (calls(id), result(id, text))]


@pytest.mark.parametrize("kept", [0, 2, 5])
@pytest.mark.parametrize("added", [0, 1, 4, 9])
def test_going_back_among_masked_results_forgets_their_masks(kept, added):
    session = ContextManager(qwen(), budget=4000).session()
    history = [user("Look it all up."), *looked_up("old", 8)]
    *_, before = play(session, history)
    assert before.dropped["masked"] >= 5
    assert not before.dropped["evicted"]

    history = [*history[: 1 + 2 * kept], *looked_up("new", added)]
    session.sync(history)
    prompt = session.prompt()
    assert not any(f"ref_old_{n}_end" in prompt.text for n in range(kept, 8))
    assert prompt.messages[-1]["content"].startswith(history[-1]["content"])
    assert_exact(qwen(), prompt)


def test_a_request_in_the_place_of_an_edited_task_is_not_pinned():
    session = ContextManager(qwen(), budget=4000).session()
    opening = [user("Hello."), assistant("Hi.")]
    list(play(session, [*opening, user("Look it all up."), *looked_up("old", 8)]))
    session.sync([*opening, *rounds(8), user("Look again."), *looked_up("new", 60)])
    assert session.prompt().dropped["evicted"]
    assert rounds(8)[0] not in session.prompt().messages


@pytest.mark.parametrize("seed", range(6))
def test_no_prompt_has_a_word_of_a_message_that_was_taken_back(seed):
    rng, numbers, history = random.Random(seed), itertools.count(), []
    session = ContextManager(qwen(), budget=rng.choice([900, 2000, 4000]), slots=[Slot("ref", pattern=REF)]).session()

    def text(*lengths):
        opening = rng.choice(["", "Never use ", "Error: no such ", "What did I say about "])
        return f"{opening}ref_{next(numbers)}_end {sentence(rng, rng.choice(lengths))}"

    for _ in range(120):
        if history and rng.random() < 0.12:
            history = history[: -rng.randint(1, rng.choice([3, 12, 30]))]
            session.sync(history)
        if history and rng.random() < 0.7:
            id = f"c{next(numbers)}"
            new = [calls(id, content=text(3)), result(id, text(5, 150, 500))]
        else:
            new = [assistant(text(10))] * bool(history) + [user(text(3, 30))]
        history += new
        session.add(*new)
        if rng.random() < 0.8:
            prompt = session.prompt()
            assert set(re.findall(REF, prompt.text)) <= set(re.findall(REF, str(history)))
            assert re.search(REF, new[-1]["content"])[0] in prompt.text
            assert_valid(prompt.messages)


@pytest.mark.parametrize("first", ["Order A111", "Hello"])
@pytest.mark.parametrize("end", [lambda slots: slots.end_task(), lambda slots: slots.pop("task.order")])
def test_a_slot_that_the_application_ended_stays_so_after_an_edit(first, end):
    edited, unedited = (ContextManager(slots=[Slot("task.order", pattern=r"A\d+")]).session() for _ in range(2))
    kept = [user(first), assistant("Yes.")]
    edited.add(*kept, user("No, order A2777"))
    end(edited.slots)
    edited.sync([*kept, user("Go on.")])
    unedited.add(*kept)
    if "task.order" in unedited.slots:
        end(unedited.slots)
    unedited.add(user("Go on."))
    assert "task.order" not in edited.slots
    assert edited.prompt().messages == unedited.prompt().messages


def test_a_slot_that_was_set_in_a_dropped_turn_ages_from_the_last_that_stays():
    session, history = ContextManager(rules=[Rule("coupon", lifetime=3)]).session(), rounds(30)
    session.add(*history)
    session.slots["coupon"] = "X1"
    session.sync(history[:2])
    assert ["coupon" in session.slots for _ in play(session, rounds(3, seed=1))] == [True, True, False]


def test_a_keyed_add_is_not_repeated_while_some_of_it_stays():
    session, both = ContextManager().session(), [user("Hello"), assistant("Hi.")]
    session.add(*both, idempotency_key="k")
    session.sync(both[:1])
    with pytest.raises(MessageError, match="idempotency_key"):
        session.add(*both, idempotency_key="k")
    assert session.messages() == both[:1]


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
