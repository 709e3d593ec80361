"""Pasted text is tidied, and code is left alone."""

import pytest
from chat import assistant, user

from ctxmode import ContextManager


def entered(message, **settings):
    session = ContextManager(**settings).session()
    session.add(message)
    return session.prompt().messages[-1]["content"]


@pytest.mark.parametrize(
    ("pasted", "tidy"),
    [
        ("help!!!!!!!!", "help!!!"),
        ("快点啊！！！！！！", "快点啊！！！"),
        ("one\n\n\n\n\ntwo   three  ", "one\n\ntwo three"),
        ("one\r\n\r\n\r\ntwo", "one\r\n\r\ntwo"),
        ("Order\n====================\nA1", "Order\n===\nA1"),
    ],
)
def test_runs_of_symbols_spaces_and_blank_lines_are_cut(pasted, tidy):
    assert entered(user(pasted), clean=True) == tidy


@pytest.mark.parametrize(
    "text",
    [
        "```\nx  ==  1\n\n\n\n# ------\n```",
        "```python\nunclosed    fence!!!!!",
        "run `a    ||||  b` now",
        "def f():\n    return   1\n\n\nclass A:\n    pass",
        "order 1000000, AAAAAA, 138****5678, 哈哈哈哈哈",
        "   ",
    ],
)
def test_code_numbers_and_words_are_left_alone(text):
    assert entered(user(text), clean=True) == text


def test_cleaning_is_off_by_default_and_only_for_users():
    assert entered(user("a!!!!!!")) == entered(assistant("a!!!!!!"), clean=True) == "a!!!!!!"
