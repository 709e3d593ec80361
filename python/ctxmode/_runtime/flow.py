"""Lets code that does I/O be written once and run either blocking or async.

A *flow* is a generator that yields each call that may wait, as in `tail = yield partial(store.read, ...)`. A driver
makes the call, and sends the result back or throws the error into the generator. Everything that touches a store is a
flow, so whether it blocks or awaits depends only on the store that it is given and the driver that runs it.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

T = TypeVar("T")
Flow: TypeAlias = Generator[Callable[[], Any], Any, T]


class Slow(partial[Any]):
    """A call that waits for nothing but computes for long. The async drivers make it on a thread."""


def _awaitable(call: Callable[[], Any]) -> Any:
    return _off_loop(call) if isinstance(call, Slow) else call()


async def _off_loop(call: Slow) -> Any:
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        # Sessions in memory wait for nothing, so they also run under other event loops, such as Trio's.
        return call()
    return await asyncio.to_thread(call)


def run(flow: Flow[T]) -> T:
    try:
        call = next(flow)
        while True:
            try:
                result = call()
            except Exception as error:
                call = flow.throw(error)
            else:
                call = flow.send(result)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


async def run_async(flow: Flow[T]) -> T:
    try:
        call = next(flow)
        while True:
            try:
                result = await _awaitable(call)
            except Exception as error:
                call = flow.throw(error)
            else:
                call = flow.send(result)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


async def run_off_loop(flow: Flow[T]) -> T:
    """Like `run_async`, but the work between the calls runs on a thread so that slow work cannot block the loop."""
    import asyncio

    def step(reply: object) -> tuple[bool, Any]:
        try:
            return False, flow.send(reply)
        except StopIteration as done:
            return True, done.value

    is_done, value = await asyncio.to_thread(step, None)
    while not is_done:
        is_done, value = await asyncio.to_thread(step, await _awaitable(value))
    return cast(T, value)
