"""Writes the HTML report, one conversation at a time.

Text from a file or a store is untrusted. It is embedded as JSON with every "<" escaped, and the script only ever puts
it in text nodes. The page's content security policy allows no other script and no external resource.
"""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import TextIO

from ._timeline import Timeline, compact_json


class Page:
    def __init__(self, stream: TextIO) -> None:
        self.names: list[str] = []
        self._stream = stream
        self._script = _asset("charts.js") + _asset("page.js")
        digest = base64.b64encode(hashlib.sha256(self._script.encode()).digest()).decode()
        stream.write(_asset("page.html").format(script_hash=digest, style=_asset("page.css")))

    def add(self, timeline: Timeline) -> None:
        self._data(f"conversation-{len(self.names)}", timeline.to_json())
        self.names.append(timeline.name)

    def finish(self, title: str, subtitle: str, table: Sequence[Sequence[str]] = (), selected: int = -1) -> None:
        """`table` starts with its header. The page opens on request `selected` of the first conversation."""
        about = {"title": title, "subtitle": subtitle, "table": table, "selected": selected, "names": self.names}
        self._data("about", compact_json(about))
        self._stream.write(f"<script>{self._script}</script>\n</body>\n</html>\n")

    def _data(self, name: str, text: str) -> None:
        escaped = text.replace("<", "\\u003c")
        self._stream.write(f'<script type="application/json" id="{name}">{escaped}</script>\n')


def _asset(name: str) -> str:
    return files("ctxmode.cli._report").joinpath(name).read_text(encoding="utf-8")
