"""What to send to the model for one turn."""

import copy
import hashlib
import hmac
import json
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from ctxmode import _core
from ctxmode._settings import Mode
from ctxmode._storage import ids
from ctxmode.errors import ContextError
from ctxmode.stores import Key

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Prompt:
    """One request. It never changes, and each of its forms is made only when it is read."""

    __slots__ = ("_core", "_key", "_log_id", "_mode", "_salt_key")

    def __init__(
        self, core: _core.Prompt, key: Key, log_id: bytes, salt_key: str | None, mode: Mode = "stateless"
    ) -> None:
        """`mode` is that of the session which its usage calibrates."""
        self._core = core
        self._key = key
        self._log_id = log_id
        self._salt_key = salt_key
        self._mode = mode

    @property
    def messages(self) -> list[Any]:
        """New plain dicts, ready for an OpenAI-compatible client."""
        return self._core.messages()

    @property
    def tools(self) -> list[Any]:
        """The tool schemas that were counted, to send with `messages`."""
        return self._core.tools()

    @property
    def text(self) -> str:
        """The chat template's rendering, with the generation prompt. A hosted model raises `ModelError`."""
        return self._core.text()

    @property
    def token_ids(self) -> "NDArray[np.uint32]":
        """The ids of `text`, read-only and not copied. A hosted model raises `ModelError`."""
        return self._core.token_ids()

    @property
    def stop_token_ids(self) -> list[int]:
        """The ids at which an engine should stop sampling the reply. A hosted model raises `ModelError`."""
        return self._core.stop_token_ids()

    @property
    def message_index(self) -> "NDArray[np.int32]":
        """For each of `token_ids`, the place of its message in `Session.messages()`, or -1 if it has none there."""
        return self._core.message_index()

    @property
    def tokens(self) -> int:
        """The size of the whole request, never above the budget."""
        return self._core.tokens

    @property
    def exact(self) -> bool:
        """False if `tokens` is an estimate: for a hosted model, or with media."""
        return self._core.exact

    @property
    def reused(self) -> int:
        """The leading tokens shared with this session's previous prompt."""
        return self._core.reused

    @property
    def epoch(self) -> int:
        """Goes up at each compaction, and whenever else the prompt cannot extend the previous one."""
        return self._core.epoch

    @property
    def layers(self) -> dict[str, int]:
        """Tokens by layer: system, slots, summary, turns and notes. They add up to `tokens`."""
        return self._core.layers()

    @property
    def dropped(self) -> Counter[str]:
        """How many messages are not shown whole, as "evicted", "masked" and "cut". It is empty if all of them are."""
        return +Counter(self._core.dropped())

    @property
    def request_id(self) -> str:
        """What `ContextManager.snapshot` takes to rebuild this prompt."""
        return self._core.id or self._issued_id(self._core.position)

    @property
    def cache_salt(self) -> str:
        """For engines that keep tenants' prefix caches apart: one for each user, or for each session that has none.

        Anyone who knows the names can compute it, unless the setting `cache_salt_key` is given.
        """
        if isinstance(forms := cast(object, self._core), _Forms):
            return forms.cache_salt
        tenant = json.dumps(self._key[: 2 if self._key.user else 3]).encode()
        if self._salt_key is None:
            return hashlib.sha256(tenant).hexdigest()[:32]
        return hmac.digest(self._salt_key.encode(errors="surrogatepass"), tenant, "sha256").hex()[:32]

    def to_json(self) -> bytes:
        """`{"messages": [...], "tools": [...]}` in UTF-8. Without tools that field is left out, as providers demand."""
        return self._core.to_json()

    def token_ids_json(self) -> bytes:
        """`token_ids` as a JSON array, for an engine's HTTP API. A hosted model raises `ModelError`."""
        return self._core.token_ids_json()

    def _issued_id(self, position: int) -> str:
        return ids.encode(ids.Place(self._key, self._log_id, position))

    def __deepcopy__(self, _: object) -> "Prompt":
        return self

    def __copy__(self) -> "Prompt":
        return self

    def __getstate__(self) -> tuple[None, dict[str, object]]:
        state = {name: getattr(self, name) for name in Prompt.__slots__}
        forms = _Forms(self._core, self.cache_salt) if isinstance(self._core, _core.Prompt) else self._core
        return None, state | {"_core": forms, "_salt_key": None}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prompt) and self._place() == other._place()

    def __hash__(self) -> int:
        return hash(self._place())

    def _place(self) -> ids.Place:
        return ids.Place(self._key, self._log_id, self._core.position)

    def __repr__(self) -> str:
        return f"Prompt(tokens={self.tokens}, exact={self.exact}, reused={self.reused}, epoch={self.epoch})"


class _Forms:
    """Stands for the core's prompt in a pickle. It has every form ready, so that reading it needs no model or store."""

    def __init__(self, core: _core.Prompt, cache_salt: str) -> None:
        self.cache_salt = cache_salt
        self._results: dict[str, object] = {}
        # These two describe the whole session, and only a snapshot reads them.
        for name in (name for name in dir(core) if not name.startswith("_") and name not in ("account", "missing")):
            if not callable(member := getattr(core, name)):
                setattr(self, name, member)
                continue
            try:
                self._results[name] = member()
            except ContextError as error:
                self._results[name] = error.with_traceback(None)

    def __getattr__(self, name: str) -> Callable[[], object]:
        if name not in vars(self).get("_results", ()):
            raise AttributeError(name)
        return partial(self._result, name)

    def _result(self, name: str) -> object:
        result: Any = copy.deepcopy(self._results[name])
        if isinstance(result, ContextError):
            raise result
        if name == "token_ids":
            result.flags.writeable = False
        return result
