"""Hooks and conversations for the tests of summaries, recall and background work."""

import threading

from chat import assistant, user


def chatter(count, start=0):
    """Rounds with nothing in them that the guard insists on."""
    return [
        message
        for turn in range(start, start + count)
        for message in (
            user(f"Tell me more about garden plant {turn} and the care that it needs in spring."),
            assistant(f"Plant {turn} likes a sunny corner, some water each week and rich soil."),
        )
    ]


def converse(manager, session, messages):
    """Plays the messages, lets the hooks end after each prompt, and returns the prompts."""
    prompts = []
    for message in messages:
        session.add(message)
        if message["role"] == "user":
            prompts.append(session.prompt())
            assert manager.wait(30)
    return prompts


def summary_of(prompt):
    return prompt.messages[0]["content"].partition("<ctx_memory>")[2].partition("</ctx_memory>")[0]


def note_of(prompt):
    return prompt.messages[-1]["content"].partition("<ctx_note>")[2].partition("</ctx_note>")[0]


class Gate:
    """A hook that answers only once it is opened. As a context manager it opens at the end."""

    def __init__(self, answer="WRITTEN by the hook"):
        self.answer = answer
        self.calls = []
        self.called = threading.Event()
        self.opened = threading.Event()

    def __call__(self, *arguments):
        self.calls.append(arguments)
        self.called.set()
        self.opened.wait(60)
        return self.answer(*arguments) if callable(self.answer) else self.answer

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.opened.set()
