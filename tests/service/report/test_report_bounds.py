"""A report, and what is kept to make it, does not grow with the data."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from nashduel_service.data.tally import tally
from nashduel_service.data.validate import Validated
from nashduel_service.engine.engine import shared_engine
from nashduel_service.library import Input, rank_on
from nashduel_service.operations.analyze import ANALYZE
from nashduel_service.pipeline import run_checked
from nashduel_service.pipeline.job import Job
from nashduel_service.readers.json_prompts import read_prompts
from nashduel_service.report import text
from nashduel_service.report.analysis import analysis_page
from nashduel_service.report.digest import Digest
from nashduel_service.report.leaderboard import leaderboard_page
from nashduel_service.report.listing import PageLimits
from nashduel_service.report.misfit import AnswerWithMisfit, Reservoir
from nashduel_service.report.page import Origin
from nashduel_service.schemas.analysis import AnalyzeOptions
from reports import Page, ring_of_votes

LIMIT = 5_000_000
ORIGIN = Origin("input", [])


def analyse(prompts, operation=ANALYZE):
    (answer,) = run_checked(Job(shared_engine(), operation, AnalyzeOptions()), [prompts])
    return answer


def validated(prompts):
    return read_prompts(list(map(msgspec.json.encode, prompts)), report=False)


@pytest.fixture(scope="module")
def mixed():
    """Every form of preferences, in turn."""
    random = np.random.default_rng(0)
    forms = [
        lambda: {"wins": random.integers(1, 9, (3, 3)).tolist()},
        lambda: {"probabilities": random.random((3, 3)).tolist()},
        lambda: {"scores": random.integers(0, 9, (5, 3)).tolist()},
        lambda: {"rankings": [random.permutation(list("abc")).tolist() for _ in range(5)]},
        lambda: ring_of_votes(None, "abc", *random.integers(1, 30, 2).tolist()),
    ]
    return validated(forms[k % len(forms)]() for k in range(300)).batch


def page_of(batch, cells=10**6, **limits):
    digest = Digest(PageLimits(**limits))
    watched = replace(ANALYZE, on_batch=digest.add)
    first, *rest = (analyse(Validated(piece, []), watched) for piece in batch.split(cells))
    answer = sum(rest, first)
    return Page(analysis_page(AnswerWithMisfit(answer, {}), digest, [], ORIGIN)), answer


def test_every_prompt_is_listed_from_the_most_misfit_down(mixed):
    page, answer = page_of(mixed)
    misfit = answer.results["bradley_terry"].struct["misspecification"].to_numpy()
    index = [prompt["index"] for prompt in page.prompts]
    assert sorted(index) == list(range(300))
    assert misfit[index] == pytest.approx(np.sort(misfit)[::-1], abs=1e-8)
    assert [x["misfit"] for x in page.prompts] == pytest.approx(misfit[index], 1e-3, 1e-8)
    assert "Every prompt" in page.text
    assert "cut" not in page.text


def test_a_cut_page_keeps_the_worst_and_says_so_whatever_the_batches(mixed):
    limits = {"prompts": 40, "responses": 30 * 63, "heat_maps": 10 * 9}
    (whole, _), (pieces, _) = page_of(mixed, **limits), page_of(mixed, 200, **limits)
    assert (pieces.text, pieces.prompts) == (whole.text, whole.prompts)
    worst = [prompt["index"] for prompt in page_of(mixed)[0].prompts[:40]]
    assert [prompt["index"] for prompt in whole.prompts] == worst
    assert [bool(prompt["openings"]) for prompt in whole.prompts] == [True] * 30 + [False] * 10
    assert [bool(prompt["wins"]) for prompt in whole.prompts] == [True] * 10 + [False] * 30
    assert "This page is cut: it lists 40 of 300 prompts" in whole.text
    assert "no heat map for 20 prompts. The responses are left out of 10 prompts." in whole.text


def test_texts_that_do_not_fit_still_differ_and_the_page_says_so():
    names = ["same " * 200 + end for end in "abc"]
    batch = validated(
        ring_of_votes("same " * 200 + str(k), names, 9 - k, 1) for k in range(3)
    ).batch
    page = page_of(batch, prompt_texts=2500, response_texts=4000)[0]
    assert [(bool(x["text"]), bool(x["texts"])) for x in page.prompts] == [(1, 1), (1, 0), (0, 0)]
    assert [prompt["name"][-1] for prompt in page.prompts] == list("012")
    assert [opening[-1] for opening in page.prompts[2]["openings"]] == list("abc")
    assert "Long texts are cut in 2 prompts" in page.text


def test_a_sample_keeps_to_its_budget_and_keeps_its_prompts_whole(mixed):
    samples = []
    for cells in (20, 200, 10**6):
        sample = Reservoir(budget=5000)
        for piece in mixed.split(cells):
            sample.add(piece, piece.index % 7 > 0)
        samples.append(sample.prompts())
    index = samples[0].index
    assert 35 < len(index) <= 50
    assert (index % 7 > 0).all()
    assert 100 < index.mean() < 200
    for batch in samples:
        assert batch.index.tolist() == index.tolist()
        assert tally(batch, "last").wins == pytest.approx(tally(mixed.select(index), "last").wins)


def test_a_prompt_beyond_the_budget_is_still_sampled(mixed):
    sample = Reservoir(budget=1)
    sample.add(mixed, np.ones(len(mixed), bool))
    assert len(sample.prompts()) == 1


def test_the_largest_leaderboard_is_small(example):
    board, _, pool = rank_on(shared_engine(), Input(example), {}, (), None)
    names = np.array([f"{k:04}" + '"' * 5000 for k in range(2000)], object)
    items = [board.items[0].model_copy(update={"name": name, "nash": 5e-4}) for name in names]
    board = board.model_copy(update={"items": items})
    html = leaderboard_page(board, replace(pool, names=names), ORIGIN)
    assert len(html.encode()) < LIMIT
    assert "all 2,000 items" in html


def test_open_intervals_and_components_are_shown(example):
    board, _, pool = rank_on(shared_engine(), Input(example), {}, (), None)
    words = Page(leaderboard_page(board, pool, ORIGIN)).text
    assert "has the top rating of the largest component" in words
    assert "to ∞" in words
    assert "component 3" in words


def test_numbers_and_names_are_short_and_honest():
    shares = (0, 1e-4, 0.051, 0.999, 1, np.nan)
    assert list(map(text.percent, shares)) == ["0%", "<1%", "5%", ">99%", "100%", "unknown"]
    assert list(map(text.number, (12345, 12, 1.897))) == ["12,345", "12", "1.90"]
    assert text.readable("a\n b\x00\udc80") == "a b\ufffd\ufffd"


@pytest.mark.parametrize(
    ("given", "inside"),
    [
        ("שלום!\u200f", "שלום!\u200f"),
        ("\u202eabc", "\u202eabc"),
        ("\u2069\u202eabc", "\u202eabc"),  # it would have ended the isolate early
        ("\u2067a\u2066b\u2069", "\u2067a\u2066b\u2069\u2069"),  # it would have used up the end
        ("a\u2029\u202eb", "a \u202eb"),  # a new paragraph ends every isolate
    ],
)
def test_direction_marks_are_kept_and_confined(given, inside):
    assert text.readable(given) == f"\u2068{inside}\u2069"


def test_different_texts_are_abridged_differently():
    random = np.random.default_rng(0)
    for _ in range(200):
        letters = np.full((5, 900), "a")
        letters[:, random.integers(0, 900, 3)] = random.choice(list("ab "), (5, 3))
        texts = ["".join(row[: random.choice([120, 900, 900])]) for row in letters]
        shown = text.abridge(texts, 120)
        assert len(set(shown)) == len(set(texts))
        assert max(map(len, shown)) < 400
