"""Fixtures that any test can ask for."""

from servers import namespace, server, store_url  # noqa: F401
