"""Admission rules: which slots are kept, for how long, and which give way."""

import pytest
from chat import assistant, play, rounds, said, user

from ctxmode import ContextManager, Rule, SettingsError


def opened(*rules, **settings):
    return ContextManager(budget=600, rules=rules, **settings).session()


def last_prompt(session, count=40):
    *_, prompt = play(session, rounds(count))
    assert prompt.epoch > 0
    return prompt


def test_a_dropped_key_is_never_recorded():
    slots = opened(Rule("debug.*", action="drop")).slots
    slots["debug.trace"] = "abc"
    assert (slots.entries(), slots.history("debug.trace")) == ([], [])


def test_an_archived_key_is_for_the_application_and_in_no_prompt():
    session = opened(Rule("risk.*", action="archive"))
    session.slots["risk.score"] = "alarming"
    assert not any("alarming" in said(prompt) for prompt in play(session, rounds(40)))
    assert session.slots["risk.score"] == "alarming"


def test_a_slot_expires_after_its_turns_and_the_model_is_told():
    session = opened(Rule("code", lifetime=2))
    session.add(user("one"))
    session.slots["code"] = "XK9"
    session.prompt()
    session.add(assistant("ok"), user("two"))
    assert "code" in session.slots
    session.add(assistant("ok"), user("three"))
    assert "code" not in session.slots
    assert "code: (no longer applies)" in session.prompt().messages[-1]["content"]
    end = session.slots.history("code")[-1]
    assert (end.status, end.writer, end.old, end.new) == ("expired", "rule", "XK9", None)


def test_writing_a_value_again_renews_its_turns():
    session = opened(Rule("code", lifetime=2))
    for _ in range(5):
        session.add(user("more"))
        session.slots["code"] = "XK9"
    assert {change.status for change in session.slots.history("code")} == {"active"}


def test_ending_a_task_archives_its_slots_alone():
    session = opened(Rule("coupon", lifetime="task"))
    session.slots.update({"task.goal": "REFUND", "coupon": "SAVE5", "city": "Oslo"})
    session.slots.end_task()
    assert session.slots == {"city": "Oslo"}
    assert [change.status for change in session.slots.history("task.goal")] == ["active", "archived"]
    text = said(last_prompt(session))
    assert [value for value in ("REFUND", "SAVE5", "Oslo") if value in text] == ["Oslo"]


def test_what_lasts_for_good_reaches_the_users_next_session():
    manager = ContextManager(mode="persistent", rules=[Rule("city", lifetime="forever")])
    manager.session("u").slots.update({"city": "Oslo", "user.preference.seat": "aisle", "order_id": "A1"})
    assert manager.session("u").slots == {"city": "Oslo", "user.preference.seat": "aisle"}
    assert manager.session("other").slots == {}


@pytest.mark.parametrize(
    ("first", "second", "stays"),
    [
        ({"decay": "none"}, {"decay": "linear"}, "a"),
        ({"decay": "linear"}, {"decay": "none"}, "b"),
        ({"decay": "linear", "half_life": 4}, {"decay": "exponential", "half_life": 4}, "b"),
        ({"decay": "exponential", "half_life": 50}, {"decay": "exponential", "half_life": 5}, "a"),
    ],
)
def test_decay_decides_what_gives_way_in_a_full_layer(first, second, stays):
    session = opened(Rule("a", **first), Rule("b", **second), slot_tokens=12)
    session.slots.update(dict.fromkeys("ab", "one two three four five six"))
    opening = last_prompt(session).messages[0]["content"]
    assert [key for key in "ab" if f"\n{key}: one" in opening] == [stays]
    assert len(session.slots) == 2


def test_values_turned_down_on_the_way_to_a_choice_give_way_to_older_choices():
    session = opened(slot_tokens=16)
    session.slots["order_id"] = "A123"
    session.add(*rounds(3))
    for color in ("black", "white", "blue"):
        session.slots.set("color", color, "negated")
    session.slots["color"] = "red"
    assert "color: red\norder_id: A123" in last_prompt(session).messages[0]["content"]


def test_the_first_rule_that_matches_decides_and_can_be_asked_for():
    rules = [Rule("tmp.keep", lifetime=3), Rule("tmp.*", action="drop")]
    manager = ContextManager(rules=rules)
    assert [manager.rule_for(key) for key in ("tmp.keep", "tmp.other")] == rules
    assert manager.rule_for("task.goal") == Rule("task.*", lifetime="task", decay="linear")


@pytest.mark.parametrize("patterns", [("tmp.*", "tmp.keep"), ("*", "a"), ("a", "entity.a"), ("a..b",), ("",)])
def test_a_rule_that_can_never_match_is_a_settings_error(patterns):
    with pytest.raises(SettingsError, match="can never match"):
        opened(*map(Rule, patterns))
