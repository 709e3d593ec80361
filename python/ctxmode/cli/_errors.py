"""The error for a problem with a command's arguments or files."""

from ctxmode import ContextError


class CommandError(ContextError):
    """Printed as one line, without a traceback."""
