"""Runs a flow: a generator that yields each call that waits, and is sent its result or thrown its error.

Everything that touches a store is written once, as a flow. Whether it blocks or awaits depends only on the store that
it was given and on the driver here that runs it.
"""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar, cast

T = TypeVar("T")
Flow: TypeAlias = Generator[Callable[[], Any], Any, T]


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
                result = await call()
            except Exception as error:
                call = flow.throw(error)
            else:
                call = flow.send(result)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


async def run_off_loop(flow: Flow[T]) -> T:
    """Awaits a flow's calls on the loop and does the work between them on a thread, for when that work is slow."""
    import asyncio

    def step(reply: object) -> tuple[bool, Any]:
        try:
            return False, flow.send(reply)
        except StopIteration as done:
            return True, done.value

    is_done, value = await asyncio.to_thread(step, None)
    while not is_done:
        is_done, value = await asyncio.to_thread(step, await value())
    return cast(T, value)
