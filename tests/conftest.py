"""Fixtures that any test can ask for."""

import pytest
from manual import run_example  # noqa: F401
from servers import namespace, server, store_url  # noqa: F401

pytest.register_assert_rewrite("chat", "command_line", "models")
