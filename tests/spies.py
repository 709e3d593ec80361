"""A store that lets a test see each call, and do something just before or after it."""

from ctxmode import StoreError
from ctxmode.stores import open_store
from ctxmode.stores._async import async_form


def open_async(store=None):
    return async_form(open_store(store))


def nothing(*_):
    pass


def fail(*_):
    raise StoreError("the connection was lost")


def at_call(number, action):
    """A hook that acts at one call, counting from 0. `left` is negative once it has."""

    def hook(*_):
        hook.left -= 1
        if hook.left == -1:
            action()

    hook.left = number
    return hook


class Spy:
    def __init__(self, store=None):
        self.store = open_store(store)
        self.calls = []
        self.before = self.after = nothing

    def __getattr__(self, name):
        if name not in ("append", "read", "delete", "keys", "close"):
            raise AttributeError(name)

        def call(*args):
            self.calls.append((name, *args))
            self.before(name, *args)
            reply = getattr(self.store, name)(*args)
            self.after(name, *args)
            return reply

        return call


def texts(session):
    return [message["content"] for message in session.messages()]
