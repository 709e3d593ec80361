"""Async code can do all that sync code can, never blocks its loop on a store, and may be cancelled at any point."""

import asyncio
import inspect
import threading
from contextlib import suppress

import pytest
from chat import assistant, play, rounds, user
from servers import SHARED, Relay, on
from spies import Spy, open_async

from ctxmode import AsyncSession, ContextManager, NotFoundError, Session, SettingsError, StoreError


def test_every_method_has_its_async_twin():
    for name, method in vars(Session).items():
        if inspect.isfunction(method):
            assert inspect.iscoroutinefunction(getattr(AsyncSession, name))
            assert list(inspect.signature(method).parameters) == list(
                inspect.signature(getattr(AsyncSession, name)).parameters
            )


def test_an_async_session_gives_the_prompts_of_a_sync_one(store_url, namespace, tmp_path):
    expected = [prompt.messages for prompt in play(ContextManager(budget=300).session(), rounds(20))]
    settings = {"store": store_url, "archive": f"sqlite:///{tmp_path}/cold", "namespace": namespace, "budget": 300}

    async def main():
        async with ContextManager(mode="persistent", **settings) as manager:
            for turn, messages in enumerate(expected):
                session = manager.async_session("u", "s")
                await session.add(rounds(20)[2 * turn])
                assert (await session.prompt(f"r{turn}")).messages == messages
                await session.add(rounds(20)[2 * turn + 1])
                if turn % 7 == 0:
                    await session.end()
            assert (await manager.async_snapshot("r3")).prompt.messages == expected[3]
            assert await (await session.fork()).messages() == manager.session("u", "s").messages() == rounds(20)
            await session.slots.set("user.name", "Ann")
            await session.reset()
            assert await session.slots.get("user.name") == "Ann"
            assert await manager.async_archive_idle() == 0
            await session.delete()
            with pytest.raises(NotFoundError):
                await manager.async_snapshot("r3")

    asyncio.run(main())


def test_a_store_that_blocks_is_never_called_on_the_loop():
    hot, cold, threads = Spy(), Spy(), set()
    hot.before = cold.before = lambda *_: threads.add(threading.current_thread())

    async def main():
        async with ContextManager(store=hot, archive=cold, mode="persistent") as manager:
            session = manager.async_session("u", "s")
            await session.add(user("hello"))
            await session.slots.set("user.name", "Ann")
            await session.prompt("r1")
            await session.end()
            await manager.async_snapshot("r1")
            await session.fork()
            await manager.async_delete_user("u")

    asyncio.run(main())
    assert threads
    assert threading.current_thread() not in threads


@on("redis", "postgres")
def test_the_loop_runs_on_while_a_server_hangs(store_url, namespace):
    async def main(relay):
        async with ContextManager(store=f"{relay.url}?timeout=0.3", namespace=namespace) as manager:
            session = manager.async_session("u", "s")
            await session.add(user("first"))
            relay.silent = True
            adding, ticks = asyncio.create_task(session.add(user("once"))), 0
            while not adding.done():
                await asyncio.sleep(0)
                ticks += 1
            with pytest.raises(StoreError):
                await adding
            relay.silent = False
            await session.add(user("once"))
            assert await session.messages() == [user("first"), user("once")]
            assert ticks > 100

    with Relay(store_url) as relay:
        asyncio.run(main(relay))


@on(*SHARED)
def test_a_cancelled_call_leaves_the_session_whole_and_can_be_repeated(store_url, namespace):
    async def cancelled(call, after):
        task = asyncio.create_task(call)
        for _ in range(after):
            await asyncio.sleep(0)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        return task.cancelled()

    async def main():
        async with ContextManager(store=store_url, archive="memory://", namespace=namespace, budget=300) as manager:
            session, repeated = manager.async_session("u", "s"), 0
            for turn in range(30):
                pair = rounds(30)[2 * turn : 2 * turn + 2]
                if await cancelled(session.add(*pair), turn % 10):
                    await session.add(*pair)
                    repeated += 1
                await cancelled(session.prompt(), turn % 7)
                if turn % 3 == 2:
                    await cancelled(session.archive(), turn * 2)
            assert await session.messages() == rounds(30)
            assert repeated

    asyncio.run(main())


@on("redis", "sqlite")
def test_tasks_share_a_session(store_url, namespace):
    async def main():
        async with ContextManager(store=store_url, namespace=namespace) as manager:
            await asyncio.gather(*(manager.async_session("u", "s").add(user(str(n))) for n in range(25)))
            return await manager.async_session("u", "s").messages()

    assert sorted(int(message["content"]) for message in asyncio.run(main())) == list(range(25))


def test_an_async_store_refuses_sync_calls():
    manager = ContextManager(store=open_async(Spy()))
    asyncio.run(manager.async_session("u", "s").add(assistant("hello")))
    with pytest.raises(SettingsError, match="async_session"):
        manager.session("u", "s").messages()
