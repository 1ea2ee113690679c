"""The reports in headless Chromium, offline, and in Firefox if geckodriver is on the PATH.

Run it with `make check-report`.
"""

import os
import shutil
from itertools import pairwise

import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from nashduel_service.cli import app
from reports import HOSTILE, as_lines, ring_of_votes
from slow.browsers import ChromiumTab, FirefoxTab, firefox_session, wait_until

COMMANDS = ("analyze", "leaderboard")
FILE = "<img src=x onerror='window.attacked = 1'>.jsonl"
TURNING = "\u2069\u202eturned"
ALIKE = ["Certainly! " * 40 + end + " Anything else?" * 20 for end in ("Tea.", "Gin.", "Milk.")]
CODE = [f"for x in xs:\n    total += x\n{indent}print(total)" for indent in ("", "    ", "\t")]
WIDE = [f"r{k}" for k in range(19)]
ORDINARY = 120
ROWS = "#listed .list > tbody > tr:first-child"
RATINGS = ".ratings > tbody:not([hidden]) > tr"


def prompts():
    yield from (ring_of_votes(name, HOSTILE[:3], 9, 1) for name in HOSTILE)
    yield ring_of_votes("W" * 500, ["W" * 500, TURNING, "שלום עולם!\u200f"], 9, 1)
    yield ring_of_votes(TURNING, "abc", 9, 1)
    yield ring_of_votes("alike", ALIKE, 8, 2)
    yield ring_of_votes("code", CODE, 8, 2)
    yield ring_of_votes("wide", WIDE, 7, 3)
    yield {"id": "one vote", "comparisons": [{"a": "x", "b": "y", "winner": "a"}]}
    # The counts of votes differ in length, so sorting them as text would go wrong.
    yield from (
        ring_of_votes(str(k), "abc", 10 + 3 * k, 10 + 2 * k) for k in range(ORDINARY, 0, -1)
    )


def league():
    """The first three share the top, and the rest fall away in a chain."""
    names = [*HOSTILE[:2], TURNING, HOSTILE[2], "W" * 500, *(f"model {k}" for k in range(25))]
    chain = [
        {"a": a, "b": b, "winner": winner, "weight": weight}
        for a, b in pairwise(names[2:])
        for winner, weight in (("a", 800), ("b", 200))
    ]
    ring = ring_of_votes("all", names[:3], 60, 40)
    return ring | {"comparisons": ring["comparisons"] + chain}


@pytest.fixture(scope="module")
def reports(tmp_path_factory, pytestconfig):
    """The file of each command's report."""
    folder, cache = tmp_path_factory.mktemp("reports"), pytestconfig.cache.mkdir("kernels")
    cache.chmod(0o700)
    for command, data in zip(COMMANDS, (prompts(), [league()]), strict=True):
        (folder / FILE).write_text(as_lines(*data))
        flags = ["--report", str(folder / f"{command}.html"), "--cache-dir", str(cache)]
        ran = CliRunner().invoke(app, [command, str(folder / FILE), *flags], catch_exceptions=False)
        assert ran.exit_code == 0, ran.output
    return {command: folder / f"{command}.html" for command in COMMANDS}


@pytest.fixture(scope="module")
def chromium():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install Chromium, or set CHROMIUM to its path"
    # Chromium's own sandbox cannot start as root.
    sandbox = os.geteuid() != 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, chromium_sandbox=sandbox)


@pytest.fixture(scope="module")
def firefox():
    if not (geckodriver := shutil.which("geckodriver")):
        pytest.skip("put Firefox and geckodriver on the PATH")
    with firefox_session(geckodriver) as session:
        yield session


@pytest.fixture
def visit(chromium, reports):
    """Open a report offline. Any message, error or request but its own fails the test."""
    complaints, contexts = [], []

    def visit(command, **settings):
        address = reports[command].as_uri()
        contexts.append(chromium.new_context(offline=True, **settings))
        page = contexts[-1].new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.on("request", lambda r: r.url == address or complaints.append(r))
        page.goto(address)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not complaints


@pytest.fixture(params=["chromium", "firefox"])
def open_tab(request, reports, tmp_path):
    def open_tab(command):
        if request.param == "chromium":
            tab = ChromiumTab(request.getfixturevalue("visit")(command))
        else:
            frame = f'<iframe src="{reports[command].as_uri()}" width="1280" height="800"></iframe>'
            (tmp_path / "frame.html").write_text(frame)
            tab = FirefoxTab(request.getfixturevalue("firefox"), tmp_path / "frame.html")
        wait_until(lambda: tab.run("!document.getElementById('unlisted')"))
        return tab

    return open_tab


def each(tab, selector, value="x.textContent"):
    return tab.run(f"[...document.querySelectorAll(`{selector}`)].map(x => {value})")


def names(tab):
    return each(tab, f"{ROWS} bdi")


def open_prompt(tab, name):
    tab.type("#search", name)
    if each(tab, f"{ROWS} button", "x.getAttribute('aria-expanded')")[0] == "false":
        tab.click(f"{ROWS} button")


@pytest.mark.parametrize("command", COMMANDS)
def test_hostile_names_stay_text(visit, command):
    # Without the page's own policy, only the escaping stands in the way.
    page = visit(command, bypass_csp=True)
    if command == "analyze":
        page.fill("#search", "attacked")
        for closed in page.locator("[aria-expanded=false]").element_handles():
            closed.click()
    for name in [*HOSTILE[:3], FILE]:
        expect(page.locator("body")).to_contain_text(name)
    assert page.evaluate("window.attacked") is None
    assert page.locator("img, a, [onload], [onerror]").count() == 0
    assert page.locator("script").count() == 1


@pytest.mark.parametrize("command", COMMANDS)
def test_nothing_is_wider_than_the_window(open_tab, command):
    tab = open_tab(command)
    each(tab, "[aria-expanded=false], summary", "x.click()")
    for width in (360, 720, 1280):
        tab.resize(width)
        assert tab.run("document.documentElement.scrollWidth") <= width


def test_every_prompt_is_searched_filtered_and_sorted(open_tab):
    tab, total = open_tab("analyze"), len(list(prompts()))
    assert each(tab, "#position") == [f"1–25 of {total}"]
    assert "1" not in names(tab)
    tab.click("[data-key=votes]")
    assert names(tab) == [str(k) for k in range(ORDINARY, ORDINARY - 25, -1)]
    tab.click("#next")
    assert names(tab)[0] == str(ORDINARY - 25)
    tab.click("[data-key=votes]")
    assert names(tab)[0] == "one vote"

    tab.type("#search", "100")
    assert names(tab) == ["100"]
    tab.type("#search", "gin.  ANYTHING else?")
    assert names(tab) == ["alike"]
    tab.type("#search", "o")
    tab.run("[document.getElementById('filter')].map(x => x.value = 'With a winner')")
    tab.type("#least", "1")
    assert names(tab) == ["one vote"]
    tab.type("#least", "2")
    assert each(tab, "#position") == ["No prompt matches"]


def test_a_share_comes_with_its_votes(open_tab):
    tab = open_tab("analyze")
    open_prompt(tab, "one vote")
    assert each(tab, ".heat .win, .heat .loss") == ["1–0", "0–1"]
    open_prompt(tab, "alike")
    assert each(tab, ".heat .outlined") == ["80%of 10"] * 3


def test_responses_that_look_alike_are_marked_and_expand(open_tab):
    tab = open_tab("analyze")
    open_prompt(tab, "alike")
    assert sorted(each(tab, "mark")) == ["Gin.", "Milk.", "Tea."]
    assert max(each(tab, ".targets .text", "x.textContent.length")) < 200
    tab.click("[data-toggles=whole]")
    assert sorted(each(tab, ".targets .text")) == sorted(ALIKE)
    open_prompt(tab, "total += x")
    assert sorted(each(tab, "mark")) == ["print(total)", "····", "→\t"]


def test_no_response_that_nash_plays_is_hidden(open_tab):
    tab = open_tab("analyze")
    open_prompt(tab, "wide")
    assert sorted(each(tab, ".targets .text")) == sorted(WIDE)
    assert each(tab, ".targets td:last-child") == ["5%"] * len(WIDE)


def test_a_direction_mark_turns_only_its_own_name(open_tab):
    tab = open_tab("leaderboard")
    # Where the first two characters of the name, and of the text after it, are drawn.
    turned, after = tab.run("""
        [0, "turned\u2069".length].map(offset => {
            const node = [...document.querySelectorAll(".reasons li")]
                .find(x => x.textContent.includes("could be first")).firstChild;
            const start = node.data.indexOf("turned") + offset;
            return [0, 1].map(k => {
                const range = new Range();
                range.setStart(node, start + k);
                range.setEnd(node, start + k + 1);
                return range.getBoundingClientRect().left;
            });
        })""")
    assert turned[0] > turned[1]
    assert after[0] < after[1]


def test_a_leaderboard_shows_its_ties_and_a_legible_axis_at_every_width(open_tab):
    tab = open_tab("leaderboard")
    for scale in ("of-leading", "of-all"):
        for width in (320, 480, 700, 720, 840, 1000, 1280):
            tab.resize(width)
            assert each(tab, ".ratings .tag", "x.offsetWidth > 0") == [True] * 3
            box = "[x.getBoundingClientRect().left, x.getBoundingClientRect().right]"
            labels = [(a, b) for a, b in each(tab, f".{scale} span", box) if a < b]
            assert len(labels) >= 2
            assert all(one[1] + 2 < other[0] for one, other in pairwise(labels))
        tab.click(".pager button")


def test_a_leaderboard_sorts_and_searches_all_of_its_items(open_tab):
    tab = open_tab("leaderboard")
    assert len(each(tab, RATINGS)) == 20
    tab.click(".ratings th:first-child")
    assert each(tab, f"{RATINGS} bdi")[:2] == ["model 24", "model 23"]
    tab.type("input[type=search]", "MODEL 7")
    assert each(tab, f"{RATINGS} bdi") == ["model 7"]


def test_the_keyboard_sorts_and_opens(visit):
    page = visit("analyze")
    expect(page.locator("#listed")).to_be_visible()
    page.locator("#least").press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("[aria-sort]")).to_have_text("No.")
    for _ in range(page.locator("#listed thead button").count()):
        page.keyboard.press("Tab")
    cycle = page.locator("tbody:has(:focus) svg.cycle")
    expect(cycle).to_be_hidden()
    page.keyboard.press("Space")
    expect(cycle).to_be_visible()


def test_without_scripts_the_worst_prompts_and_every_item_show(visit):
    assert visit("analyze", java_script_enabled=False).locator("#unlisted tr:visible").count() == 5
    assert visit("leaderboard", java_script_enabled=False).locator(RATINGS).count() == 30
