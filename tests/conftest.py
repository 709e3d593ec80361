"""Fixtures that any test can ask for."""

import pytest
from free_threaded import IS_FREE_THREADED, is_absent
from manual import run_example  # noqa: F401
from servers import namespace, server, store_url  # noqa: F401

pytest.register_assert_rewrite("chat", "command_line", "models")

# These share their set-up with LangChain's.
collect_ignore_glob = ["test_framework*.py"] if IS_FREE_THREADED else []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if is_absent(error.name or ""):
            pytest.skip(f"{error.name} has no free-threaded build")
        raise
