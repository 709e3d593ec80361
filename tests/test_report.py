"""The page of `--html`, in headless Chromium."""

import os
import shutil

import pytest
from command_line import chat, printed, read_lines, reported, write_lines
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a page, which must log no error and load nothing else."""
    page = browser.new_page()
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", faults.append)
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request))

    def visit(path):
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert not faults


def replay(folder, *conversations, strategy="layered"):
    config = folder / "settings.yaml"
    config.write_text(f"budget: 600\nstrategy: {strategy}\nslots: [{{name: color, choices: [black, red]}}]")
    outputs = ("--html", folder / "page.html", "--out", folder / "out", "--store", f"sqlite:///{folder}/db")
    totals = reported("replay", write_lines(folder / "in", *conversations), "--config", config, *outputs)
    return totals, read_lines(folder / "out")


def shown(page):
    return ["".join(text.split()) for text in page.locator(".message p").all_text_contents()]


def sent(request):
    return ["".join(message["content"].split()) for message in request["messages"]]


@pytest.mark.parametrize("strategy", ["layered", "window"])
def test_every_prompt_can_be_seen(tmp_path, visit, strategy):
    totals, requests = replay(tmp_path, chat(30), strategy=strategy)
    page = visit(tmp_path / "page.html")
    for request in reversed(requests):
        assert shown(page) == sent(request)
        page.keyboard.press("ArrowLeft")
    assert page.get_attribute(".compactions", "d").count("M") == totals["compactions"] > 0
    assert f"{totals['prompt_tokens']:,}" in page.inner_text("#table")


def test_a_click_on_a_turn_shows_its_prompt(tmp_path, visit):
    _, requests = replay(tmp_path, chat(2), {"id": "second", "messages": chat(20, seed=1)})
    page = visit(tmp_path / "page.html")
    page.select_option("#conversation", label="second")
    box = page.locator("#tokens .area.turns").bounding_box()
    page.mouse.click(box["x"] + box["width"] * 6.5 / 20, box["y"] + box["height"] / 2)
    assert page.inner_text("#position") == "Request 7 of 20"
    assert shown(page) == sent(requests[2 + 6])


def test_the_timeline_shows_a_change_of_mind(tmp_path, visit):
    wishes = [{"role": "user", "content": text} for text in ("I want the black one.", "I want the red one.")]
    replay(tmp_path, [wishes[0], *chat(3), wishes[1]])
    assert visit(tmp_path / "page.html").locator("#lanes .active text").all_text_contents() == ["black", "red"]


def test_inspect_draws_the_session_up_to_a_request(tmp_path, visit):
    _, requests = replay(tmp_path, chat(20))
    printed(
        "inspect", requests[14]["request_id"], "--store", f"sqlite:///{tmp_path}/db", "--html", tmp_path / "one.html"
    )
    page = visit(tmp_path / "one.html")
    assert page.inner_text("#position") == "Request 15 of 15"
    assert shown(page) == sent(requests[14])


def test_conversation_text_stays_text(tmp_path, visit):
    markup = "</script><!--<script><b id=made>&amp; {style} \\u003c"
    parts = [{"type": "text", "text": markup}, {"type": markup, "detail": markup}]
    replay(tmp_path, {"id": markup + "\ud800", "messages": [{"role": "user", "content": parts, markup: markup}]})
    page = visit(tmp_path / "page.html")
    assert page.locator("#made").count() == 0
    assert page.text_content(".message p") == markup
    assert page.text_content("option").startswith(markup)


def test_the_page_grows_with_the_conversation_and_not_its_square(tmp_path):
    def size(rounds, budget):
        printed("replay", write_lines(tmp_path / "in", chat(rounds)), "--budget", budget, "--html", tmp_path / "page")
        return (tmp_path / "page").stat().st_size

    empty = size(1, 600)
    for budget in (600, 100_000):
        assert size(240, budget) - empty < 5 * (size(60, budget) - empty)
