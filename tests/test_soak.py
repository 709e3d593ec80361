"""A short soak passes on each store, and fails by the right rule for each fault that is planted in it."""

import json
import re

import pytest
from models import ROOT

from ctxmode import ContextManager

pytestmark = pytest.mark.long
RULES = {
    "lost": "lost messages",
    "doubled": "doubled messages",
    "crossed": "other users",
    "over-budget": "budget",
    "unanswered": "sequence",
    "wrong-id": "spelling",
    "split-id": "ids of transformers",
    "leak": "memory",
    "orphaned": "lost messages",
    "undeleted": "deleted sessions",
    "stray": "left behind",
    "wrong-request": "snapshots",
}


@pytest.fixture
def soak(monkeypatch, capsys, tmp_path):
    monkeypatch.syspath_prepend(ROOT)
    from benches.soak.__main__ import main

    options = ["--turns=600", "--workers=2", f"--evidence={tmp_path}"]
    return lambda *arguments: (main([*options, *arguments]), capsys.readouterr().out)


def test_a_short_soak_passes_on_both_stores(soak, tmp_path):
    status, printed = soak("--turns=1200")
    assert status == 0, printed
    for figure in ("Turns | 600", "Store restarts | 3"):
        assert printed.count(f"| {figure} |") == 2
    for figure in ("Workers killed", "Turns by add_sampled", "Branches", "Forks", "Sessions deleted beside a fork"):
        assert len(re.findall(rf"\| {figure} \| [1-9]", printed)) == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("fault", "rule"), RULES.items())
def test_the_check_finds_a_planted_fault(soak, fault, rule):
    status, printed = soak("redis", "--plant", fault)
    assert status == 1
    assert f"FAILED {rule}:" in printed


def test_a_failure_leaves_the_prompt_and_the_logs_that_rebuild_it(soak, tmp_path):
    soak("redis", "--plant", "over-budget")
    [file] = tmp_path.glob("*/redis/budget.json")
    kept = json.loads(file.read_text("utf-8"))
    answer, step = kept["answer"], kept["step"]
    [conversation] = (each for each in kept["conversations"] if each["name"] in kept["where"])
    with ContextManager(**kept["settings"] | {"store": f"sqlite:///{file.with_suffix('.db')}"}) as manager:
        assert manager.snapshot(answer["request_id"]).prompt.token_ids.tolist() == answer["ids"]
        assert manager.session(step["user"], answer["session"]).messages() == conversation["history"]
