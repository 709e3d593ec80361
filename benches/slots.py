"""How well the built-in extractor fills slots, and whether they are still right in the prompt after compactions.

    python benches/slots.py --data FOLDER [--model FOLDER] [--misses]

`docs/quality.md` has the method and the figures. Without `--data`, only the support suite runs.
"""

import argparse
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ctxmode import ContextManager, Prompt, Session, Slot

SUITE = Path(__file__).parent / "data"
STATEMENTS = {
    "negated": 'the user rejected "(.*)"',
    "revoked": '"(.*)" was withdrawn',
    "pending": '"(.*)" is unconfirmed',
    "active": "(.*)",
}

Record = dict[str, Any]
Held = set[tuple[str, str, str]]


def records(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def table(*rows: Iterable[object]) -> None:
    head, *body = [list(map(str, row)) for row in rows]
    print(*(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *body]), "", sep="\n")


def share(part: int, whole: int) -> str:
    return f"{part / whole:.1%} ({part}/{whole})" if whole else "-"


def sgd_counts(dialogue: Record, schema: Record, misses: bool) -> Iterator[tuple[str, str]]:
    """The kind of slot and the outcome, for each gold or active value after each user turn."""
    services = {name.split("-")[0] for state in dialogue["state"] for name in state["slots"]}
    specs = {name: spec for name, spec in schema.items() if spec["categorical"] and name.split("-")[0] in services}
    # The last part of a key is what the extractor takes as the slot's name.
    slots = [Slot(n.replace("-", "."), choices=s["values"], description=s["description"]) for n, s in specs.items()]
    session, added = ContextManager(slots=slots).session(), 0
    for state in dialogue["state"]:
        session.add(*dialogue["messages"][added : state["after"] + 1])
        added, active = state["after"] + 1, session.slots.to_dict()
        for name, spec in specs.items():
            gold = [value for value in state["slots"].get(name, ()) if value != "dontcare"]
            found = active.get(name.replace("-", "."))
            kind = kind_of(spec["values"])
            if found in gold:
                yield kind, "right"
                continue
            yield from [(kind, "wrong")] * (found is not None) + [(kind, "missed")] * bool(gold)
            if misses and (found or gold) and state is dialogue["state"][-1]:
                print(f"{dialogue['id']}: {name} is {found}, not {gold}")


def kind_of(values: list[str]) -> str:
    if all(value.isdigit() for value in values):
        return "Numbers"
    return "True or false" if set(values) <= {"True", "False"} else "Words"


def sgd(folder: Path, misses: bool) -> None:
    schema = json.loads((folder / "sgd.schema.json").read_text("utf-8"))
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in ("Words", "Numbers", "True or false", "All")}
    for dialogue in records(folder / "sgd.jsonl"):
        for kind, outcome in sgd_counts(dialogue, schema, misses):
            counts[kind][outcome] += 1
            counts["All"][outcome] += 1
    table(
        ("SGD's categorical slots", "Precision", "Recall"),
        *(
            (kind, share(n["right"], n["right"] + n["wrong"]), share(n["right"], n["right"] + n["missed"]))
            for kind, n in counts.items()
        ),
    )


def suite_slots() -> list[Slot]:
    specs = json.loads((SUITE / "support_slots.json").read_text("utf-8"))
    for spec in specs:
        if "pattern" in spec:
            # The suite takes group 1 for the value, and `Slot` the group named so.
            spec["pattern"] = re.sub(r"\((?!\?)", "(?P<value>", spec["pattern"], count=1)
    return [Slot(**spec) for spec in specs]


def replay(session: Session, messages: list[Record]) -> Prompt:
    for message in messages:
        session.add(message)
        if message["role"] == "user":
            session.prompt()
    session.add({"role": "user", "content": "ok"})
    return session.prompt()


def text_of(prompt: Prompt) -> str:
    return "\n".join(message["content"] for message in prompt.messages)


def stated(prompt: Prompt) -> Held:
    """The state as a reader of the prompt alone has it: the facts block, and then each note in turn."""
    held: Held = set()
    for lines in re.findall(r"<ctx_\w+>\n(?:Facts|Updated):\n((?:[\w.]+: .*\n)*)", text_of(prompt)):
        for name, said in (line.split(": ", 1) for line in lines.splitlines()):
            status, value = next((s, m[1]) for s, form in STATEMENTS.items() if (m := re.fullmatch(form, said)))
            gone = ("active", "revoked") if status in ("active", "revoked") else ()
            held = {old for old in held if old[0] != name or (old[1] != value and old[2] not in gone)}
            held.add((name, value, status))
    return held


def is_right(held: Held, name: str, label: Record | None) -> bool:
    has_active = any((key, status) == (name, "active") for key, _, status in held)
    if label is None:
        return not has_active
    return (name, label["value"], label["status"]) in held and has_active == (label["status"] == "active")


def is_mentioned(prompt: Prompt, slot: Slot, value: str) -> bool:
    spellings = slot.choices[value] if isinstance(slot.choices, dict) else [value]
    forms = "|".join(map(re.escape, spellings))
    return bool(re.search(f"(?<![a-z0-9'])(?:{forms})(?![a-z0-9])", text_of(prompt), re.IGNORECASE))


def suite(model: str | None, room: int, misses: bool) -> None:
    slots, conversations = suite_slots(), records(SUITE / "support_suite.jsonl")
    budget = room + replay(ContextManager(model).session(), []).tokens
    layered = ContextManager(model, budget=budget, slots=slots)
    window = ContextManager(model, budget=budget, strategy="window")
    rows: dict[str, list[tuple[bool, bool]]] = defaultdict(list)
    compactions, invented = [], []
    for conversation in conversations:
        prompt, recent = (replay(manager.session(), conversation["messages"]) for manager in (layered, window))
        held, outcomes = stated(prompt), []
        compactions.append(prompt.epoch)
        for slot in slots:
            label = conversation["expect"].get(slot.name)
            right = is_right(held, slot.name, label)
            if label is None:
                invented.append(not right)
                outcomes.append((right, True))
            else:
                outcomes.append((right, is_mentioned(recent, slot, label["value"])))
                groups = ["All labels", f"Labels: {label['status']}", f"Labels in {conversation['lang']}"]
                for group in groups + ["Labels other than order ids"] * (slot.name != "order_id"):
                    rows[group].append(outcomes[-1])
            if misses and not right:
                print(f"{conversation['id']}: {slot.name} is {[h[1:] for h in held if h[0] == slot.name]}, not {label}")
        rows["Whole conversations"].append((all(a for a, _ in outcomes), all(b for _, b in outcomes)))
    table(
        ("Support suite", "Right state in the prompt", "Sliding window: value still mentioned"),
        *((name, *(share(sum(one), len(one)) for one in zip(*row, strict=True))) for name, row in sorted(rows.items())),
    )
    print(f"Budget {budget}: {min(compactions)} to {max(compactions)} compactions a conversation.")
    print(f"Active values in slots that should have none: {share(sum(invented), len(invented))}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with sgd.jsonl and sgd.schema.json")
    parser.add_argument("--model", help="the model that counts tokens")
    parser.add_argument("--room", type=int, default=150, help="the suite's budget, beyond an empty conversation")
    parser.add_argument("--misses", action="store_true", help="list each slot that ends up wrong")
    arguments = parser.parse_args()
    if arguments.data:
        sgd(arguments.data, arguments.misses)
    suite(arguments.model, arguments.room, arguments.misses)


if __name__ == "__main__":
    main()
