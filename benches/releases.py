"""Times whole sessions and a prompt's forms under this release and under release 1, each in processes of its own.

As a script it measures whichever release it imports and prints JSON, so it uses only what release 1 had.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from scale import our_rounds
from workload import ROOT, Messages, dialogues, endless, qwen, records, seconds, take

from ctxmode import ContextManager, Session

PASSES = 3


def agent_run(data: str | None) -> Messages:
    """A coding agent's runs, one after another, since few of them alone would compact.

    Without a data folder it is a run whose every result is the text of a whole dialogue.
    """
    if data:
        # A run opens with a system prompt and a task, and ends with a result, which the next task replaces.
        runs = [run["messages"] for run in records(Path(data) / "agent_runs.jsonl")]
        return [runs[0][0], *(message for run in runs for message in run[1:-1])]
    run = [{"role": "user", "content": "Find out what each customer wanted."}]
    for number, messages in zip(range(200), itertools.cycle(dialogues(None))):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "read", "arguments": f'{{"n": {number}}}'}}
        result = {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(messages, ensure_ascii=False)}
        run += [{"role": "assistant", "content": None, "tool_calls": [call]}, result]
    return run


def agent_steps(data: str | None) -> list[tuple[float, bool]]:
    """The microseconds of each prompt of the agent's run at a budget of 32,000, and whether it compacted."""
    manager, steps = ContextManager(qwen(), budget=32_000), []
    session = manager.session()
    for message, following in itertools.pairwise(agent_run(data)):
        session.add(message)
        if following["role"] == "assistant":
            before, spent = manager.stats()["compactions"], seconds(session.prompt)
            steps.append((spent * 1e6, manager.stats()["compactions"] > before))
    return steps


def tool_turns(data: str | None) -> list[float]:
    """The microseconds of `add` and `token_ids` in conversations with tools and calls, which never compact."""
    source = Path(data) / "tau_airline.jsonl" if data else ROOT / "examples/support.jsonl"
    manager, micros = ContextManager(qwen(), budget=10**6), []

    def turn(session: Session, messages: Messages) -> object:
        session.add(*messages)
        return session.prompt().token_ids

    for run in (record for record in records(source) if record.get("tools")):
        session, messages = manager.session(tools=run["tools"]), run["messages"]
        replies = [place for place, message in enumerate(messages) if place and message["role"] == "assistant"]
        for start, end in itertools.pairwise([0, *replies]):
            micros.append(seconds(partial(turn, session, messages[start:end])) * 1e6)
    return micros


def forms(data: str | None, name: str) -> list[float]:
    """The microseconds of reading one form of the prompt after each turn, at 107k tokens."""
    stream, session, micros = endless(data), ContextManager(qwen(), budget=10**6).session(), []
    session.add(*take(stream, 107_000))
    for _ in range(100):
        session.add(next(stream), next(stream))
        prompt = session.prompt()
        micros.append(seconds(lambda: getattr(prompt, name)) * 1e6)  # noqa: B023
    return micros


def measure(data: str | None) -> dict[str, float]:
    steps = agent_steps(data)
    return {
        "Mean turn over 2,000 rounds at 4,000": statistics.median(our_rounds(data, 2000).mean() for _ in range(5)),
        "A compaction in an agent run at 32,000": statistics.median(spent for spent, compacts in steps if compacts),
        "Mean prompt in that run": statistics.fmean(spent for spent, _ in steps),
        "Median turn of conversations with tool calls": statistics.median(tool_turns(data)),
        "`messages` at 107k": statistics.median(forms(data, "messages")),
        "`text` at 107k": statistics.median(forms(data, "text")),
    }


def table(data: str | None, release_1: str | None) -> str:
    """`release_1` is the folder in which that is installed."""
    if release_1 is None:
        return "The comparison with release 1 is skipped: `make bench-paths` installs that."
    command = [sys.executable, __file__, *(["--data", data] if data else [])]
    environments = [None, os.environ | {"PYTHONPATH": release_1}]
    passes = [[json.loads(subprocess.check_output(command, env=env)) for env in environments] for _ in range(PASSES)]
    lines = ["| Measure | Now | Release 1 | Ratio |", "|---|--:|--:|--:|"]
    for name in passes[0][0]:
        now, then = (statistics.median(figures[name] for figures in own) for own in zip(*passes, strict=True))
        lines.append(f"| {name} | {now:,.0f} µs | {then:,.0f} µs | {now / then:.2f} |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", help="a folder with sgd.jsonl, crosswoz.jsonl, agent_runs.jsonl and tau_airline.jsonl"
    )
    print(json.dumps(measure(parser.parse_args().data)))
