import msgpack

from ctxmode import ContextManager
from ctxmode.stores import Key, open_store

store = open_store()  # or the URL of yours
session = ContextManager(store=store).session("u1", "s1")
session.add({"role": "user", "content": "Where is my order?"})
session.slots["order_id"] = "A123"
session.prompt()

key = Key("default", "u1", "s1")
log_id = store.read(key, None, 0).log_id  # without the id, a read starts at the checkpoint
for record in map(msgpack.unpackb, store.read(key, log_id, 0).records):
    if len(record) == 3:
        print("format", record[0], "budget", record[1]["settings"]["budget"])
    else:
        millis, nonce, events, checksum = record
        print(millis, events)
