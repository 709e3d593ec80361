"""A pinned message is in every prompt, word for word, until it is unpinned."""

import asyncio
import re

import pytest
from chat import TOOLS, assert_follows, assert_valid, assistant, calls, play, result, rounds, said, tool_rounds, user
from models import assert_exact, qwen

from ctxmode import BudgetError, ContextError, ContextManager, MessageError, NotFoundError
from ctxmode.stores import open_store

CLAUSE = user("Clause 14:  the tenant repaints the shutters\nevery second autumn, 费用自理.")
DRAFT = assistant("Draft: the lighthouse keeper counted eleven gulls, and went back to bed.")
TABLE = "\n".join(f"berth {row}: {row * 7} metres, booked by vessel V{row * 31}" for row in range(25))
BUDGET = 900


def pinned(manager=None):
    """A session whose message 6 is pinned."""
    session = (manager or ContextManager(budget=BUDGET)).session("u")
    session.add(*rounds(3))
    session.add(CLAUSE, pin=True)
    session.add(assistant("Noted."))
    return session


def shown(prompt):
    """The prompt's messages without the memory, which may share a message with a turn."""
    memory = re.compile(r"\s*<ctx_memory>.*</ctx_memory>\s*", re.DOTALL)
    return [
        message | {"content": message["content"] and memory.sub("", message["content"])} for message in prompt.messages
    ]


def later(session, seed=1):
    messages = rounds(60, seed)
    session.add(*messages[:90])
    *_, last = play(session, messages[90:])
    assert last.dropped["evicted"]
    return last


@pytest.mark.parametrize("settings", [{}, {"strategy": "window"}, {"max_rounds": 2}, {"model": "claude-sonnet-4-5"}])
def test_a_pin_stays_through_every_compaction(settings):
    session, before = pinned(ContextManager(budget=BUDGET, **settings)), None
    for prompt in play(session, rounds(80, 1)):
        assert shown(prompt).count(CLAUSE) == 1
        assert prompt.tokens <= BUDGET
        assert_follows(prompt, before)
        before = prompt
    assert before.epoch >= 3


def test_pins_keep_their_order_and_are_counted_exactly():
    session = pinned(ContextManager(qwen(), budget=BUDGET))
    session.add(*rounds(10, 2), user("Write an opening line."))
    session.add(DRAFT, pin=True)
    prompt = later(session)
    assert [message for message in shown(prompt) if message in (CLAUSE, DRAFT)] == [CLAUSE, DRAFT]
    assert {6, 29} <= set(prompt.message_index.tolist())
    assert_exact(qwen(), prompt)


def test_a_pin_is_not_repeated_by_the_memory_or_by_recall():
    session = pinned()
    later(session)
    session.add(user("What did I say about the shutters?"))
    assert said(session.prompt()).count("repaints the shutters") == 1


def test_an_unpinned_message_leaves_at_a_later_compaction():
    session = pinned()
    before = later(session)
    session.unpin(6)
    session.add(user("Fine."))
    assert_follows(session.prompt(), before)
    assert CLAUSE not in shown(later(session, 2))
    assert session.messages()[6] == CLAUSE


def test_messages_that_were_pinned_together_are_unpinned_one_by_one():
    session = ContextManager(budget=BUDGET).session()
    session.add(CLAUSE, DRAFT, pin=True)
    assert shown(later(session))[:2] == [CLAUSE, DRAFT]
    session.unpin(0)
    prompt = later(session, 2)
    assert CLAUSE not in shown(prompt)
    assert DRAFT in shown(prompt)


@pytest.mark.parametrize("index", [0, 7, 10_000])
def test_unpinning_what_is_not_pinned_is_refused(index):
    with pytest.raises(NotFoundError, match=str(index)):
        pinned().unpin(index)


@pytest.mark.parametrize("index", [-1, "6", 6.0, True, None])
def test_an_index_that_is_no_place_is_refused_and_the_pin_stays(index):
    session = pinned()
    with pytest.raises(ContextError, match="index"):
        session.unpin(index)
    assert CLAUSE in shown(later(session))


def test_a_refused_add_pins_nothing():
    session = ContextManager(budget=BUDGET).session()
    with pytest.raises(MessageError):
        session.add(CLAUSE, {"role": "nobody", "content": "?"}, pin=True)
    session.add(CLAUSE, DRAFT)
    assert CLAUSE not in shown(later(session))


def test_another_worker_knows_what_was_pinned_and_unpinned(tmp_path):
    def worker():
        return ContextManager(budget=BUDGET, store=f"sqlite:///{tmp_path}/log.db")

    with worker() as first:
        session = pinned(first)
        later(session)
    with worker() as second:
        resumed = second.session("u", session.id)
        assert CLAUSE in shown(later(resumed, 2))
        resumed.unpin(6)
    with worker() as third:
        assert CLAUSE not in shown(later(third.session("u", session.id), 3))


@pytest.mark.parametrize("kept", [7, 8, 40, 120])
def test_a_pin_outlasts_a_rewind_to_after_it(kept):
    session = pinned()
    later(session)
    session.sync([*session.messages()[:kept], user("Let us try that again.")])
    assert CLAUSE in shown(session.prompt())
    assert CLAUSE in shown(later(session, 2))


def test_a_rewind_to_before_a_pin_does_not_pin_what_takes_its_place():
    session, other = pinned(), user("Clause 15: the landlord sweeps the chimney.")
    later(session)
    session.sync([*session.messages()[:6], other, assistant("Noted.")])
    prompt = later(session, 2)
    assert "shutters" not in said(prompt)
    assert other not in shown(prompt)
    with pytest.raises(NotFoundError):
        session.unpin(6)


def test_a_fork_has_pins_of_its_own_and_a_reset_has_none():
    session = pinned()
    copy = session.fork()
    session.unpin(6)
    assert CLAUSE in shown(later(copy))
    copy.reset()
    with pytest.raises(NotFoundError):
        copy.unpin(6)


def test_snapshots_have_the_pins_of_their_time():
    manager = ContextManager(budget=BUDGET)
    session = pinned(manager)
    with_pin = later(session)
    session.unpin(6)
    for prompt, is_missing in [(with_pin, False), (later(session, 2), True)]:
        snapshot = manager.snapshot(prompt.request_id)
        assert snapshot.prompt.messages == prompt.messages
        assert (6 in [missing.index for missing in snapshot.missing]) == is_missing


@pytest.mark.parametrize("place", [1, 2, 3])
def test_a_pinned_call_or_result_keeps_its_whole_step(place):
    session = ContextManager(budget=1200, tools=TOOLS).session()
    step = [user("Look both up."), calls("a", "b"), result("a", "at sea"), result("b", "in port"), assistant("Done.")]
    session.add(*rounds(8))
    for index, message in enumerate(step):
        session.add(message, pin=index == place)
    for prompt in play(session, tool_rounds(30, 1)):
        assert step[place] in prompt.messages
        assert_valid(prompt.messages)
    assert prompt.epoch >= 3


def test_a_pinned_call_that_was_never_answered_keeps_the_sequence_valid():
    session = ContextManager(budget=BUDGET).session()
    session.add(user("Look it up."))
    session.add(calls("lost"), pin=True)
    for prompt in play(session, rounds(50)):
        assert calls("lost") in prompt.messages
        assert_valid(prompt.messages)


def test_a_pinned_result_is_neither_shortened_nor_masked():
    session = ContextManager(budget=1500, tool_result_tokens=60).session()
    session.add(user("List the berths."), calls("a"))
    session.add(result("a", TABLE), pin=True)
    for prompt in play(session, [assistant("There."), *tool_rounds(30)]):
        assert result("a", TABLE) in prompt.messages


def test_a_huge_new_message_is_cut_and_the_pin_is_not():
    session = pinned()
    session.add(user(TABLE * 20))
    prompt = session.prompt()
    assert CLAUSE in shown(prompt)
    assert prompt.dropped["cut"] == 1
    assert prompt.tokens <= BUDGET


def test_pins_that_cannot_fit_are_refused_by_name_and_nothing_is_lost():
    session = pinned(ContextManager(budget=600))
    session.add(user(TABLE), assistant("Noted."), pin=True)
    history = session.messages()
    with pytest.raises(BudgetError, match=r"pinned.*\b6, 8, 9, 10\b") as refusal:
        session.add(user(TABLE.upper()), pin=True)
    assert "berth" not in str(refusal.value).lower()
    assert session.messages() == history
    session.unpin(8)
    session.add(user("And now?"))
    assert CLAUSE in shown(session.prompt())


def test_a_budget_that_is_lowered_below_the_pins_is_refused_until_one_is_unpinned():
    store = open_store()
    roomy, tight = (ContextManager(budget=budget, store=store).session("u", "s") for budget in (2000, 300))
    roomy.add(CLAUSE, assistant(TABLE), pin=True)
    roomy.add(user("And now?"))
    with pytest.raises(BudgetError, match=r"pinned.*\b0, 1\b"):
        tight.prompt()
    assert roomy.prompt().messages == tight.messages()
    tight.unpin(1)
    assert CLAUSE in shown(tight.prompt())


def test_an_async_session_pins_and_unpins():
    async def main():
        session = ContextManager(budget=BUDGET).async_session()
        await session.add(CLAUSE, pin=True)
        await session.add(assistant("Noted."), *rounds(60), user("So?"))
        assert CLAUSE in shown(await session.prompt())
        await session.unpin(0)
        await session.add(assistant("So."), *rounds(60, 1), user("And?"))
        assert CLAUSE not in shown(await session.prompt())

    asyncio.run(main())


def test_a_result_whose_call_has_left_cannot_be_pinned():
    session = ContextManager(budget=500).session()
    session.add(user("Start the export."), calls("c1"), *rounds(40)[:-1])
    session.prompt()
    with pytest.raises(MessageError, match="call has left"):
        session.add(result("c1"), pin=True)
    assert session.messages()[-1]["role"] == "user"
