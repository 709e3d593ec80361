"""Reads names, signatures and command-line flags, in the same way under release 1 and under later ones."""

import dataclasses
import inspect
import io
import re
from contextlib import redirect_stdout, suppress

from ctxmode.cli import main


def members(cls):
    """A dataclass field without a default is not an attribute of its class, so `dir` alone would miss it."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {*dir(cls), *(field.name for field in fields)}


def parameters(function):
    """Each parameter as text: "name" if it is required, "name=" if not, after "*" if it is keyword-only."""
    marks = {"VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    return [
        marks.get(each.kind.name)
        or "*" * (each.kind is each.KEYWORD_ONLY) + each.name + "=" * (each.default is not each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def flags(command):
    """The options that a command's help lists, without those that its descriptions only mention."""
    with redirect_stdout(io.StringIO()) as out, suppress(SystemExit):
        main([*command.split()[1:], "--help"])
    listed = re.findall(r"^  (-\S+(?: \S+)*)", re.sub(r"\x1b\[[\d;]*m", "", out.getvalue()), re.M)
    return sorted(set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(listed))))
