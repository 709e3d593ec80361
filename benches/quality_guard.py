"""How often the guard has to repair or refuse a summary of the support suite.

In use only a hook's summary passes the guard. To judge the built-in summarizer by the same rule, it is plugged in here
as a hook, where it has half of the summary layer for each part.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from ctxmode import ContextManager
from ctxmode.hooks import OpenAISummarizer, Summarizer, Turns

SUITE = Path(__file__).parent / "data"


def built_in(model: str) -> Summarizer:
    def summarize(turns: Turns) -> str:
        session = ContextManager(model, budget=10**6, max_rounds=1, summary_tokens=turns.max_tokens).session()
        session.add(*turns, {"role": "user", "content": "ok"})
        # The standing statements count too, since the summary does not repeat them. Only quotations begin with "#".
        memory = session.prompt().messages[0]["content"].partition("</ctx_memory>")[0]
        return "\n".join(line for line in memory.splitlines() if line.startswith("#"))

    return summarize


def guard(options: argparse.Namespace) -> Iterator[tuple[str, ...]]:
    yield "Summarizer", "Conversations", "Summaries", "Repaired", "Refused", "Failed", "Guard needed"
    slots = json.loads((SUITE / "support_slots.json").read_text("utf-8"))
    suite = [json.loads(line) for line in (SUITE / "support_suite.jsonl").read_text("utf-8").splitlines()]
    apart = [conversation["messages"] for conversation in suite]
    by_language = [[m for c in suite if c["lang"] == lang for m in c["messages"]] for lang in ("en", "zh")]
    runs = {
        "Each alone, `max_rounds=4`": (apart, {"max_rounds": 4}),
        "Each alone, `budget=400`, `summary_tokens=160`": (apart, {"budget": 400, "summary_tokens": 160}),
        "Joined by language, defaults": (by_language, {}),
    }
    summarizers = {"Built-in": built_in(options.model)}
    if options.summarizer:
        summarizers[options.summarizer] = OpenAISummarizer(options.summarizer, temperature=0)
    for name, summarizer in summarizers.items():
        for title, (conversations, settings) in runs.items():
            manager = ContextManager(options.model, slots=slots, summarizer=summarizer, hook_timeout=300, **settings)
            for messages in conversations:
                session = manager.session()
                for message in messages:
                    session.add(message)
                    if message["role"] == "user":
                        session.prompt()
                        manager.wait()
            stats = manager.stats()
            accepted, repaired, empty, oversized = (
                int(stats.get(f"summaries_{verdict}", 0)) for verdict in ("accepted", "repaired", "empty", "oversized")
            )
            refused, failed = empty + oversized, stats.get("summarizer_error", 0) + stats.get("summarizer_timeout", 0)
            needed = (repaired + refused) / max(accepted + refused, 1)
            yield name, title, str(accepted + refused), str(repaired), str(refused), f"{failed:.0f}", f"{needed:.1%}"
