"""Runs the command in this process, and makes conversations for it."""

import io
import json
import random
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from ctxmode.cli import main

SUPPORT = Path(__file__).parents[1] / "examples" / "support.jsonl"
WORDS = [
    "parcel",
    "refund",
    "window",
    "garden",
    "ticket",
    "invoice",
    "morning",
    "colour",
    "basket",
    "driver",
    "letter",
    "market",
    "winter",
    "silver",
    "bridge",
    "coffee",
    "pillow",
    "number",
    "street",
    "branch",
    "member",
    "camera",
    "engine",
    "island",
    "jacket",
    "ladder",
    "mirror",
    "orange",
    "pocket",
    "rocket",
]


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return status, out.getvalue(), err.getvalue()


def printed(*arguments):
    status, out, err = run(*arguments)
    assert (status, err) == (0, "")
    return out


def reported(*arguments):
    return json.loads(printed(*arguments, "--json"))


def refused(*arguments):
    status, out, err = run(*arguments)
    assert (status, out) == (1, "")
    assert err.startswith("error: ")
    assert err.count("\n") == 1
    return err


def chat(rounds, seed=0, words=12):
    """Rounds of distinct sentences, ending with a reply."""
    pick = random.Random(seed)
    return [
        {"role": role, "content": f"{' '.join(pick.choices(WORDS, k=words))} {role[0]}{turn}."}
        for turn in range(rounds)
        for role in ("user", "assistant")
    ]


def write_lines(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def read_lines(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
