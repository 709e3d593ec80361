import argparse
import math
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from models import ROOT

from . import __doc__ as about
from .faults import FAULTS
from .run import Plan, soak
from .stores import STORES


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benches.soak", description=about.splitlines()[0])
    parser.add_argument("stores", nargs="*", default=list(STORES), metavar="STORE", help=" or ".join(STORES))
    parser.add_argument("--turns", type=int, default=1_000_000, help="shared equally among the stores")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0, help="varies the conversations, but does not fix the timing")
    parser.add_argument("--plant", choices=FAULTS, help="a fault that the check must find")
    parser.add_argument("--minutes", type=float, default=math.inf, help="begin no turn after this long, and finish")
    parser.add_argument("--evidence", type=Path, default=ROOT / ".benchmarks", help="where a failure leaves its files")
    options = parser.parse_args(arguments)
    turns = options.turns // len(options.stores)
    if not set(options.stores) <= set(STORES):
        parser.error(f"a store is {' or '.join(STORES)}")
    if len(set(options.stores)) < len(options.stores):
        parser.error("name each store once")
    if options.workers < 2 or turns < 100 * options.workers:
        parser.error("it takes two workers or more, and 100 turns for each of them on each store")

    folder = options.evidence / time.strftime("soak-%Y%m%d-%H%M%S")
    plans = [
        Plan(store, turns, options.workers, options.seed, options.plant, options.minutes, folder / store)
        for store in options.stores
    ]
    # The stores run side by side, so that the cores have work while one of them restarts and is read back.
    with ProcessPoolExecutor(len(plans), multiprocessing.get_context("spawn")) as pool:
        others = pool.map(soak, plans[1:])
        results = [soak(plans[0]), *others]

    for store, (figures, failures, examples) in zip(options.stores, results, strict=True):
        print(f"\n| {store} | |\n|---|--:|")
        for name, figure in sorted(figures.items()):
            print(f"| {name} | {figure:,} |")
        print(f"| Failures | {failures.total():,} |\n", flush=True)
        for rule, count in failures.items():
            print(f"FAILED {rule}: {count:,} times, first {examples[rule]}", flush=True)
    return int(any(failures for _, failures, _ in results))


if __name__ == "__main__":
    if sys.platform == "linux":
        # Under this policy, which children inherit, a process that wakes does not interrupt one that is running. There
        # are far more processes than cores, and each switch between them empties a core's caches.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    sys.exit(main(sys.argv[1:]))
