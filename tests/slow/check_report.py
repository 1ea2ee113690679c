"""The reports in headless Chromium, offline. Run it with `make check-report`."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from nashduel_service.cli import app
from reports import HOSTILE, as_lines, ring_of_votes

COMMANDS = ("analyze", "leaderboard")


@pytest.fixture(scope="module")
def reports(tmp_path_factory, pytestconfig):
    """The address of each command's report, on data whose every name is hostile."""
    folder, cache = tmp_path_factory.mktemp("reports"), pytestconfig.cache.mkdir("kernels")
    cache.chmod(0o700)
    ids, names = [*HOSTILE, "W" * 500], [*HOSTILE[:3], "W" * 500]
    # The counts of votes differ in length, so sorting them as text would go wrong.
    prompts = [ring_of_votes(id, names[: 3 + k % 2], 2 + k**5, 1 + k) for k, id in enumerate(ids)]
    votes = folder / "<img src=x onerror='window.attacked = 1'>.jsonl"
    votes.write_text(as_lines(*prompts))
    for command in COMMANDS:
        flags = ["--report", str(folder / f"{command}.html"), "--cache-dir", str(cache)]
        ran = CliRunner().invoke(app, [command, str(votes), *flags], catch_exceptions=False)
        assert ran.exit_code == 0, ran.output
    return {command: (folder / f"{command}.html").as_uri() for command in COMMANDS}


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "install Chromium, or set CHROMIUM to its path"
    # Chromium's own sandbox cannot start as root.
    sandbox = os.geteuid() != 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, chromium_sandbox=sandbox)


@pytest.fixture
def visit(browser, reports):
    """Open a report offline. Any message, error or request but its own fails the test."""
    complaints, contexts = [], []

    def visit(command, width=1280, **settings):
        viewport = {"width": width, "height": 800}
        contexts.append(browser.new_context(offline=True, viewport=viewport, **settings))
        page = contexts[-1].new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.on("request", lambda r: r.url == reports[command] or complaints.append(r))
        page.goto(reports[command])
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not complaints


def column(page, index):
    cells = page.locator(f".sortable > tbody > tr:first-child > :nth-child({index})")
    return cells.all_inner_texts()


def votes(page):
    return [int(cell.replace(",", "")) for cell in column(page, 5)]


@pytest.mark.parametrize("command", COMMANDS)
def test_hostile_names_stay_text(visit, command):
    # Without the page's own policy, only the escaping stands in the way.
    page = visit(command, bypass_csp=True)
    for name in [*HOSTILE[:3], "<img src=x onerror='window.attacked = 1'>.jsonl"]:
        expect(page.locator("body")).to_contain_text(name)
    assert page.evaluate("window.attacked") is None
    assert page.locator("img, a, [onload], [onerror]").count() == 0
    assert page.locator("script").count() == 1


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("width", [360, 768, 1280])
def test_nothing_is_wider_than_the_window(visit, command, width):
    page = visit(command, width)
    for closed in page.locator("[aria-expanded=false]").element_handles():
        closed.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_prompts_sort_as_numbers_and_take_their_details_along(visit):
    page = visit("analyze")
    opened = column(page, 1)[0]
    heading = page.get_by_role("columnheader", name="Votes")
    heading.click()
    falling = votes(page)
    assert falling == sorted(falling, reverse=True) != sorted(falling, key=str, reverse=True)
    heading.click()
    assert votes(page) == falling[::-1]
    expect(page.locator("[aria-sort]")).to_have_text("Votes")
    expect(heading).to_have_attribute("aria-sort", "ascending")
    expect(page.locator("tbody:has(> .detail:visible) button")).to_have_text(opened)


def test_a_leaderboard_sorts_by_name_and_back(visit):
    page = visit("leaderboard")
    ranked = column(page, 2)
    page.get_by_role("button", name="Name").click()
    by_name = column(page, 2)
    assert by_name[-1].startswith("WWW")
    page.get_by_role("button", name="Name").click()
    assert column(page, 2) == by_name[::-1]
    page.get_by_role("button", name="Rank").click()
    assert column(page, 2) == ranked


def test_the_keyboard_sorts_and_opens(visit):
    page = visit("analyze")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("[aria-sort]")).to_have_text("Prompt")
    for _ in range(page.locator(".sortable > thead button").count()):
        page.keyboard.press("Tab")
    cycle = page.locator("tbody:has(:focus) svg.cycle")
    was_open = cycle.is_visible()
    page.keyboard.press("Space")
    expect(cycle).to_be_visible(visible=not was_open)


def test_without_scripts_every_prompt_is_open(visit):
    page = visit("analyze", java_script_enabled=False)
    assert page.locator("svg.cycle:visible").count() == len(HOSTILE) + 1
