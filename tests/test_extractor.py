"""The built-in extractor, on phrasings in both languages."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxmode import ContextManager, SettingsError, Slot

SLOTS = [
    Slot("order_id", pattern=r"[A-Z]\d{4,}"),
    Slot("email", pattern=r"[a-z.]+@[a-z]+\.[a-z]+"),
    Slot("shoe_size", pattern=r"3[5-9]|4[0-6]"),
    Slot("budget", pattern=r"\$5\d|5\d元"),
    Slot("size", choices={"S": ["small", "小号"], "M": ["medium", "中号"], "L": ["large", "大号"]}),
    Slot("color", choices={"black": ["黑色"], "white": ["白色"], "red": ["红色"], "blue": ["蓝色"]}),
    Slot("day", choices={"monday": ["周一"], "wednesday": ["周三"], "friday": ["周五"]}),
    Slot("time", choices={"morning": ["上午", "早上"], "afternoon": ["下午"], "evening": ["晚上"]}),
    Slot("shipping", choices={"express": ["加急"]}),
    Slot("constraint.invoice", choices={"invoice": ["发票"]}),
    Slot("constraint.wrap", choices={"wrap": ["gift wrap", "礼品包装"]}),
]
MARKS = {"active": "", "negated": "-", "revoked": "~", "pending": "?"}
LINES = (Path(__file__).parent / "phrasings.txt").read_text("utf-8").splitlines()
MANAGER = ContextManager(slots=SLOTS)


def after(*turns, manager=MANAGER):
    session = manager.session()
    session.add(*({"role": ("user", "assistant")[n % 2], "content": turn} for n, turn in enumerate(turns)))
    return session.slots


@pytest.mark.parametrize("line", [line for line in LINES if line and not line.startswith("#")])
def test_a_phrasing_leaves_the_state_that_it_means(line):
    turns, labels = line.split(" =>")
    entries = after(*turns.split(" | ")).entries()
    found = {MARKS[entry.status] + entry.value for entry in entries}
    assert {entry.value for entry in entries if entry.status == "active"} <= set(labels.split()) <= found, found


def test_only_the_user_fills_slots():
    assert after("hello", "Your order A1234 is black.").entries() == []


def test_the_group_named_value_is_the_value():
    manager = ContextManager(slots=[Slot("room", pattern=r"room (?P<value>\d+)")])
    assert after("12 towels to room 304", manager=manager) == {"room": "304"}


@pytest.mark.parametrize(
    ("pattern", "text", "value"),
    [
        (r"(?<=room )\d+", "12 towels to room 304", "304"),
        (r"\d+(?= nights)", "room 304 for 12 nights", "12"),
        (r"\b(?!X)[A-Z]\d{3}\b", "订单A123和X999", "A123"),
        (r"(\d)\1\d", "code 123 or rather 775", "775"),
        (r"(?<=room )\d+", "很长的话。" * 2000 + "room 304", "304"),
        (re.compile(r"[a-z]\d{3}", re.IGNORECASE), "order A123", "A123"),
        (re.compile(r"(?i)[a-z]\d{3}"), "order A123", "A123"),
        (re.compile(r"[A-Z] [ #]? \d{3}  # a letter and digits", re.VERBOSE), "order A#123", "A#123"),
        (re.compile(r"\w+-\d+", re.ASCII), "订单是AB-12", "AB-12"),
        (r"[\w.]+@[\w.]+", "邮箱是ann@example.com谢谢", "ann@example.com"),
    ],
    ids=lambda part: ascii(part)[:30],
)
def test_a_pattern_may_be_written_for_pythons_re(pattern, text, value):
    assert after(text, manager=ContextManager(slots=[Slot("code", pattern=pattern)])) == {"code": value}


def test_a_pattern_that_backtracks_without_end_gives_up():
    manager = ContextManager(slots=[Slot("code", pattern=r"(a+)+\1(?=b)"), SLOTS[0]])
    assert after("a" * 5000 + ". My order is A1234.", manager=manager) == {"order_id": "A1234"}


@pytest.mark.parametrize("choices", [[41, 42, 42.5], range(40, 44), np.arange(40, 44), {41: [], 42: ["forty-two", 8]}])
def test_a_numeric_choice_is_kept_as_its_text(choices):
    assert after("size 42, not 41", manager=ContextManager(slots=[Slot("size", choices=choices)])) == {"size": "42"}


def test_the_longest_choice_wins():
    manager = ContextManager(slots=[Slot("color", choices=["blue", "dark blue"])])
    assert after("the dark blue one", manager=manager) == {"color": "dark blue"}


def test_a_shared_value_goes_to_the_slot_that_its_words_point_to():
    cities, digits = ["Paris", "Rome"], list("1234")
    slots = [Slot("origin", choices=cities), Slot("destination", choices=cities)]
    manager = ContextManager(slots=[*slots, Slot("rooms", choices=digits), Slot("nights", choices=digits)])
    found = after("To Rome from Paris, two rooms for 3 nights", manager=manager)
    assert found == {"origin": "Paris", "destination": "Rome", "rooms": "2", "nights": "3"}


@pytest.mark.parametrize(
    "slot", [*(Slot("a", pattern=pattern) for pattern in ["(", "x*", "(?<!y)x*"]), Slot("a", choices=[" "])]
)
def test_a_slot_that_cannot_work_is_a_settings_error(slot):
    with pytest.raises(SettingsError, match='"a"'):
        ContextManager(slots=[slot])


WORDS = "black 黑色 red 42 S A1234 invoice morning not 不 要 了 but or , . ? ' İ ｎｏ last 那个 换成 $ \u200b"
PIECES = st.sampled_from([*WORDS.split(), " ", " ", " ", "\n"]) | st.text(max_size=2)
TEXT = st.lists(PIECES, max_size=24).map("".join)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(TEXT, TEXT, TEXT)
def test_any_text_leaves_a_key_at_most_one_active_value(first, asked, reply):
    keys = [entry.key for entry in after(first, asked, reply).entries() if entry.status == "active"]
    assert len(keys) == len(set(keys))
