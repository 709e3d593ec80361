"""Measures what prompts remember and what they cost, beside the simple methods. Prints Markdown tables.

    python benches/quality.py --data FOLDER --model Qwen/Qwen2.5-7B-Instruct [MEASURE ...]

ctxmode is given only a model and a budget. docs/quality.md defines the measures. Apart from a model-backed summarizer,
every figure is deterministic.
"""

import argparse
from pathlib import Path

from quality_agents import agents
from quality_cold import cold
from quality_dialogues import prefix, values
from quality_guard import guard
from quality_questions import evidence, preferences
from quality_statements import statements

MEASURES = {each.__name__: each for each in (values, evidence, preferences, statements, agents, prefix, cold, guard)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", nargs="*", help=f"some of: {', '.join(MEASURES)} (default: all)")
    parser.add_argument(
        "--data", type=Path, required=True, help="the folder of conversations that docs/quality.md lists"
    )
    parser.add_argument("--model", required=True, help="a hub name or a model folder, to count tokens with")
    parser.add_argument("--embedder", help="a hub model with onnx/model.onnx, for hybrid recall; needs onnxruntime")
    parser.add_argument("--summarizer", help="a chat model at $OPENAI_BASE_URL, to run the guard on as well")
    parser.add_argument("--limit", type=int, metavar="N", help="use only the first N conversations of each set")
    options = parser.parse_args()
    for name in set(options.measures) - MEASURES.keys():
        parser.error(f"{name} is not one of {', '.join(MEASURES)}")
    for name in options.measures or MEASURES:
        for number, row in enumerate(MEASURES[name](options)):
            print("|", " | ".join(row), "|", flush=True)
            if number == 0:
                print("|" + "---|" * len(row))
        print()


if __name__ == "__main__":
    main()
