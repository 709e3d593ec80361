"""Turns conversations into token ids on a Ray cluster: JSON Lines in, Parquet out, one row for each request.

pip install 'ray[data]'
python examples/ray_batch.py examples/support.jsonl requests --model HuggingFaceTB/SmolLM2-135M-Instruct

It joins the cluster at RAY_ADDRESS, or starts one on this machine. Every node needs ctxmode, the model and both paths.
A file is one task, so split a large set into many files.
"""

import argparse
import json
from functools import partial

import pyarrow as pa  # type: ignore[import-untyped]
import ray

from ctxmode import ContextManager


def to_requests(files: pa.Table, manager: ContextManager) -> pa.Table:
    """A manager travels as its settings, and each worker process loads the tokenizer once."""
    lines = (line for file in files["bytes"].to_pylist() for line in file.splitlines())
    conversations = [json.loads(line) for line in lines if line.strip()]
    # Ray gives a task one core.
    batch = manager.batch(conversations, every_turn=True, threads=1)
    return pa.table(
        {
            "id": pa.array([conversation["id"] for conversation in conversations]).take(batch.conversation),
            "turn": range(len(batch)) - batch.conversation.searchsorted(batch.conversation),
            "tokens": batch.tokens,
            "reused": batch.reused,
            "token_ids": pa.LargeListArray.from_arrays(batch.offsets, batch.token_ids),  # Not copied.
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="a file or folder of JSON Lines, each with `id`, `messages` and maybe `tools`")
    parser.add_argument("target", help="the folder for the Parquet files")
    parser.add_argument("--model", required=True, help="a hub name or a model folder")
    parser.add_argument("--budget", type=int, default=4000)
    arguments = parser.parse_args()

    manager = ContextManager(model=arguments.model, budget=arguments.budget)
    ray.init(include_dashboard=False)
    # `read_json` would give all messages and tool schemas the same fields in one order, and so change the prompts.
    # `read_text` would also end a line at a U+2028 inside a message.
    files = ray.data.read_binary_files(arguments.source)
    requests = files.map_batches(partial(to_requests, manager=manager), batch_format="pyarrow", batch_size=1)
    requests.write_parquet(arguments.target)


if __name__ == "__main__":
    main()
