"""Finds the code blocks of a page of the manual, and runs examples the way that a reader would."""

import re
import sys
import types

import pytest

FENCE = re.compile(r"^(?P<unrun><!-- not run -->\s*)?^```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S)


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Gives a function that runs compiled code. A test's examples share one namespace and one empty folder."""
    # A real module, because dataclasses and pickle look a class's module up by name.
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    return lambda code: exec(code, vars(module))
