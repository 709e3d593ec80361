"""Runs each benchmark whose inputs are given, one at a time, and prints their tables as Markdown."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from workload import ROOT, qwen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of dialogues; docs/benchmarks.md says which")
    parser.add_argument("--gguf", type=Path, help="SmolLM2-1.7B-Instruct, or a smaller SmolLM2, for llama-server")
    parser.add_argument("--release-1", type=Path, help="a folder in which release 1 is installed")
    given = parser.parse_args()
    data = ["--data", given.data] if given.data else []
    (ROOT / ".benchmarks").mkdir(exist_ok=True)
    # Each with its arguments, and what it lacks if it cannot run.
    scripts = {
        "latency": ([*data, "--chart", ROOT / ".benchmarks/latency.png"], None),
        "paths": (data + (["--release-1", given.release_1] if given.release_1 else []), None),
        "sampled": (data, None),
        "scale": (data, None if sys.platform == "linux" else "Linux"),
        "stores": ([], None if shutil.which("redis-server") else "Redis and PostgreSQL"),
        "slots": (data, None),
        "quality": ([*data, "--model", qwen()], None if data else "DATA"),
        "conformance": (data, None if data else "DATA"),
        "engine": ([*data, "--gguf", given.gguf], None if given.gguf else "GGUF"),
        "answers": (["--gguf", given.gguf], None if given.gguf else "GGUF"),
    }
    failed = False
    for name, (arguments, lacking) in scripts.items():
        print(f"\n## {name}\n", flush=True)
        if lacking:
            print(f"Skipped: it needs {lacking}.", flush=True)
        else:
            failed |= subprocess.run([sys.executable, ROOT / f"benches/{name}.py", *arguments]).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
