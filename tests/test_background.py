"""Hooks run beside the conversation: whatever happens in the meantime, nothing is lost and nothing comes back."""

import asyncio
import os
import subprocess
import sys
import threading

import pytest
from chat import assistant, said, user
from hooks import Gate, chatter, converse, summary_of
from servers import wait_until

from ctxmode import ContextManager, Slot
from ctxmode.hooks import Extraction
from ctxmode.stores import open_store

COLOR = [Slot("color", description="The color that the user wants")]


def summarizing(gate, **settings):
    """A manager and a session whose summarizer has been called and has not answered."""
    manager = ContextManager(budget=800, summarizer=gate, **settings)
    session = manager.session("u", "s")
    session.add(*chatter(25), user("Go on."))
    session.prompt()
    assert gate.called.wait(30)
    return manager, session


def finish(gate, manager):
    gate.opened.set()
    assert manager.wait(30)


def next_summary(session):
    """Goes on to the next compaction."""
    epoch = session.prompt().epoch
    for message in chatter(40, start=100):
        session.add(message)
        if message["role"] == "user" and (prompt := session.prompt()).epoch > epoch:
            return summary_of(prompt)
    raise AssertionError("nothing was compacted")


def test_a_message_added_while_a_summary_is_made_stays():
    manager, session = summarizing(gate := Gate())
    session.add(assistant("Sure."), user("MEANWHILE"))
    finish(gate, manager)
    assert "MEANWHILE" in said(session.prompt())
    assert "WRITTEN" in next_summary(session)


@pytest.mark.parametrize("undo", [lambda session: session.reset(), lambda session: session.sync([])])
def test_a_session_emptied_while_a_summary_is_made_stays_empty(undo):
    manager, session = summarizing(gate := Gate())
    undo(session)
    finish(gate, manager)
    assert session.messages() == []
    assert manager.stats()["hook_results_stale"] == 1
    session.add(user("Hello"))
    assert session.prompt().messages == [user("Hello")]


@pytest.mark.parametrize("how", ["deleted", "deleted elsewhere", "expired"])
def test_a_result_for_a_session_that_is_gone_creates_nothing(how):
    store = open_store()
    with Gate() as gate, Gate([Extraction("color", "red")]) as extractor:
        ttl = 0.5 if how == "expired" else None
        manager = ContextManager(budget=800, summarizer=gate, extractor=extractor, store=store, ttl=ttl)
        session = manager.session("u", "s", system="Be brief.")
        session.add(*chatter(25), user("Go on."))
        session.prompt()
        if how != "expired":
            (session if how == "deleted" else manager.session("u", "s")).delete()
        wait_until(lambda: not store.keys("default"))
    assert manager.wait(30)
    assert store.keys("default") == []
    assert manager.stats()["hook_results_stale"] == 2


def test_a_result_does_not_reach_a_new_session_with_the_same_id():
    with Gate([Extraction("color", "red")]) as gate:
        manager = ContextManager(extractor=gate, store=(store := open_store()))
        session = manager.session("u", "s")
        session.add(user("That one."))
        assert gate.called.wait(30)
        session.delete()
        ContextManager(store=store).session("u", "s").add(user("That one."))
    assert manager.wait(30)
    assert dict(session.slots) == {}


def test_a_summary_commits_between_another_workers_turns(store_url, namespace):
    shared = {"store": open_store(store_url), "namespace": namespace}
    manager, session = summarizing(gate := Gate(), **shared)
    other = ContextManager(budget=800, **shared).session("u", "s")
    other.add(assistant("FIRST"))
    finish(gate, manager)
    other.add(user("SECOND"))
    assert session.messages()[-2:] == [assistant("FIRST"), user("SECOND")]
    assert "WRITTEN" in next_summary(other)
    manager.close()


def test_summary_and_slots_come_back_after_a_restart(tmp_path):
    settings = {"budget": 800, "store": f"sqlite:///{tmp_path}/log.db"}
    hooks = {"summarizer": lambda turns: "WRITTEN", "extractor": lambda *_: [Extraction("color", "red")]}
    with ContextManager(**settings, **hooks) as manager:
        last = converse(manager, manager.session("u", "s"), chatter(90)[:-1])[-1]
    with ContextManager(**settings, **hooks) as manager:
        session = manager.session("u", "s")
        assert session.prompt().messages == last.messages
        assert "WRITTEN" in summary_of(last)
        assert session.slots["color"] == "red"
        converse(manager, session, chatter(20))
        assert manager.stats()["summaries_accepted"] >= 1


def test_the_extractor_reads_each_user_message_after_its_context():
    def extract(messages, slots):
        seen.append((messages, slots))
        yield Extraction("color", *answers[messages[-1]["content"]])
        yield Extraction("not a key!", "x" * 100_000)

    seen, answers = [], {"the dark one": ("black",), "no, anything else": ("black", True)}
    manager = ContextManager(extractor=extract, slots=COLOR)
    session = manager.session()
    session.add(assistant("Which one?"), user("the dark one"))
    assert manager.wait(30)
    assert seen == [([assistant("Which one?"), user("the dark one")], tuple(COLOR))]
    assert dict(session.slots) == {"color": "black"}
    session.add(assistant("Black, then."), user("no, anything else"))
    assert manager.wait(30)
    assert [(entry.value, entry.status) for entry in session.slots.entries()] == [("black", "negated")]


def test_a_slow_extraction_does_not_overwrite_a_later_one():
    def extract(messages, slots):
        return gate() if len(messages) == 1 else [Extraction("color", "blue")]

    manager = ContextManager(extractor=extract)
    session = manager.session()
    with Gate([Extraction("color", "red")]) as gate:
        session.add(user("red"))
        session.add(user("blue"))
        wait_until(lambda: session.slots.get("color"))
    assert manager.wait(30)
    assert session.slots["color"] == "blue"


@pytest.mark.parametrize("answer", [7, "text", [("color", "red")], [Extraction("color", 7)]])
def test_an_extractor_that_returns_nonsense_is_counted(answer):
    manager = ContextManager(extractor=lambda *_: answer)
    session = manager.session()
    converse(manager, session, [user("red")])
    assert dict(session.slots) == {}
    assert manager.stats()["extractor_error"] == 1


def test_async_hooks_work_from_a_sync_session_on_one_loop():
    async def summarize(turns):
        loops.add(asyncio.get_running_loop())
        await asyncio.sleep(0)
        return "WRITTEN"

    loops = set()
    manager = ContextManager(budget=800, summarizer=summarize)
    assert "WRITTEN" in summary_of(converse(manager, manager.session(), chatter(50))[-1])
    assert len(loops) == 1


def test_an_async_session_awaits_hooks_on_its_loop_and_calls_plain_ones_elsewhere(store_url, namespace):
    async def summarize(turns):
        places["summarizer"] = threading.current_thread()
        return "WRITTEN"

    def extract(messages, slots):
        places["extractor"] = threading.current_thread()
        return [Extraction("color", "red")]

    async def main():
        session = manager.async_session()
        for message in chatter(25)[:-1]:
            await session.add(message)
            prompt = await session.prompt()
            assert await asyncio.to_thread(manager.wait, 30)
        return prompt, await session.slots.get("color")

    places = {}
    hooks = {"summarizer": summarize, "extractor": extract}
    with ContextManager(budget=800, store=store_url, namespace=namespace, **hooks) as manager:
        prompt, color = asyncio.run(main())
    assert ("WRITTEN" in summary_of(prompt), color) == (True, "red")
    assert places["summarizer"] is threading.current_thread() is not places["extractor"]


def test_a_result_commits_after_its_sessions_loop_has_closed():
    async def main():
        await manager.async_session("u", "s").add(user("red"))
        # Waiting here would block the loop that the commit needs.
        assert not manager.wait()

    with Gate([Extraction("color", "red")]) as gate:
        manager = ContextManager(extractor=gate)
        asyncio.run(main())
    assert manager.wait(30)
    assert manager.session("u", "s").slots["color"] == "red"


def test_hooks_run_a_few_at_a_time_from_a_bounded_queue():
    with Gate([]) as gate:
        manager = ContextManager(extractor=gate, hook_concurrency=2)
        for _ in range(1100):
            manager.session().add(user("red"))
        wait_until(lambda: len(gate.calls) >= 2)
        assert len(gate.calls) == 2
        assert manager.stats()["hook_jobs_dropped"] == 1100 - 1024
    assert manager.wait(60)
    assert len(gate.calls) == 1024


def test_calls_that_never_return_neither_pile_up_nor_stop_later_ones():
    def extract(messages, slots):
        return gate() if messages[-1]["content"] == "hang" else [Extraction("color", "red")]

    def works():
        converse(manager, session, [user("red")])
        return session.slots.get("color")

    with Gate([]) as gate:
        manager = ContextManager(extractor=extract, hook_timeout=0.05, hook_concurrency=8)
        for _ in range(200):
            manager.session().add(user("hang"))
        assert manager.wait(30)
        assert len(gate.calls) < 50
        session = manager.session()
        wait_until(works)


def test_closing_finishes_quick_work_and_cancels_the_rest():
    async def extract(messages, slots):
        try:
            await asyncio.sleep(600 if messages[-1]["content"] == "hang" else 0.01)
        except asyncio.CancelledError:
            cancelled.set()
            raise
        return [Extraction("color", "red")]

    cancelled = threading.Event()
    with ContextManager(extractor=extract) as manager:
        quick, slow = manager.session(), manager.session()
        quick.add(user("red"))
        slow.add(user("hang"))
    assert cancelled.wait(30)
    assert (dict(quick.slots), dict(slow.slots)) == ({"color": "red"}, {})


FORKS = """
import os, threading
from ctxmode import ContextManager
from ctxmode.hooks import Extraction

def extract(messages, slots):
    if messages[-1]["content"] == "hang":
        called.set()
        threading.Event().wait()
    return [Extraction("color", "red")]

called = threading.Event()
manager = ContextManager(extractor=extract, hook_concurrency=1)
manager.session().add({"role": "user", "content": "hang"})
called.wait()
if os.fork() == 0:
    session = manager.session()
    session.add({"role": "user", "content": "red"})
    print(manager.wait(20), session.slots["color"])
else:
    os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_hooks_work_in_a_forked_child_and_a_hung_one_does_not_hold_up_the_exit():
    ended = subprocess.run([sys.executable, "-Wignore", "-c", FORKS], capture_output=True, text=True, timeout=60)
    assert (ended.stdout, ended.stderr, ended.returncode) == ("True red\n", "", 0)
