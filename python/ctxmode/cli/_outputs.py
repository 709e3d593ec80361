"""Opens the files that a command writes.

No output replaces an input or another output, and a command that fails leaves the file at that path as it was.
"""

import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from ._errors import CommandError


def refuse_clashes(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> None:
    """Raises if an output would overwrite an input or another output.

    `outputs` maps each option to its path. Files are compared by identity, so links and a file that is redirected to
    standard input are caught too.
    """
    taken = {_identity(path): "an input" for path in inputs if path}
    with suppress(OSError, AttributeError):  # standard input may be closed
        taken[_inode(os.fstat(sys.stdin.fileno()))] = "an input"
    for option, path in outputs.items():
        if path is None or _is_special(path):
            continue
        if str(path) == "-":
            raise CommandError(f"{option} takes a file's name; standard output has the command's own report")
        if owner := taken.get(_identity(path)):
            raise CommandError(f"{option} {path} would overwrite {owner}; choose another path")
        taken[_identity(path)] = f"the output of {option}"


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    """Opens a temporary file that replaces `path` if the block succeeds. A pipe or a device is written directly."""
    if _is_special(path):
        with _open(path, "w") as stream:
            yield stream
        return
    target = path.resolve()
    draft = target.with_name(f".ctxmode-{secrets.token_hex(8)}")
    try:
        stream = _open(draft, "x")
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}") from None
    try:
        with stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def print_json(value: object) -> None:
    """Prints JSON as ASCII, which suits every terminal and pipe and escapes all control characters."""
    print(json.dumps(value))


def _open(path: Path, mode: str) -> TextIO:
    # A lone surrogate has no UTF-8 form, and its backslash form is its JSON escape.
    return path.open(mode, encoding="utf-8", errors="backslashreplace", newline="\n")  # type: ignore[return-value]


def _is_special(path: Path) -> bool:
    """A pipe or a device, which is written to and not replaced."""
    return path.exists() and not path.is_file()


def _identity(path: Path) -> object:
    return _inode(path.stat()) if path.exists() else path.resolve()


def _inode(status: os.stat_result) -> object:
    return status.st_dev, status.st_ino
