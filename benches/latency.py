"""Runs `test_latency.py`, and prints its medians and their ratios as a Markdown table.

A shared machine changes speed from one second to the next, so each figure is the median of several passes.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from test_latency import SIZES, WAYS

Medians = dict[tuple[str, str], float]

PASSES = 7
LINES = {
    "transformers": ("transformers apply_chat_template", "#8a8f98"),
    "fastokens": ("hand-written template + fastokens", "#d9822b"),
    "ctxmode": ("ctxmode", "#1f6feb"),
    "floor": ("encoding the new turn alone", "#2da44e"),
}


def measure(data: str | None) -> Medians:
    """Microseconds, by size of history and way."""
    with tempfile.TemporaryDirectory() as folder:
        report, tests = Path(folder, "report.json"), Path(__file__).with_name("test_latency.py")
        command = [sys.executable, "-m", "pytest", "--quiet", tests, "--benchmark-quiet", f"--benchmark-json={report}"]
        subprocess.run(command + [f"--data={data}"] * bool(data), stdout=sys.stderr, check=True)
        runs = json.loads(report.read_bytes())["benchmarks"]
    return {(run["group"], run["params"]["way"]): run["stats"]["median"] * 1e6 for run in runs}


def tabulate(medians: Medians) -> None:
    print(f"| One turn, in µs, after | {' | '.join(f'{size} tokens' for size in SIZES)} |\n|---|" + "--:|" * len(SIZES))
    for way in WAYS:
        cells = (f"{medians[size, way]:,.{medians[size, way] < 100:d}f}" for size in SIZES)
        print(f"| {way} | {' | '.join(cells)} |")
    for slow, fast in (("fastokens", "ctxmode"), ("transformers", "ctxmode"), ("ctxmode", "floor")):
        cells = (f"{medians[size, slow] / medians[size, fast]:,.1f}×" for size in SIZES)
        print(f"| {slow} / {fast} | {' | '.join(cells)} |")
    ours, floor = (medians["load", way] / 1000 for way in ("ctxmode", "floor"))
    print(f"\nLoading 100k tokens: {ours:.1f} ms, and encoding their text {floor:.1f} ms: {ours / floor:.1f}×.")


def draw(medians: Medians, file: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    for way, (label, color) in LINES.items():
        times = [medians[size, way] for size in SIZES]
        axes.plot(list(SIZES.values()), times, marker="o", color=color, linewidth=3 if way == "ctxmode" else 1.5)
        end = (max(SIZES.values()), times[-1])
        axes.annotate(
            f"{label}: {times[-1]:,.0f} µs", end, (8, 0), textcoords="offset points", color=color, va="center"
        )
    axes.set(xscale="log", yscale="log", xlabel="Tokens of history", ylabel="Median time of one turn")
    axes.set_xticks(list(SIZES.values()), list(SIZES))
    axes.set_yticks([10**power for power in range(1, 7)], ["10 µs", "100 µs", "1 ms", "10 ms", "100 ms", "1 s"])
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with sgd.jsonl, crosswoz.jsonl and tau_airline.jsonl")
    parser.add_argument("--chart", type=Path, help="where to draw them")
    arguments = parser.parse_args()
    passes = [measure(arguments.data) for _ in range(PASSES)]
    found = {key: statistics.median(medians[key] for medians in passes) for key in passes[0]}
    tabulate(found)
    if arguments.chart:
        draw(found, arguments.chart)
