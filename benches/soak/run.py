"""Hands out steps, kills workers, restarts the store, and reads back what was acknowledged.

A step is sent again until it is acknowledged. The first worker is never killed, so that a leak has the whole run to
show in it.
"""

import gc
import multiprocessing
import random
import sys
import time
import traceback
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import psutil
from chat import TOOLS
from models import qwen
from servers import wait_until

from ctxmode import ContextError, ContextManager, StoreError

from . import evidence
from .check import Check
from .conversations import Conversation
from .faults import FAULTS
from .stores import STORES, Server, megabytes_on_disk
from .traffic import Traffic
from .worker import Answer, Outcome, Step, Worker, ids_of, serve

BUDGET = 1500
#: A worker gets at most this many steps at a time, and plays the async ones together.
BATCH = 16
#: The share of steps that go to the worker which had their conversation last. The others go to any worker.
STAYING = 0.9
#: The most turns between two kills, and between two restarts. A short run has them more often.
KILL_EVERY, RESTART_EVERY = 2000, 20_000
#: One conversation in this many has its last prompt rebuilt from the log when it is read back.
REBUILD_EVERY = 5
#: The run fails after this many seconds without an acknowledgement, and a step after this many repeats.
PATIENCE, MOST_REPEATS = 120, 20
COUNTED_AS = {"fork": "Forks", "delete": "Sessions deleted beside a fork", "delete_user": "Users deleted"}


@dataclass
class Plan:
    """What to play on one store. No turn begins after `minutes`, and a failure leaves its files in `folder`."""

    store: str
    turns: int
    workers: int
    seed: int
    fault: str | None
    minutes: float
    folder: Path


class Process:
    """A worker, the steps that it has not answered, and those that wait for it."""

    def __init__(self, kind: type[Worker], settings: dict[str, Any]) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([f"{__package__}.preload"])
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, kind, settings), daemon=True)
        self.process.start()
        theirs.close()
        self.batch: list[Step] = []
        self.waiting: deque[Step] = deque()
        self.is_free = False

    def fileno(self) -> int:
        return self.pipe.fileno()

    def kill(self) -> None:
        """The answers to its whole batch are lost, so steps that were stored are repeated too."""
        self.process.kill()
        self.process.join()
        self.pipe.close()


def soak(plan: Plan) -> tuple[Counter[str], Counter[str], dict[str, str]]:
    """Returns the figures, how often each rule was broken, and where that happened first."""
    with STORES[plan.store]() as server:
        check = Soak(server, plan).run()
    return check.figures, check.failures, check.examples


class Soak:
    def __init__(self, server: Server, plan: Plan) -> None:
        self.server, self.plan, self.kind = server, plan, FAULTS.get(plan.fault, Worker)
        self.settings = {"model": str(qwen()), "budget": BUDGET, "system": "You help customers.", "tools": TOOLS}
        self.settings |= {"store": server.url, "cache_sessions": 32}
        self.rng, self.check = random.Random(plan.seed), Check(qwen(), BUDGET, plan.turns, plan.seed)
        self.traffic = Traffic(plan.turns, plan.seed, self.check.tokenizer, self.queue)
        self.figures = self.check.figures
        self.workers: list[Process] = []
        self.resident: list[int] = []
        self.reported: set[str] = set()

    def run(self) -> Check:
        try:
            self.workers += (Process(self.kind, self.settings) for _ in range(self.plan.workers))
            self.reader = ContextManager(**self.settings)
            # Otherwise every full collection would walk through all of `transformers`.
            gc.freeze()
            with self.reader:
                self.started = self.heard = time.monotonic()
                self.play()
                self.figures["Turns a second"] = round(self.figures["Turns"] / (time.monotonic() - self.started))
        finally:
            gc.unfreeze()
            for worker in self.workers:
                worker.kill()
        left = [] if self.traffic.users else self.server.entries()
        self.check.hold("left behind", not left, f"once every user was deleted: {len(left):,}, such as {left[:3]}")
        self.check.memory(self.resident)
        self.report(left=left, resident=self.resident)
        return self.check

    def play(self) -> None:
        traffic = self.traffic
        kill_every, restart_every = min(traffic.turns // 5, KILL_EVERY), min(traffic.turns // 3 + 1, RESTART_EVERY)
        next_kill, next_restart = kill_every, restart_every
        while traffic.users or traffic.begun < traffic.turns:
            traffic.welcome()
            self.hand_out()
            if self.figures["Turns"] >= next_kill and (busy := [each for each in self.workers[1:] if each.batch]):
                next_kill += kill_every
                time.sleep(self.rng.uniform(0, 0.005))
                self.figures["Workers killed"] += 1
                self.replace(self.rng.choice(busy))
            if not traffic.going or next_restart <= self.figures["Turns"] < traffic.turns:
                next_restart += restart_every
                self.restart()
                self.hand_out()
            for worker in wait(self.workers, 1):
                self.hear(worker)
            if time.monotonic() - self.started > 60 * self.plan.minutes:
                traffic.turns = traffic.begun
            if time.monotonic() - self.heard > PATIENCE:
                self.check.hold("progress", False, f"after {self.figures['Turns']:,} turns")
                self.report(batches={worker.process.pid: worker.batch for worker in self.workers})
                return

    def queue(self, step: Step) -> None:
        steps = self.traffic.going[step.conversation].steps
        last = [worker for worker in self.workers if steps and worker.process.pid == steps[-1][-1]]
        self.rng.choice(last if last and self.rng.random() < STAYING else self.workers).waiting.append(step)

    def hand_out(self) -> None:
        for worker in self.workers:
            if worker.is_free and worker.waiting:
                worker.batch = [worker.waiting.popleft() for _ in range(min(BATCH, len(worker.waiting)))]
                worker.is_free = False
                for step in worker.batch:
                    conversation, pid = self.traffic.going[step.conversation], worker.process.pid
                    if step.way == "delete" and not step.repeats:
                        self.read_back(conversation)
                    if conversation.steps and conversation.steps[-1][-1] != pid:
                        self.figures["Changes of worker"] += 1
                    conversation.steps.append((step.way, len(conversation.history), step.is_async, pid))
                # If the worker has crashed, `hear` finds that out.
                with suppress(ConnectionError):
                    worker.pipe.send(worker.batch)

    def hear(self, worker: Process) -> None:
        try:
            outcomes = worker.pipe.recv()
        except (EOFError, OSError):
            self.check.hold("crashes", False, f"after {self.figures['Turns']:,} turns")
            self.report(batch=worker.batch)
            self.replace(worker)
            return
        batch, worker.batch, worker.is_free = worker.batch, [], True
        if worker is self.workers[0]:
            self.resident.append(psutil.Process(worker.process.pid).memory_info().rss)
        for step, outcome in zip(batch, outcomes, strict=True):
            self.settle(step, outcome)

    def settle(self, step: Step, outcome: Outcome) -> None:
        conversation = self.traffic.going[step.conversation]
        if isinstance(outcome, StoreError):
            self.repeat(step, "a StoreError", outcome)
            return
        if isinstance(outcome, str):
            self.fail(step, outcome)
            return
        self.heard = time.monotonic()
        if isinstance(outcome, Answer):
            self.check.prompt(conversation, step, outcome)
            self.report(conversation, step=step, answer=outcome)
            conversation.acknowledged, conversation.last = len(conversation.history), outcome
            self.figures["Turns"] += 1
            self.figures[f"Turns by {step.way}"] += 1
            self.figures["Turns by the async API"] += step.is_async
        else:
            self.figures[COUNTED_AS[step.way]] += 1
        self.traffic.follow(step)

    def repeat(self, step: Step, cause: str, error: StoreError | None = None) -> None:
        self.figures[f"Steps repeated after {cause}"] += 1
        step.repeats += 1
        if step.repeats > MOST_REPEATS:
            self.fail(step, f"still repeated after {error or cause}")
        else:
            self.queue(step)

    def fail(self, step: Step, error: str) -> None:
        conversation = self.traffic.going[step.conversation]
        self.check.hold("errors", False, f"in {conversation.name}: {error.splitlines()[-1]}")
        self.report(conversation, step=step, error=error)
        self.traffic.give_up(step)

    def replace(self, worker: Process) -> None:
        worker.kill()
        self.workers[self.workers.index(worker)] = Process(self.kind, self.settings)
        for step in worker.batch:
            self.repeat(step, "a kill")
        for step in worker.waiting:
            self.queue(step)

    def restart(self) -> None:
        """Crashes the store. Users who have finished are then read back, and deleted so that the store stays small."""
        on_disk, crashed = megabytes_on_disk(self.server), time.monotonic()
        self.server.crash()
        self.server.start()
        wait_until(lambda: self.reader.session("nobody").messages() == [], ignoring=[StoreError])
        self.figures["Store restarts"] += 1
        down = time.monotonic() - crashed
        for user in self.traffic.finished_users():
            for conversation in self.traffic.users[user]:
                self.figures["Branches"] += conversation.origin is not None and not conversation.session
                self.read_back(conversation)
            self.traffic.dismiss(user)
        self.server.tidy()
        self.heard = time.monotonic()
        turns, seconds = self.figures["Turns"], self.heard - self.started
        self.say(
            f"{turns:,} of {self.plan.turns:,} turns in {seconds / 60:.1f} min, {turns / seconds:,.0f} a second; "
            f"restarted in {down:.1f} s with {on_disk:,} MB on disk; resident MB: first worker "
            f"{max(self.resident[-1:], default=0) / 1e6:.0f}, driver {psutil.Process().memory_info().rss / 1e6:.0f}; "
            f"failures: {self.check.failures.total():,}"
        )

    def read_back(self, conversation: Conversation) -> None:
        if not conversation.last:
            return
        stored = rebuilt = error = None
        try:
            id = conversation.session or conversation.last.session
            stored = self.reader.session(conversation.user_name, id).messages()
            # A fork without a turn of its own has its parent's last prompt, which may have been deleted.
            if conversation.number % REBUILD_EVERY == 0 and id == conversation.last.session and stored:
                rebuilt = ids_of(self.reader.snapshot(conversation.last.request_id).prompt)
        except ContextError:
            error = traceback.format_exc()
            self.check.hold("errors", False, f"in reading back {conversation.name}: {error.splitlines()[-1]}")
        else:
            self.check.stored(conversation, stored, rebuilt)
        self.report(conversation, stored=stored, rebuilt=rebuilt, error=error)

    def report(self, conversation: Conversation | None = None, **details: object) -> None:
        """Prints each rule that has just been broken for the first time, and keeps the evidence."""
        for rule in self.check.examples.keys() - self.reported:
            self.reported.add(rule)
            stem, where = self.plan.folder / rule.replace(" ", "-"), self.check.examples[rule]
            self.say(f"{rule} failed {where}; see {stem}.*")
            about = {"rule": rule, "where": where, "plan": self.plan, "settings": self.settings}
            others = self.traffic.users[conversation.user] if conversation else []
            # If the store itself is what fails, the logs cannot be copied.
            with suppress(StoreError):
                evidence.keep(stem, self.server.url, others, about | details)

    def say(self, line: str) -> None:
        print(f"{self.plan.store}: {line}", file=sys.stderr, flush=True)
