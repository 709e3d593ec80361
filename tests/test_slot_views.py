"""Scoped views: a module reaches its own namespaces and nothing else."""

import pytest

from ctxmode import ContextManager, SlotError, SlotPermissionError

VALUES = {"order_id": "A1", "billing.plan": "gold", "billingx.key": "k", "user.name": "N", "task.goal": "refund"}


@pytest.fixture
def slots():
    slots = ContextManager().session().slots
    slots.update(VALUES)
    return slots


@pytest.fixture
def billing(slots):
    return slots.view("billing", read=["entity"], write=["billing.*"])


def test_a_view_shows_only_what_it_may_read_or_write(billing):
    assert billing == {"order_id": "A1", "billing.plan": "gold"}
    assert [entry.key for entry in billing.entries()] == ["billing.plan", "entity.order_id"]


def test_a_view_writes_under_its_modules_name(slots, billing):
    billing["billing.plan"] = "silver"
    billing.view("tax", write="billing.tax")["billing.tax.rate"] = 0.2
    assert [change.writer for change in slots.history("billing.plan")] == ["app", "billing"]
    assert slots.entries("billing.tax.rate")[0].writer == "billing/tax"


@pytest.mark.parametrize(
    "use",
    [
        lambda view: view["user.name"],
        lambda view: view["billingx.key"],
        lambda view: view.get("user.absent"),
        lambda view: "user.name" in view,
        lambda view: view.entries("user.name"),
        lambda view: view.history("user.name"),
        lambda view: view.set("order_id", "B2"),
        lambda view: view.set("order_id", "A1", "negated"),
        lambda view: view.set("billing", "under entity"),
        lambda view: view.setdefault("city", "Oslo"),
        lambda view: view.update({"billing.plan": "free", "order_id": "B2"}),
        lambda view: view.pop("order_id"),
        lambda view: view.revoke("billing.plan", "order_id"),
        lambda view: view.clear(),
        lambda view: view.end_task(),
        lambda view: view.view("wider", read="*"),
        lambda view: view.view("wider", read="user"),
        lambda view: view.view("wider", write="entity"),
    ],
)
def test_anything_else_is_a_permission_error_and_changes_nothing(slots, billing, use):
    with pytest.raises(SlotPermissionError, match="'billing' may not"):
        use(billing)
    assert slots == VALUES


def test_a_view_may_have_a_single_key(slots):
    assert slots.view("greeter", read="user.name") == {"user.name": "N"}


def test_a_view_that_may_write_a_tasks_slots_may_end_it(slots):
    slots.view("planner", write="task").end_task()
    assert "task.goal" not in slots


@pytest.mark.parametrize("name", ["extractor", "hook", "rule", "carried", "app", "", "a\n", "a/b", None])
def test_a_module_cannot_take_a_reserved_or_malformed_name(slots, name):
    with pytest.raises(SlotError, match="name"):
        slots.view(name, write="entity")


@pytest.mark.parametrize("namespace", ["", "a*", "*.a", "a..b", 3, [None]])
def test_a_malformed_namespace_is_refused(slots, namespace):
    with pytest.raises(SlotError, match="namespace"):
        slots.view("module", read=namespace)
