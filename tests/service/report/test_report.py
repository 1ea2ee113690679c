import gzip
import re

import numpy as np
import polars as pl
import pytest

from nashduel_service import analyze
from nashduel_service.cli.render import html as command
from nashduel_service.report.findings import points_off
from reports import HOSTILE, Page, as_lines, ring_of_votes

PARADOX = {"id": "paradox", "rankings": [list("abc"), list("bca"), list("cab")]}
ONE_RANKING_IN_PAIRS = [{"a": a, "b": b, "winner": "a"} for a, b in ("xy", "yz", "xz")]
FITTING = {"id": "fitting", "wins": [[0, 200, 400], [100, 0, 200], [100, 100, 0]]}


@pytest.fixture
def report(nashduel, save, tmp_path):
    """The page for some prompts, and what the terminal showed."""

    def report(*prompts, command="analyze", flags=()):
        path = tmp_path / "report.html"
        ran = nashduel(command, save(as_lines(*prompts), "input.jsonl"), "--report", path, *flags)
        assert ran.status == 0, ran.err
        return Page(path.read_text("utf-8")), " ".join(ran.out.split())

    return report


@pytest.mark.parametrize(
    ("prompt", "verdict"),
    [
        ({"rankings": [list("abc")]}, "These data cannot tell."),
        ({"comparisons": ONE_RANKING_IN_PAIRS * 20}, "These data cannot tell."),
        ({"wins": [[0, 51], [49, 0]]}, "These data cannot tell."),
        ({"probabilities": [[0, 0.6, 0.9], [0.4, 0, 0.6], [0.1, 0.4, 0]]}, "These data cannot"),
        ({"probabilities": [[0, 1, 0], [0, 0, 1], [1, 0, 0]]}, "Not as they stand: 1 of"),
        (FITTING, "Nothing rules it out"),
        (ring_of_votes("faint", "abc", 21, 20), "Nothing rules it out"),
        (ring_of_votes("strong", "abc", 90, 10), "No: its win rates are off by about 40 perc"),
        # Enough votes make this cycle certain, and it is still slight.
        (
            ring_of_votes("slight", "abc", 52_000, 48_000),
            "Nearly: its win rates are off by about 2 ",
        ),
    ],
)
def test_the_page_and_the_terminal_give_the_same_verdict(report, prompt, verdict):
    page, terminal = report(prompt)
    answered = f"Can a reward model represent these preferences? {verdict}"
    assert answered in page.text
    assert answered in terminal


@pytest.mark.parametrize("votes", [3, 40])
def test_the_size_of_a_misfit_is_the_planted_error_however_many_the_votes(votes):
    won = np.random.default_rng(0).binomial(votes, 0.65, (400, 3))
    prompts = [
        {"wins": [[0, x, votes - z], [votes - x, 0, y], [z, votes - y, 0]]}
        for x, y, z in won.tolist()
    ]
    test = analyze(pl.DataFrame(prompts), misfit=True).summary.misfit
    assert (test.pairs, test.votes) == (1200, 1200 * votes)
    assert points_off(test) == pytest.approx(15, abs=3)


def test_every_number_in_the_terminal_is_on_the_page_under_the_same_name(
    nashduel, example, tmp_path
):
    out = nashduel("analyze", example, "--report", tmp_path / "r.html").out
    text = Page((tmp_path / "r.html").read_text("utf-8")).text.replace("Chance alone ", "")
    rows = [line.split() for line in out.splitlines() if re.search(r"\S  +[\d<]", line)]
    assert len(rows) > 15
    for row in rows:
        assert " ".join(row) in text.replace("Observed ", "")


def test_a_prompt_has_its_targets_its_votes_and_its_cycle(report):
    rankings = [list("abc")] * 2 + [list("bca")] * 2 + [list("cab")]
    (prompt,) = report({"id": "uneven", "rankings": rankings})[0].prompts
    assert (prompt["name"], prompt["openings"]) == ("uneven", list("abc"))
    assert prompt["Nash"] == [600, 200, 200]
    assert prompt["wins"] == [0, 3, 2, 2, 0, 4, 3, 1, 0]
    assert (prompt["votes"], prompt["won"], prompt["met"]) == (15, [5, 6, 4], [10, 10, 10])
    assert prompt["cycle"] in ([0, 1, 2], [1, 2, 0], [2, 0, 1])
    assert (prompt["winner"], prompt["no_winner"]) == (-1, "cycle")


def test_probabilities_are_not_shown_as_votes(report):
    (prompt,) = report({"probabilities": [[0, 0.6, 0.9], [0.4, 0, 0.6], [0.1, 0.4, 0]]})[0].prompts
    assert (prompt["name"], prompt["votes"], prompt["winner"]) == ("prompts[0]", None, 0)


def test_a_winner_that_the_reward_model_misses_is_named(report):
    page = report({"rankings": [list("cab")] * 3 + [list("abc")] * 2})[0]
    assert "On 1 prompt, one response beats every other" in page.text
    (prompt,) = page.prompts
    assert (prompt["openings"][prompt["winner"]], prompt["missed"]) == ("c", True)


def test_responses_that_open_alike_are_told_apart_and_kept_whole(report):
    names = ["Certainly! " * 50 + end + " Anything else?" * 50 for end in ("Tea", "Milk", "  Tea")]
    (prompt,) = report(ring_of_votes("Why? " * 100, names, 3, 1))[0].prompts
    assert len(set(prompt["openings"])) == 3
    assert max(map(len, prompt["openings"])) < 200
    assert (sorted(prompt["texts"]), prompt["text"]) == (sorted(names), "Why? " * 100)


def test_rlhf_keeps_less_diversity_than_matching(report):
    text = report({"wins": [[0, 60], [40, 0]]})[0].text
    kept = re.search(r"β = 0.1 (\S+) 0% 0 of 1 Matching \D+(\S+) 0% 0 of 1 \D+(\S+) 100%", text)
    assert kept.groups() == ("1.09", "1.96", "1.00")


def test_the_noise_floor_is_that_of_the_misfit_option(report):
    prompts = PARADOX, FITTING, ring_of_votes("strong", "abc", 90, 10), {"rankings": [["x", "y"]]}
    page = report(*prompts)[0]
    assert "Chance alone" in page.text
    real = {prompt["name"]: prompt["real"] for prompt in page.prompts}
    assert real == {"strong": True, "fitting": False, "paradox": None, "prompts[3]": None}
    assert page.text == report(*prompts, flags=["--misfit"])[0].text


def test_a_report_leaves_the_json_as_it_is(nashduel, example, tmp_path):
    plain = nashduel("analyze", example, "--json").json()
    assert nashduel("analyze", example, "--json", "--report", tmp_path / "r.html").json() == plain


@pytest.mark.parametrize("command", ["analyze", "leaderboard"])
def test_names_stay_text(report, command):
    prompts = [ring_of_votes(name, HOSTILE[:3], 9, 1) for name in HOSTILE]
    page = report(*prompts, command=command)[0]
    assert all(name in page.text for name in (HOSTILE if command == "analyze" else HOSTILE[:3]))
    assert page.tags["script"] == 1
    assert not {"img", "a"} & page.tags.keys()
    assert not {"src", "onerror", "onload"} & page.attributes


def test_a_leaderboard_shows_its_lottery_and_its_upsets(report):
    wins = [[0, 70, 40], [30, 0, 80], [60, 20, 0]]
    page, terminal = report({"responses": list("xyz"), "wins": wins}, command="leaderboard")
    for words in (page.text, terminal):
        assert "One ranking describes the votes poorly" in words
        assert re.search(r"The Nash lottery mixes 3 items, with (49|50)\.\d% on “x”", words)
    assert "z #3 x #1 60.0% 60 of 100" in page.text


def test_rock_paper_and_scissors_have_no_leader_and_three_upsets(report):
    prompt = ring_of_votes("game", ["rock", "scissors", "paper"], 90, 10)
    page, terminal = report(prompt, command="leaderboard")
    for words in (page.text, terminal):
        assert "Which item is best? None stands out: 3 items share the top rating." in words
        assert "Some majorities run in a cycle" in words
    assert "In 3 of 3 compared pairs, there is an upset" in page.text
    assert "rock #1 scissors #1 90.0% 90 of 100" in page.text


@pytest.mark.parametrize("command", ["analyze", "leaderboard"])
def test_no_prompts_make_a_page_that_cannot_tell(nashduel, save, tmp_path, command):
    path = tmp_path / "report.html"
    assert nashduel(command, save('{"prompts": []}', "none.json"), "--report", path).status == 0
    assert "These data cannot tell." in path.read_text("utf-8")


def test_the_page_tells_of_prompts_left_out_and_not_of_folders(report, tmp_path):
    page = report(PARADOX, {"id": "bad", "wins": [[0, -1], [1, 0]]}, flags=["--on-error=report"])[0]
    assert "Prompts left out, for errors: 1." in page.text
    assert "Option on_error: report." in page.text
    assert "Analysis of input.jsonl" in page.text
    assert str(tmp_path) not in page.text


@pytest.mark.parametrize("command", ["analyze", "leaderboard"])
def test_a_bad_destination_is_refused(nashduel, save, tmp_path, command):
    content = gzip.compress(b"a,b,winner\nx,y,a\n")
    votes = save(content, "votes.html")
    refusals = {
        votes: "this is the input",
        tmp_path / "report.csv": "must end in one of .html",
        tmp_path / "absent" / "report.html": "its folder does not exist",
    }
    for path, cause in refusals.items():
        status, _, error = nashduel(command, votes, "--report", path)
        assert (status, cause in error) == (2, True)
    assert votes.read_bytes() == content


def test_a_failed_write_keeps_the_old_report(nashduel, example, tmp_path, monkeypatch):
    def write_half(path, content):
        path.write_text(content[: len(content) // 2].decode(errors="ignore"))
        raise OSError(28, "No space left on device")

    path = tmp_path / "report.html"
    path.write_text("old")
    monkeypatch.setattr(command.Path, "write_bytes", write_half)
    status, _, error = nashduel("analyze", example, "--report", path)
    assert (status, "No space left" in error) == (2, True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
