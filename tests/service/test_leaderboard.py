"""Small leaderboards with known answers, and what must not change them."""

import itertools
import json
from math import log

import jax
import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013

import nashduel_service
import tables
from interval_coverage import STUDIES
from nashduel_service import InputError
from nashduel_service.data.pool import Pool, PooledVotes
from nashduel_service.engine.engine import shared_engine
from nashduel_service.engine.interruption import AbandonedError, abandoned
from nashduel_service.operations.leaderboard import LEADERBOARD
from nashduel_service.operations.leaderboard.lottery import _solve_by_double_oracle
from nashduel_service.operations.leaderboard.table import build_design
from nashduel_service.schemas.leaderboard import MAX_COVARIATES, LeaderboardOptions
from nashduel_service.schemas.settings import Limits

RANKINGS = {"rankings": [list("abc"), list("abc"), list("cba")]}


def votes(*pairs):
    """A prompt from (a, b, wins of a, wins of b, ties)."""
    return {
        "comparisons": [
            {"a": a, "b": b, "winner": winner, "weight": count}
            for a, b, *counts in pairs
            for winner, count in zip(("a", "b", "tie"), counts, strict=False)
        ]
    }


@pytest.fixture(scope="session")
def board(post):
    """A leaderboard, with its items by name beside `fit` and `covariates`."""

    def board(*prompts, misfit=False, **options):
        body = post(*prompts, to="leaderboard", misfit=misfit, **options)
        return body | {item["name"]: item for item in body["items"]}

    return board


def gap(found, a, b):
    return found[a]["reward"] - found[b]["reward"]


def column(found, field):
    return [item[field] for item in found["items"]]


def ranges(found, *names):
    return [(found[name]["best_rank"], found[name]["worst_rank"]) for name in names]


@pytest.mark.parametrize("intervals", ["sandwich", "model", "bootstrap"])
def test_an_unbeaten_item_gets_an_open_interval(board, intervals):
    found = board(votes(("a", "b", 3, 0)), intervals=intervals)
    a, b = found["items"]
    assert (a["name"], a["upper"], a["stderr"], b["lower"]) == ("a", None, None, None)
    assert a["lower"] < 1000 < b["upper"]
    assert (a["nash"], a["best_rank"], a["worst_rank"]) == (1, 1, 2)
    assert a["support"] < 1
    assert not found["fit"]["identified"]


def test_an_unbeaten_item_leaves_the_others_as_they_were(board):
    league = ("a", "b", 30, 20), ("b", "c", 30, 20), ("a", "c", 35, 15)
    before = board(votes(*league), anchor="a")
    after = board(votes(*league, ("new", "b", 2), ("new", "c", 1)), anchor="a")
    for field in ("reward", "stderr", "lower", "upper"):
        assert after["c"][field] == approx(before["c"][field])
    assert after["new"]["upper"] is None is not after["new"]["lower"]


@pytest.mark.parametrize("options", [{}, {"anchor": "r"}, {"intervals": "model"}])
def test_a_stray_vote_leaves_the_others_their_errors_and_ranks(board, options):
    league = ("p", "q", 60_000, 40_000), ("q", "r", 60_000, 40_000), ("p", "r", 69_000, 31_000)
    before = board(votes(*league), **options)
    after = board(votes(*league, ("r", "new", 1)), **options)
    assert ranges(before, "p", "q", "r") == [(1, 1), (2, 2), (3, 3)]
    assert ranges(after, "p", "q", "r", "new") == [(1, 2), (2, 3), (3, 4), (1, 4)]
    for name in "pqr":
        was, now = before[name], after[name]
        assert now["stderr"] == approx(was["stderr"])
        assert now["upper"] - now["lower"] == approx(was["upper"] - was["lower"])

    split = board(votes(*league, ("r", "new", 1, 1)), **options)
    assert ranges(split, "p", "q") == [(1, 2), (2, 3)]


@pytest.mark.parametrize("intervals", ["sandwich", "model"])
@pytest.mark.parametrize(
    "arrivals",
    [
        [("new", "m2", 0, 0, 1)],
        [("new", "m0", 1, 1)],
        [("new", "m1", 9, 6), ("new", "m4", 5, 10)],
        [(f"new{i}", f"m{i % 6}", 0, 0, 1) for i in range(9)],
        [("new", "twin", 40, 40), ("new", "m3", 0, 0, 1)],
    ],
    ids=["a tie", "a win and a loss", "thirty votes", "a crowd", "a pair on one link"],
)
def test_weakly_observed_items_leave_the_others_their_intervals(board, arrivals, intervals):
    random = np.random.default_rng(3)
    pairs = [(f"m{i}", f"m{j}") for i in range(6) for j in range(i)]
    league = [
        votes(*((*x, *random.multinomial(2, [0.6, 0.4]).tolist()) for x in pairs))
        for _ in range(40)
    ]
    before = board(*league, intervals=intervals)
    after = board(*league, votes(*arrivals), intervals=intervals)
    for was in before["items"]:
        now = after[was["name"]]
        assert now["stderr"] == approx(was["stderr"], rel=0.05)
        assert now["upper"] - now["lower"] == approx(was["upper"] - was["lower"], rel=0.05)
    assert after[arrivals[0][0]]["stderr"] > 2 * after["m0"]["stderr"]


def test_items_that_met_only_one_opponent_are_all_in_the_mean(board):
    found = board(votes(*((f"m{i}", "hub", 50, 50) for i in range(9))), intervals="model")
    assert found["hub"]["stderr"] == approx((9 / 25) ** 0.5 / 10)


def test_groups_that_never_met_are_not_ranked_against_each_other(board):
    found = board(votes(("a", "b", 2, 1), ("c", "d", 3, 1)))
    assert (gap(found, "a", "b"), gap(found, "c", "d")) == approx((log(2), log(3)))
    assert found["a"]["reward"] == approx(-found["b"]["reward"])
    assert (column(found, "component"), column(found, "rank")) == ([0, 0, 1, 1], [1, 2, 1, 2])
    assert max(column(found, "worst_rank")) == 2


def test_a_chain_of_single_wins(board):
    found = board(votes(("a", "b", 1), ("b", "c", 1)))
    assert (column(found, "name"), column(found, "nash")) == (["a", "b", "c"], [1, 0, 0])
    assert found["b"]["lower"] is found["b"]["upper"] is None


def test_a_tie_is_half_a_win(board):
    assert gap(board(votes(("a", "b", 1, 0, 1))), "a", "b") == approx(log(3))


@pytest.mark.parametrize("intervals", ["sandwich", "bootstrap"])
def test_only_ties_have_intervals_of_some_width(board, intervals):
    found = board(votes(("a", "b", 0, 0, 5), ("b", "c", 0, 0, 3)), intervals=intervals)
    assert column(found, "nash") == approx([1 / 3] * 3)
    assert column(found, "rank") == [1, 1, 1]
    assert all(item["upper"] - item["lower"] > 300 for item in found["items"])


def test_one_item_and_none(board):
    (alone,) = board({"responses": ["a"], "comparisons": []}, misfit=True)["items"]
    assert (alone["nash"], alone["lower"], alone["upper"]) == (1, None, None)
    assert board(misfit=True)["items"] == []


@pytest.mark.parametrize(("anchor", "other", "sign"), [("b", "a", 1), ("a", "b", -1)])
def test_either_anchor_gives_the_same_error(board, anchor, other, sign):
    found = board(votes(("a", "b", 3, 1)), intervals="model", anchor=anchor)
    assert (found[other]["reward"], found[other]["stderr"]) == approx((sign * 1.0986, 1.1547), 1e-4)
    assert (found[anchor]["rating"], found[anchor]["stderr"]) == (1000, 0)


def test_votes_of_an_item_against_itself_are_dropped(board):
    clean = votes(("a", "b", 3, 1))
    found = board({"comparisons": clean["comparisons"] + [{"a": "a", "b": "a", "winner": "a"}] * 5})
    assert (found["items"], found["fit"]["dropped_rows"]) == (board(clean)["items"], 5)


def test_extreme_counts(board):
    assert column(board(votes(("b", "a", 16_777_216, 16_777_217))), "nash") == [1, 0]
    found = board(votes(("a", "b", 1e15, 1), ("b", "c", 1, 2)))
    assert (gap(found, "a", "b"), gap(found, "c", "b")) == approx((log(1e15), log(2)))


def test_intervals_cluster_by_prompt_and_widen_when_there_are_few(board):
    won, lost = ({"comparisons": votes(("a", "b", *x))["comparisons"] * 10} for x in ([1], [0, 1]))
    found = board(won, won, won, lost, anchor="b")
    assert found["a"]["stderr"] == approx(1.1547, 1e-4)
    half_width = (found["a"]["upper"] - found["a"]["rating"]) * log(10) / 400
    assert half_width == approx(1.1547 * 3.1824 * (4 / 3) ** 0.5, 1e-3)
    assert (found["fit"]["clustered_by"], found["fit"]["clusters"]) == ("prompt", 4)


def test_the_bootstrap_gives_a_single_tie_no_false_precision(board):
    found = board(votes(("a", "b", 5, 4), ("a", "c", 0, 0, 1)), intervals="bootstrap", anchor="a")
    assert found["fit"]["converged"]
    assert found["c"]["stderr"] == approx(2)


def test_rankings_as_choices_and_as_pairs(board):
    choices = board(RANKINGS, model="plackett-luce")
    assert column(choices, "reward") == approx([0.479, 0.231, -0.710], abs=1e-3)
    pairs = board(RANKINGS)
    assert column(pairs, "reward") == approx([0.468, 0, -0.468], abs=1e-3)
    assert (pairs["fit"]["clustered_by"], pairs["fit"]["clusters"]) == ("ranking", 3)


def test_a_ballot_of_one_favourite_is_one_choice(board):
    ballots = {"responses": list("abc"), "rankings": [["a"]] * 3 + [["b"]] * 2 + [["c"]]}
    found = board(ballots, model="plackett-luce", unranked="last")
    assert (gap(found, "a", "c"), gap(found, "b", "c")) == approx((log(3), log(2)))


def test_a_covariate_that_separates_the_outcomes_is_undetermined(board):
    found = board(votes(("a", "b", 5, 3), ("b", "c", 2, 2)), covariates={"x": [0.5, -0.01, 1, -2]})
    assert found["covariates"][0]["stderr"] is None
    assert column(found, "lower") == column(found, "upper") == [None] * 3
    assert (found["fit"]["identified"], found["fit"]["converged"]) == (False, True)


def test_a_covariate_that_says_nothing_spoils_nothing(board):
    prompt = votes(("a", "b", 5, 3))
    found = board(prompt, covariates={"x": [0, 0]})
    assert found["covariates"][0]["stderr"] is None
    assert found["a"]["stderr"] == approx(board(prompt)["a"]["stderr"])


def test_a_position_that_never_changes_cannot_be_told_from_the_ratings(board):
    found = board(votes(("a", "b", 5, 3)), position=True)
    assert found["covariates"][0]["stderr"] is found["a"]["stderr"] is None


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_covariate_may_have_any_unit(board, unit):
    prompt, x = votes(("a", "b", 5, 3), ("a", "b", 2, 4)), np.array([1, 1, -1, -1])
    (found,) = board(prompt, covariates={"x": list(x * unit)})["covariates"]
    assert found["coefficient"] * unit == approx(log(5 / 3 * 2) / 2)


def test_the_lottery_keeps_a_real_cycle_and_smooths_a_doubtful_one(board):
    def lottery(wins, losses):
        ring = ("a", "b", wins, losses), ("b", "c", wins, losses), ("c", "a", wins, losses)
        found = board(votes(*ring, ("a", "d", 4 * wins, losses), ("b", "d", 4 * wins, losses)))
        return [found[name]["nash"] for name in "abc"]

    assert lottery(600, 400) == approx([1 / 3] * 3, abs=0.02)
    assert lottery(3, 2) == approx([0.5, 0.5, 0])


@pytest.mark.parametrize("cycle", [(50, 50), (90, 10)])
def test_one_lucky_vote_does_not_put_a_newcomer_on_top(board, cycle):
    found = board(
        votes(("a", "b", 90, 10), ("b", "c", *cycle), ("c", "a", *cycle), ("new", "a", 1))
    )
    assert found["new"]["nash"] == found["new"]["support"] == 0
    assert found["new"]["worst_rank"] == 4


@pytest.mark.parametrize("sizes", [(2, 8), (3, 3, 3, 8), (4, 6, 8)])
def test_subgames_lead_to_the_lottery_of_the_whole_game(sizes):
    engine = shared_engine()
    for margins in np.random.default_rng(0).choice([-0.2, 0, 0.1, 0.3], (20, 8, 8)):
        p = 0.5 + (margins - margins.T) / 2
        found, whole = (_solve_by_double_oracle(engine, p, x)[0] for x in (sizes, [8]))
        assert found == approx(whole, abs=1e-6)


def test_many_newcomers_do_not_let_one_into_the_lottery(board):
    league = ("p", "q", 60, 40), ("q", "r", 60, 40), ("p", "r", 70, 30)
    found = board(votes(*league, ("new", "p", 1), *(("r", f"n{i}", 1) for i in range(3))))
    assert (found["p"]["nash"], found["new"]["nash"], found["new"]["support"]) == (1, 0, 0)


@pytest.mark.parametrize("intervals", ["sandwich", "model", "bootstrap"])
@pytest.mark.parametrize("second", [(6, 5), (7, 4)])
def test_two_prompts_that_agree_do_not_make_support_certain(board, intervals, second):
    found = board(votes(("p", "q", 6, 5)), votes(("p", "q", *second)), intervals=intervals)
    assert column(found, "support") == approx([0.55, 0.45], abs=0.13)


def test_support_falls_back_on_the_model_where_votes_do_not_vary(board):
    found = board(votes(("p", "q", 1, 0, 200)))
    assert column(found, "support") == approx([0.53, 0.47], abs=0.1)


def test_support_is_the_chance_of_leading(board):
    found = board(votes(("a", "b", 55, 45), ("a", "c", 90, 10), ("b", "c", 90, 10)))
    assert column(found, "support") == approx([0.82, 0.18, 0], abs=0.08)


def test_a_matrix_of_probabilities_is_not_shrunk(board):
    p = [[0.5, 0.6, 0.2], [0.4, 0.5, 0.7], [0.8, 0.3, 0.5]]
    found = board({"probabilities": p}, misfit=True)
    assert [found[name]["nash"] for name in "012"] == approx([1 / 3, 1 / 2, 1 / 6])
    assert column(found, "support") == [None] * 3
    assert found["fit"]["misfit"]["p_value"] is None


def test_a_matrix_of_wins_is_its_votes(board):
    matrix = board({"responses": ["a", "b", "c"], "wins": [[0, 3, 1], [1, 0, 2], [2, 1, 0]]})
    listed = board(votes(("a", "b", 3, 1), ("c", "a", 2, 1), ("b", "c", 2, 1)))
    assert matrix == listed


def test_the_misfit_test_does_not_take_repeats_for_evidence(board):
    ring = [("a", "b"), ("b", "c"), ("c", "a")]
    repeats = [votes((*pair, 100)) for pair in ring]
    assert board(*repeats, misfit=True)["fit"]["misfit"]["p_value"] is None
    separate = [votes((*pair, 1)) for pair in ring * 100]
    assert board(*separate, misfit=True)["fit"]["misfit"]["p_value"] < 1e-4


@pytest.mark.parametrize("prompts", [1, 12])
def test_a_seed_holds_in_any_order_of_the_rows(board, prompts):
    random = np.random.default_rng(0)
    rows = [
        {"a": int(a), "b": int(b), "winner": random.choice(["a", "b", "tie"])}
        for a, b in random.integers(5, size=(240, 2))
    ]

    def shuffled(seed):
        parts = random.permutation(np.reshape(rows, (prompts, -1)))
        some = ({"comparisons": list(random.permutation(part))} for part in parts)
        return board(*some, intervals="bootstrap", resamples=100, seed=seed)["items"]

    first, compiled = shuffled(1), shared_engine().programs.compilations
    assert shuffled(1) == [approx(item) for item in first]
    assert shuffled(2) != [approx(item) for item in first]
    assert shared_engine().programs.compilations == compiled


@pytest.mark.parametrize(
    ("name", "trials", "low", "high"),
    [
        ("10 items, 2,000 votes, 40% ties", 150, 0.93, 0.97),
        ("50 items, 5,000 votes in 13 prompts", 50, 0.93, 0.97),
        ("3 items, 20 votes", 200, 0.9, 1),
    ],
)
def test_coverage(name, trials, low, high):
    found = STUDIES[name].measure(trials)
    assert low <= found.intervals <= high
    assert found.ranks >= 0.95


@pytest.mark.parametrize(
    ("prompt", "options", "field", "cause"),
    [
        (votes(("alpha", "b", 1)), {"anchor": "alpah"}, "anchor", "did you mean 'alpha'"),
        (votes(("a", "b", -1)), {}, "comparisons[0].weight", "the weight is -1"),
        (votes(("a", "b", 1)), {"covariates": {"x": [1, 2]}}, "covariates.x", "2 values for 1"),
        (votes(("a", "b", 1)), {"resamples": 500}, "resamples", "bootstrap"),
        (RANKINGS, {"position": True}, "position", "no sides"),
        (RANKINGS, {"model": "plackett-luce", "ties": "davidson"}, "ties", "does not use"),
        ({"wins": [[0, 1], [1, 0]]}, {"ties": "davidson"}, "ties", "does not count ties"),
        ({"rewards": [1, 2]}, {}, None, "give exactly one of"),
    ],
)
def test_bad_requests_name_the_field(client, prompt, options, field, cause):
    response = client.post("/v1/leaderboard", json={"prompts": [prompt], **options})
    assert response.status_code == 422
    assert response.json().get("field") == field
    assert cause in response.json()["detail"]


def test_a_bootstrap_beyond_the_limit_names_resamples(client):
    prompts = [votes((f"a{i}", f"b{i}", 1)) for i in range(300)]
    response = client.post("/v1/leaderboard", json={"prompts": prompts, "intervals": "bootstrap"})
    assert (response.status_code, response.json()["field"]) == (422, "resamples")
    assert "set resamples to at most 472" in response.json()["detail"]


@pytest.mark.parametrize(("limit", "remedy"), [(10_000, "use sandwich"), (1000, "fewer items")])
def test_a_limit_that_no_bootstrap_meets_names_another_remedy(limit, remedy):
    options = LEADERBOARD.options.parse({"intervals": "bootstrap"})
    with pytest.raises(InputError, match=remedy):
        LEADERBOARD.cost(options, Pool(np.array(list("abc"))), Limits(matrix_cells=limit))


@pytest.mark.parametrize(
    ("rankings", "options", "remedy"),
    [
        ([list(range(1500))], {}, "too much memory"),
        ([list(range(1000))] + [[0, 1]] * 100, {"model": "plackett-luce"}, "shorter rankings"),
        ([list(range(1000))] + [[0]] * 5000, {"unranked": "last"}, "choose skip"),
    ],
)
def test_a_small_body_that_expands_too_far_is_refused(client, rankings, options, remedy):
    response = client.post("/v1/leaderboard", json={"prompts": [{"rankings": rankings}], **options})
    assert response.status_code == 422
    assert remedy in response.json()["detail"]


def test_too_many_items(client):
    prompts = [votes((f"a{i}", f"b{i}", 1)) for i in range(1001)]
    response = client.post("/v1/leaderboard", json={"prompts": prompts})
    assert "2,002 different names" in response.json()["detail"]


def numbers(board):
    return jax.tree.leaves(json.loads(board.to_json()))


@pytest.mark.parametrize("block", [30, 300], ids=["within clusters", "between clusters"])
def test_taking_rankings_apart_in_blocks_changes_nothing(monkeypatch, block):
    rankings = tables.random_rankings(40, 5).with_columns(pl.col("rank") // 2)
    expected = nashduel_service.leaderboard(rankings, misfit=False)
    monkeypatch.setattr("nashduel_service.data.pool.PAIRS_PER_BLOCK", block)
    monkeypatch.setattr("nashduel_service.operations.leaderboard.table._MAX_SANDWICH_WORK", 500)
    found = nashduel_service.leaderboard(rankings, misfit=False)
    assert numbers(found) == approx(numbers(expected), abs=1e-7)


def test_the_misfit_of_blocks_does_not_depend_on_the_order_of_rows(monkeypatch):
    monkeypatch.setattr("nashduel_service.data.pool.PAIRS_PER_BLOCK", 300)
    rankings = tables.random_rankings(40, 5)
    first, second = (
        nashduel_service.leaderboard(rankings.sample(fraction=1, shuffle=True, seed=seed))
        for seed in (0, 1)
    )
    assert first.fit.misfit.p_value is not None
    assert first.fit.misfit == second.fit.misfit


def test_short_calls_give_the_same_answer(board, monkeypatch):
    league = votes(("a", "b", 30, 20), ("b", "c", 30, 20), ("a", "c", 35, 15), ("new", "a", 2))
    expected = board(league, intervals="bootstrap", resamples=100)["items"]
    monkeypatch.setattr("nashduel.leaderboard._rows.WORK_PER_CALL", 1)
    found = board(league, intervals="bootstrap", resamples=100)["items"]
    assert found == [approx(item) for item in expected]


def test_a_long_bootstrap_stops_soon_after_it_is_abandoned():
    checks = itertools.count()
    token = abandoned.set(lambda: next(checks) > 16)
    try:
        with pytest.raises(AbandonedError):
            nashduel_service.leaderboard(
                tables.random_rankings(4, 3), intervals="bootstrap", resamples=100_000, misfit=False
            )
    finally:
        abandoned.reset(token)


def test_any_number_of_covariates_needs_only_a_few_shapes():
    pairs = PooledVotes(np.array([0]), np.array([1]), np.ones(1), np.ones(1), np.array([0]))
    shapes = set()
    for count in range(MAX_COVARIATES + 1):
        pool = Pool(
            np.array(["a", "b"]), pairs, covariates={str(k): np.ones(1) for k in range(count)}
        )
        shapes.add(build_design(pool, LeaderboardOptions()).aggregated.covariates.shape)
    assert len(shapes) == 4


def test_padded_covariates_leave_the_fit_identified(board):
    found = board(votes(("a", "b", 5, 3), ("a", "b", 2, 4)), covariates={"x": [1, 1, -1, -1]})
    assert (len(found["covariates"]), found["fit"]["identified"]) == (1, True)


def test_the_misfit_test_of_very_many_items_says_which_it_covers(board, monkeypatch):
    ring = ("a", "b", 40, 10), ("b", "c", 40, 10), ("c", "a", 40, 10)
    expected = board(votes(*ring), misfit=True)["fit"]["misfit"]
    monkeypatch.setattr("nashduel_service.operations.misfit.pooled.MAX_TESTED_ITEMS", 3)
    fit = board(votes(*ring, ("d", "a", 9, 9), ("d", "b", 9, 9)), misfit=True)["fit"]
    assert fit["misfit"] == expected
    assert any("items with the most votes" in note for note in fit["notes"])
