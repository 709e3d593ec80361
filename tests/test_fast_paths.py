"""A turn costs what is new in it, on real models and through every door. Work is counted, and nothing is timed."""

import models
import pytest
from chat import TOOLS, assistant, calls, play, result, rounds, user
from counting import counted, traced

from ctxmode import ContextManager, TemplateError


@pytest.mark.parametrize("mode", ["session", "stateless"])
@pytest.mark.parametrize(("settings", "watching"), [({"budget": 8000}, []), ({}, ["is_whole"])], ids=["set", "unset"])
def test_add_sync_and_prompt_each_cross_into_the_core_once(mode, settings, watching):
    """Without a budget there is one more look, for the warning that the default has cut something."""
    session = ContextManager(**settings).session(mode=mode)
    history = rounds(3)
    session.add(history[0])
    session.prompt()
    with traced() as seen:
        session.add(history[1])
        session.sync(history)
        session.prompt()
    assert seen["c_call"] == ["add", "sync", "prompt", *watching]
    assert len(seen["call"]) < 16


def test_a_plain_turn_renders_nothing_and_encodes_only_itself_with_the_fast_tokenizer():
    session = ContextManager(models.qwen(), budget=10**6, system="Be brief.").session()
    *history, reply, question, _ = rounds(120)
    list(play(session, history))
    with counted() as work:
        session.add(reply, question)
        session.prompt()
    assert 0 < work.pop("encoded_bytes") < 400
    assert +work == {"presented_messages": 2}


def rendered_for_a_step(name, with_tools):
    """How many messages the template is run on for one more step after about 200, or None if it refuses them."""
    manager = ContextManager(models.qwen(), chat_template=models.template(name), budget=10**6, tools=TOOLS * with_tools)
    step = (
        (lambda n: [calls(f"c{n}"), result(f"c{n}")]) if with_tools else (lambda n: [assistant("Yes."), user(f"{n}?")])
    )
    session = manager.session()
    try:
        session.add(user("Go."), *(message for number in range(100) for message in step(number)))
        session.prompt()
        with counted() as work:
            session.add(*step(100))
            session.prompt()
    except TemplateError:
        return None
    return work["rendered_messages"]


@pytest.mark.parametrize(("with_tools", "most"), [(False, 8), (True, 7)])
def test_few_real_templates_are_rendered_whole(with_tools, most):
    names = sorted(file.stem for file in models.templates().iterdir())
    whole = [name for name in names if (rendered_for_a_step(name, with_tools) or 0) > 200]
    assert len(names) == 108
    assert len(whole) <= most, whole


def test_a_worker_that_is_behind_reads_and_encodes_only_what_it_missed(tmp_path):
    settings = {"store": f"sqlite:///{tmp_path}/db?synchronous=normal", "budget": 10**6}
    with ContextManager(models.qwen(), **settings) as one, ContextManager(models.qwen(), **settings) as other:
        list(play(one.session("u", "s"), rounds(100)[:-1]))
        list(play(other.session("u", "s"), [assistant("Yes."), user("And then?")]))
        with counted() as work:
            list(play(one.session("u", "s"), [assistant("Nothing."), user("Thanks.")]))
    assert (work["replayed_records"], work["presented_messages"]) == (3, 4)
    assert work["encoded_bytes"] < 400
