from ctxmode import ContextManager, Rule, Slot

manager = ContextManager(
    slots=[
        Slot("order_id", pattern=r"[A-Z]\d{3,}"),
        Slot("color", choices={"black": ["黑色"], "red": ["红色"]}),
        Slot("constraint.invoice", choices=["invoice"]),
    ]
)
session = manager.session()
session.add({"role": "user", "content": "订单A123，不要黑色，换红色"})

assert session.slots == {"color": "red", "order_id": "A123"}
assert 'color: the user rejected "black"' in session.prompt().messages[-1]["content"]


slots = session.slots
slots.update({"task.goal": "exchange"}, quantity=2)
slots.set("size", 43, "pending")
del slots["quantity"]

assert [(c.old, c.new, c.status) for c in slots.history("quantity")] == [(None, "2", "active"), ("2", None, "revoked")]


ruled = ContextManager(rules=[Rule("debug.*", action="drop"), Rule("coupon", lifetime=5, decay="linear")])
assert ruled.rule_for("coupon").lifetime == 5


billing = session.slots.view("billing", read=["entity"], write=["billing.*"])
billing["billing.plan"] = "gold"
assert list(billing) == ["billing.plan", "color", "order_id"]
