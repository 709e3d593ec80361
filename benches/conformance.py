"""Compares every prompt's token ids with `transformers`', on real dialogues under a budget that makes them compact.

The exit status is 1 if any differ.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from workload import SMOLLM, qwen, records, reference, rendered

from ctxmode import ContextManager, Prompt

#: The airline runs open with a policy and tool schemas of about 4,000 tokens.
BUDGETS = {"sgd": 300, "crosswoz": 400, "tau_airline": 6000}


def prompts(manager: ContextManager, dialogue: dict) -> Iterator[Prompt]:
    session = manager.session(tools=dialogue.get("tools"), mode="stateless")
    for message in dialogue["messages"]:
        if message["role"] == "assistant":
            yield session.prompt()
        session.add(message)


def is_exact(model: str | Path, prompt: Prompt) -> bool:
    text = rendered(model, prompt.messages, prompt.tools)
    return prompt.token_ids.tolist() == reference(model).encode(text, add_special_tokens=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with " + ", ".join(BUDGETS))
    data, wrong = parser.parse_args().data, 0
    print("| Model | Dialogues | Budget | Prompts | After a compaction | Equal |\n|---|---|--:|--:|--:|--:|")
    for title, model in {"SmolLM2": SMOLLM, "Qwen2.5": qwen()}.items():
        for name, budget in BUDGETS.items():
            manager = ContextManager(model, budget=budget)
            made = [prompt for dialogue in records(data / f"{name}.jsonl") for prompt in prompts(manager, dialogue)]
            compacted = sum(prompt.epoch > 0 for prompt in made)
            equal = sum(is_exact(model, prompt) and prompt.tokens <= budget for prompt in made)
            print(f"| {title} | {name} | {budget:,} | {len(made):,} | {compacted:,} | {equal:,} |", flush=True)
            wrong += len(made) - equal
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
