"""Programs that were written against release 1 keep working: its examples run, and all that it exported is there."""

import importlib
import inspect
import json
import warnings

import pytest
from release_1 import FOLDER, interface

from ctxmode import ContextManager

FROZEN = json.loads((FOLDER / "interface.json").read_text("utf-8"))


@pytest.mark.parametrize("page", sorted((FOLDER / "manual").glob("*.py")), ids=lambda page: page.stem)
def test_the_manuals_examples_run_unchanged(page, run_example):
    run_example(compile(page.read_text("utf-8"), page, "exec"))


def assert_takes_the_same_calls(function, frozen, where):
    """A parameter may be added if it is optional and moves no other. One that was required may become optional."""
    if "async" in frozen:
        assert inspect.iscoroutinefunction(function) == frozen["async"], where
    if "parameters" not in frozen:
        return
    old, new = frozen["parameters"], interface.parameters(function)
    positional = [each.strip("=") for each in old if not each.startswith("*")]
    assert [each.strip("=") for each in new[: len(positional)]] == positional, where
    assert {each.strip("*=") or each for each in old} <= {each.strip("*=") or each for each in new}, where

    def required(parameters):
        return {each.strip("*") for each in parameters if each.strip("*").isidentifier()}

    assert required(new) <= required(old), where


@pytest.mark.parametrize("name", FROZEN["names"])
def test_a_public_name_keeps_its_members_and_parameters(name):
    frozen, (module, attribute) = FROZEN["names"][name], name.split(":")
    with warnings.catch_warnings():
        if module == "ctxmode.report" or attribute == "open_async":
            warnings.simplefilter("ignore", DeprecationWarning)
        value = getattr(importlib.import_module(module), attribute)
        assert_takes_the_same_calls(value, frozen, name)
        for member, described in frozen.get("members", {}).items():
            assert member in interface.members(value)
            assert_takes_the_same_calls(getattr(value, member, None), described, f"{name}.{member}")
    if "bases" in frozen:
        assert set(frozen["bases"]) <= {base.__name__ for base in value.__mro__}


def test_every_setting_is_still_an_argument_of_the_manager():
    names = FROZEN["names"]["ctxmode:Settings"]["members"]
    with ContextManager(**dict.fromkeys(names)) as manager:
        assert [name for name in names if not hasattr(manager.settings, name)] == []


@pytest.mark.parametrize("command", FROZEN["flags"])
def test_a_command_keeps_its_flags(command):
    assert set(FROZEN["flags"][command]) <= set(interface.flags(command))
