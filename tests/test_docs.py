"""The manual's examples run, its links lead somewhere, and it names every setting."""

import dataclasses
import re
from urllib.parse import unquote, urlsplit

import pytest
from manual import FENCE
from models import ROOT
from provider import Provider

from ctxmode import Settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINK = re.compile(r"\]\(([^)\s]+)\)")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    """The fragments that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    return target.exists() and (not link.fragment or target.suffix != ".md" or link.fragment in anchors(target))


@pytest.fixture
def provider(monkeypatch):
    """Sends the examples' calls of a model to a mock, which calls a tool three times if it is offered any."""
    with Provider(rounds=3) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("ENGINE_URL", provider.url)
        yield


@each_page
def test_examples_run(page, run_example, provider):
    text = page.read_text("utf-8")
    for block in FENCE.finditer(text):
        if block["language"] == "python":
            # Padded, so that a traceback shows the page's own lines.
            code = compile("\n" * text.count("\n", 0, block.start("code")) + block["code"], page, "exec")
            run_example(code)


@each_page
def test_relative_links_resolve(page):
    links = map(urlsplit, LINK.findall(prose(page)))
    assert [link.geturl() for link in links if not link.scheme and not resolves(page, link)] == []


def test_every_setting_has_one_row():
    rows = re.findall(r"^\| `(\w+)` \|", prose(ROOT / "docs" / "settings.md"), re.M)
    assert sorted(rows) == sorted(field.name for field in dataclasses.fields(Settings))
