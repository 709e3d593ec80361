"""Runs a flow: a generator that yields each call that waits, and is sent its result or thrown its error.

Everything that touches a store is written once, as a flow. Whether it blocks or awaits depends only on the store that
it was given and on the driver here that runs it.
"""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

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
