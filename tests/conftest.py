"""Fixtures that any test can ask for."""

import pytest
from servers import namespace, server, store_url  # noqa: F401

pytest.register_assert_rewrite("chat", "command_line", "models")
