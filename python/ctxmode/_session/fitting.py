"""Finds the session of a history that comes with no id, and makes its prompt.

A user's sessions form a tree. Conversations that open alike begin in one session, whose id is a digest of that opening.
A history that parts from a session's goes on in a branch, whose id is a digest of its messages up to the first that
differs. So every worker comes to the same session, by way of a pointer or else from the root, and a session that has
expired only costs the work of taking the history in again.
"""

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from operator import attrgetter

from ctxmode import _core, _settings
from ctxmode._runtime.flow import Flow, run
from ctxmode._session import pointers
from ctxmode._session.prompt import Prompt
from ctxmode._session.service import Service
from ctxmode._session.session import AsyncSession, Session, listed
from ctxmode._settings import Mode
from ctxmode._storage.cache import Head, Past, empty, local_clock
from ctxmode._storage.ids import ID_BYTES
from ctxmode._storage.log import Log, computed
from ctxmode._storage.storage import SESSION_TTL, Storage
from ctxmode.errors import MessageError
from ctxmode.stores import Key
from ctxmode.stores._protocol import goes_on_from, last_for


def fit(
    service: Service,
    kind: type[Session | AsyncSession],
    given: object,
    user: str,
    system: object,
    tools: object,
    mode: Mode,
) -> Prompt | Flow[Prompt]:
    """The prompt, or a flow for it if that needs more than one call into the core.

    `given` is messages, or a request's body in any form. `tools` win over those of a body.
    """
    if type(given) is not bytes:
        given, tools = _messages_and_tools(given, tools)
    instructions = _settings.instructions(system, tools)
    if service.fitter is None or mode != "session":
        return _search(service, kind, _core.History(service.engine, given, user, instructions), user, mode)
    served, history = service.fitter.fit(given, user, instructions)
    if served is None:
        assert history is not None
        return _search(service, kind, history, user, mode)
    name, made, is_new, log_id = served
    key = Key(service.settings.namespace, user, name)
    # This keeps the session's state in the cache.
    service.cache.open(key)
    if history is not None:
        ttl = service.settings.ttl or SESSION_TTL
        run(pointers.note(service.storage.stores[0], key, history, ttl, service.stats))
    return service.prompt(key, mode, made, is_new, log_id)


def _messages_and_tools(given: object, tools: object) -> tuple[object, object]:
    if isinstance(given, str):
        return given.encode(errors="surrogatepass"), tools
    if isinstance(given, bytes | bytearray | _core.Body):
        return given, tools
    if isinstance(given, Mapping):
        if "messages" not in given or "system" in given:
            raise MessageError('a history is a list of chat messages, or a Chat Completions request with "messages"')
        given, tools = given["messages"], given.get("tools") if tools is None else tools
    return listed(given), tools


def _search(
    service: Service, kind: type[Session | AsyncSession], history: _core.History, user: str, mode: Mode
) -> Flow[Prompt]:
    if mode == "stateless":
        return (yield from kind(service, user, None, mode, None)._fit(history))
    storage = service.async_storage if kind is AsyncSession else service.storage
    store = storage.stores[0]
    name = yield from pointers.find(store, service.settings.namespace, user, history)
    name = name or (yield from _root(storage, service.settings.namespace, user, history, mode))
    session, passed = kind(service, user, name, mode, None), set[str]()
    while True:
        log = session._log
        # All that such an archive brings back is the slots of an earlier conversation that opened like this one.
        if service.settings.archive_policy == "entities" and (yield from log.look(_has_lost_its_messages)):
            yield from session._reset()
        try:
            prompt = yield from session._fit(history)
        except _core.DivergedError:
            passed.add(session.id)
        else:
            yield from pointers.note(store, log.key, history, storage.hot_life(log.ttl), service.stats)
            return prompt

        # A request that comes again gets the prompt that it had, however far its conversation has gone on since.
        if history.length <= log.head.context.length:
            log_id, context = (yield from _past(log, history)).head
            if served := history.prompt_in(context):
                return Prompt(served, log.key, log_id[:ID_BYTES], service.settings.cache_salt_key)
        if (parting := (yield from log.look(history.parting))) is None:
            continue
        name, replaces_unanswered = parting
        while name in passed:
            name += "+"
        branch = kind(service, user, name, mode, None)
        yield from branch._log.look(attrgetter("position"))
        if branch._log.head.context.position:
            session = branch
        elif replaces_unanswered:
            service.cache.forget(branch._log.key)
            try:
                yield from session._follow(history, True)
            except _core.DivergedError:
                continue
        else:
            past = yield from _past(log, history)
            if (yield from log.copy_to(branch._log, past)):
                # A client that regenerates once will do so again, and the branch need not read its log for that.
                records, (_, context) = past
                head = Head(branch._log.head.log_id, context.fork())
                branch._log.cached.past = Past(records[: context.position], head)
                if service.hooks:
                    service.hooks.forked(log.key, branch._log.key)
            session = branch


def _root(storage: Storage, namespace: str, user: str, history: _core.History, mode: Mode) -> Flow[str]:
    """A session keeps the lasting slots that it began with, so conversations that begin with others do not share it."""
    root = history.root(local_clock())
    lasting = storage.lasting(Key(namespace, user, root)) if mode == "persistent" else None
    if lasting is None or not (facts := (yield from lasting.read())):
        return root
    return hashlib.sha256(json.dumps([root, facts]).encode()).hexdigest()[:32]


def _has_lost_its_messages(context: _core.Context) -> bool:
    return context.position > 0 and context.length == 0


def _past(log: Log, history: _core.History) -> Flow[Past]:
    """The log's records, and the last of its states that the history goes on from."""
    yield from log.look(attrgetter("position"))
    log_id, past = log.head.log_id, log.cached.past
    nothing = Past([], Head(log_id, empty(log.engine).context))
    records, (_, start) = past if past and past.head.log_id == log_id else nothing
    last = last_for(log.store, records[-1] if records else b"")
    tail = yield partial(log.store.read, log.key, log_id, len(records), None, *last)
    if not goes_on_from(tail, log_id, len(records)):
        log.cached.past = None
        return nothing
    records = [*records, *tail.records]
    find = partial(history.last_before, start, records, log.head.context)
    context = yield from computed(find, records[start.position :])
    log.cached.past = past = Past(records, Head(log_id, context))
    return past
