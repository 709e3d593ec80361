import tempfile

from ctxmode import ContextManager

folder = tempfile.mkdtemp()
manager = ContextManager(store=f"sqlite:///{folder}/hot.db", archive=f"sqlite:///{folder}/archive.db")

manager.session("u1", "s1").add({"role": "user", "content": "Where is my order?"})
prompt = manager.session("u1", "s1").prompt()


routed = ContextManager(routes={"search": "stateless", "care": "persistent"})

routed.session("u1", request_type="care").slots["user.language"] = "Welsh"
assert routed.session("u1", request_type="care").slots["user.language"] == "Welsh"
assert not routed.session("u1", request_type="search").slots


session = manager.session("u1", "s1")
session.end()

assert manager.snapshot(prompt.request_id).prompt.messages == prompt.messages  # read from the archive
assert session.messages()[0]["content"] == "Where is my order?"  # restored


named = session.prompt(request_id="order-7/turn-1")
assert manager.snapshot("order-7/turn-1").prompt == named


session.delete()  # the session and its request ids
manager.delete_user("u1")  # all the user's sessions, request ids and lasting slots
manager.close()


import asyncio


async def main():
    async with ContextManager(store=f"sqlite:///{folder}/hot.db") as manager:
        session = manager.async_session("u2", "s1")
        await session.add({"role": "user", "content": "Hello"})
        return await session.prompt()


assert asyncio.run(main()).messages == [{"role": "user", "content": "Hello"}]
