"""Plans: which pairs they choose, who gets them, their files, and reading those back."""

import csv
import json
from collections import Counter
from functools import partial
from itertools import combinations

import numpy as np
import polars as pl
import pytest

from nashduel_service import InputError, inspect, plan, targets
from nashduel_service.library import Input
from nashduel_service.operations import plans
from nashduel_service.operations.plans import assignment, forecast
from nashduel_service.ragged import Segments

CLOSE = {"id": "close", "responses": list("xyz"), "wins": [[0, 3, 20], [3, 0, 20], [0, 0, 0]]}
SETTLED = {"id": "settled", "responses": list("xy"), "wins": [[0, 90], [10, 0]]}
AWKWARD = ["=1+1", "- a list\r\n- of two", "007", "'tis", "", " 1/2 ", 'é, "so"']


@pytest.fixture(autouse=True)
def few_trials(monkeypatch):
    monkeypatch.setattr(forecast, "_MOST_TRIALS", 32)


def unordered(pairs):
    return Counter((x["prompt"], *sorted([x["a"], x["b"]])) for x in pairs)


def fill(path, winner="left", change=lambda cell: cell):
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        for row in rows:
            writer.writerow(
                row | {x: change(row[x]) for x in ("prompt", "a", "b")} | {"winner": winner}
            )
    return path


def wins(*paths, **options):
    """Who beat whom, as any command reads these files."""
    given = Input(list(paths), **options)
    with given.named_in_errors():
        (chunk,) = given.open().chunks(lambda _: None)
        batch = chunk(False).batch
    votes, names = batch.votes, batch.responses.values
    first = batch.responses.segments.starts[votes.prompt]
    won = votes.share == 1
    return Counter(zip(names[first + votes.a][won], names[first + votes.b][won], strict=True))


def test_votes_go_to_the_contenders_of_the_open_prompt(post):
    body = post(CLOSE, SETTLED, {"responses": ["alone"]}, to="plans", budget=8)
    assert unordered(body["pairs"]) == {("close", "x", "y"): 8}
    assert Counter(x["a"] for x in body["pairs"]) == {"x": 4, "y": 4}
    assert sorted(x["batch"] for x in body["pairs"]) == list(range(1, 9))
    summary = body["summary"]
    assert [summary[x] for x in ("prompts", "planned_prompts", "most_repeats")] == [2, 1, 8]
    assert summary["clear_winners"]["now"] == 1
    assert summary["right_winners"]["now"] == pytest.approx(0.75, abs=0.01)
    assert summary["right_winners"]["planned"] > 0.8


def test_the_goal_and_the_prior_decide_what_is_open(post):
    lead, tie = (
        SETTLED | {"wins": [[0, 25], [3, 0]]},
        SETTLED | {"id": "tie", "wins": [[0, 99], [99, 0]]},
    )
    for goal, prompt in (("winner", "tie"), ("target", "settled")):
        assert post(lead, tie, to="plans", budget=1, goal=goal)["pairs"][0]["prompt"] == prompt
    pairs = post({"responses": list("xyz")}, to="plans", budget=3, means={"x": -5.0})["pairs"]
    assert unordered(pairs) == {(0, "y", "z"): 3}


def test_no_votes_give_an_even_design_that_the_seed_varies(post):
    prompts = [{"responses": list("uvwxyz")}] * 5
    pairs = post(*prompts, to="plans", budget=15)["pairs"]
    assert set(Counter((x["prompt"], x[side]) for x in pairs for side in "ab").values()) == {1}
    assert max(Counter(x["a"] for x in pairs).values()) <= 3
    assert len({x["prompt"] for x in pairs[:5]}) == 5
    assert post(*prompts, to="plans", budget=15)["pairs"] == pairs
    assert post(*prompts, to="plans", budget=15, seed=1)["pairs"] != pairs


def test_a_larger_budget_extends_a_smaller_one(post):
    prompts = CLOSE, SETTLED, {"responses": list("uvwxyz")}
    small, large = (post(*prompts, to="plans", budget=n)["pairs"] for n in (7, 300))
    assert unordered(large[:7]) == unordered(small)
    assert len(large) == 300


def test_equal_texts_are_one_response(post):
    pairs = post({"texts": ["cat", "cat", "owl"]}, to="plans", budget=3)["pairs"]
    assert unordered(pairs) == {(0, "0", "2"): 3}


def test_nobody_is_asked_a_pair_twice(post):
    prompts = [
        {"id": "votes", "comparisons": [{"a": "y", "b": "x", "winner": "a", "labeller": "ann"}]},
        {"id": "ranked", "rankings": [["x", "z", "y"], ["y", "z"]], "labellers": ["bo", "cy"]},
    ]
    body = post(*prompts, to="plans", budget=50, labellers=["ann", "bo", "cy"])
    asked = [(x["prompt"], "".join(sorted(x["a"] + x["b"])), x["labeller"]) for x in body["pairs"]]
    assert sorted(asked) == [
        *(("ranked", pair, who) for pair in ("xy", "xz") for who in ("ann", "cy")),
        ("ranked", "yz", "ann"),
        *(("votes", "xy", who) for who in ("bo", "cy")),
    ]
    assert (body["summary"]["budget"], body["summary"]["votes"]) == (50, 7)
    assert post(prompts[0], to="plans", budget=2, labellers=["ann"])["pairs"] == []
    assert post(prompts[0], to="plans", budget=1)["pairs"][0]["exclude"] == ["ann"]


@pytest.mark.parametrize("seed", range(20))
def test_sides_and_loads_are_balanced(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.permutation(list(combinations(range(9), 2)))[: rng.integers(1, 37)].T
    repeats = Segments(rng.integers(1, 5, len(a)))
    swapped = assignment.swap_sides(a, b, repeats, range(9), rng)
    sign = np.where(swapped, -1, 1)
    assert np.abs(np.bincount(repeats.owner, sign)).max() <= 1
    ahead = np.bincount(a[repeats.owner], sign, 9) - np.bincount(b[repeats.owner], sign, 9)
    assert np.abs(ahead).max() <= 1
    who = assignment.assign_people(repeats, 5, [()] * len(a))
    assert np.ptp(np.bincount(who, minlength=5)) <= 1
    assert len({*zip(repeats.owner, who, strict=True)}) == len(who)


def test_the_forecast_of_one_pair_is_the_exact_expectation(post, monkeypatch):
    monkeypatch.setattr(forecast, "_MOST_TRIALS", 1000)
    said = post({"responses": ["x", "y"]}, to="plans", budget=9)["summary"]
    # The log-odds have variance 1 + 1 + 0.4², and the leader is whoever wins most of nine votes.
    p = 1 / (1 + np.exp(np.random.default_rng(0).normal(0, 2.16**0.5, 200_000)))
    right = np.mean((np.random.default_rng(1).binomial(9, p) > 4) == (p > 0.5))
    assert said["right_winners"]["planned"] == pytest.approx(right, abs=0.02)
    assert said["right_winners"]["random"] == pytest.approx(right, abs=0.02)
    assert said["target_error"]["now"] == pytest.approx(np.abs(p - 0.5).mean(), abs=0.015)


def test_every_front_end_and_chunk_size_gives_one_plan(post, save, nashduel, monkeypatch):
    prompts = [CLOSE, SETTLED, {"responses": list("uvw")}, {"texts": ["p", "q"]}]
    body = post(*prompts, to="plans", budget=20, seed=4)
    path = save("\n".join(map(json.dumps, prompts)), "in.jsonl")
    monkeypatch.setattr("nashduel_service.readers.sources.PROMPTS_PER_CHUNK", 3)
    monkeypatch.setattr(plans, "_CELLS_A_CHUNK", 100)
    for found in (
        nashduel("plan", path, "--budget", 20, "--seed", 4, "--json").json(),
        json.loads(plan(path, budget=20, seed=4).to_json()),
    ):
        assert found["summary"].pop("input")["layout"] == "prompts"
        assert found == body
    now = targets(save(f"{json.dumps(CLOSE)}\n{json.dumps(SETTLED)}", "voted.jsonl")).summary
    assert body["summary"]["clear_winners"]["now"] == now.uncertainty.clear_winner


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_awkward_texts_come_back_as_they_were(tmp_path, suffix):
    source, path = tmp_path / "texts.parquet", tmp_path / f"pairs.{suffix}"
    pl.DataFrame({"prompt_id": "01", "prompt": "@you", "response": AWKWARD}).write_parquet(source)
    planned = plan(source, budget=21)
    planned.write(path)
    if suffix == "csv":
        cells = pl.read_csv(path, infer_schema=False).select("prompt_id", "prompt", "a", "b")
        shown = {cell for row in cells.rows() for cell in row}
        assert shown == {"'01", "'@you", "", AWKWARD[-1], *(f"'{x}" for x in AWKWARD[:-1] if x)}
        fill(path)
    else:
        filled = planned.pairs.with_columns(winner=pl.lit("left"))
        (filled.write_ndjson if suffix == "jsonl" else filled.write_parquet)(path)
    expected = Counter(planned.pairs.select("a", "b").rows())
    assert wins(path) == wins(path, source, purpose="plan") == expected
    assert inspect(path).input.layout == "plan"


@pytest.mark.parametrize("tools", [None, [{"name": "look"}], '[{"name": "look"}]'])
def test_a_plan_alone_still_has_its_chats(save, tools):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    row = {"prompt": chat, "completions": ["x", "y"]} | ({"tools": tools} if tools else {})
    source, path = save(json.dumps(row), "in.jsonl"), save("", "pairs.csv")
    plan(source, budget=2).write(path)
    carried = Input(fill(path), keeps_texts=True).open().whole(False).batch.carried
    assert json.loads(carried["prompt_messages"].values[0]) == chat
    assert not tools or json.loads(carried["tools"].values[0]) == tools
    assert wins(source, path, purpose="plan").total() == 2


SOURCES = {
    "rankings": ("prompt,worker,model,rank\np,w,x,1\np,w,y,2\n", {}),
    "counts": ("a,b,wins_a,wins_b\nx,y,0,0\n", {}),
    "chosen": ("question_id,turn,prompt,chosen,rejected,weight\n1,2,Hi,x,y,0\n", {}),
    "own columns": ("t,l,r,won\np,x,y,tie\n", {"prompt": "t", "a": "l", "b": "r", "winner": "won"}),
    "matrix": (",x,y\nx,0,3\ny,4,0\n", {}),
    "prompts": ('{"rankings": [["x"]]}\n{"rankings": [["x", "y"]]}\n', {}),
}


@pytest.mark.parametrize(("text", "columns"), SOURCES.values(), ids=SOURCES)
def test_a_plan_is_read_beside_any_layout_even_if_its_texts_changed(save, text, columns):
    source, path = save(text, "source"), save("", "pairs.csv")
    plan(source, budget=4, columns=columns).write(path)
    fill(path, change=lambda cell: f"{cell}?")
    added = wins(source, path, columns=columns)
    assert added[("x", "y")] >= 2
    assert added[("y", "x")] == 2
    other = save(text.replace("y", "z"), "other")
    with pytest.raises(InputError, match=r"pairs.csv: row \d.*the other files lack"):
        wins(other, path, columns=columns)


@pytest.fixture
def round_one(save):
    """A file without verdicts, and the rows of its plan with x as every winner."""
    source = save("prompt,a,b,winner,weight\np,x,y,tie,0\nq,x,z,tie,0\np,x,w,tie,0\n")
    pairs = plan(source, budget=8, labellers=["ann", "bo", "cy"]).pairs
    pairs = pairs.filter(pl.any_horizontal(pl.col("a", "b") == "x"))
    return source, pairs.with_columns(
        winner=pl.when(a="x").then(pl.lit("left")).otherwise(pl.lit("right"))
    )


def first_wins(*paths, **options):
    found = inspect(list(paths), **options)
    return found.error or (found.counts["first_wins"], found.counts["votes"])


def test_swapped_sides_are_followed_and_a_stray_column_is_refused(save, round_one):
    source, pairs = round_one
    other = pl.when(a="x").then("b").otherwise("a")
    x_first = pairs.with_columns(a=pl.lit("x"), b=other + "?", winner=pl.lit("left"))
    beaten = wins(source, save(x_first.write_csv(), "p.csv"))
    assert ({winner for winner, _ in beaten}, beaten.total()) == ({"x"}, len(pairs))
    stray = pairs.with_columns(pl.col("a", "b").replace({"y": "w", "w": "y"}))
    assert "sorted apart" in first_wins(source, save(stray.write_csv(), "p.csv"))


def test_a_tools_own_column_of_winners_is_read_and_never_lost(save, round_one):
    source, pairs = round_one
    expected = first_wins(source, save(pairs.write_csv(), "p.csv"))

    def under(name):
        moved = pairs.with_columns(pl.col("winner").alias(name), winner=None)
        return save(moved.write_csv(), "p.csv")

    assert first_wins(source, under("choice")) == first_wins(under("choice")) == expected
    assert "no winner filled in" in first_wins(source, under("picked"))
    assert first_wins(source, under("picked"), columns={"winner": "picked"}) == expected
    assert "no column 'typo'" in first_wins(source, under("picked"), columns={"winner": "typo"})


def test_a_second_copy_of_a_labellers_votes_counts_once(save, round_one):
    source, pairs = round_one
    whole, half = save(pairs.write_csv(), "p.csv"), save(pairs.head(2).write_csv(), "half.csv")
    assert first_wins(source, half, whole) == first_wins(half, whole) == first_wins(whole)
    anonymous = [save(pairs.drop("labeller").write_csv(), f"{name}.csv") for name in "uv"]
    assert "both are counted" in inspect(anonymous).input.warnings[0]
    assert first_wins(anonymous[0], whole)[1] == 2 * len(pairs)


def test_the_command_writes_a_plan_and_never_replaces_its_votes(nashduel, example, tmp_path):
    path = tmp_path / "pairs.csv"
    arguments = "plan", example, "--budget", 6, "--labellers", "ann, bo", "-o", path
    ran = nashduel(*arguments)
    assert "Planned 6 votes" in ran.out
    assert "With this plan" in ran.out
    assert Counter(pl.read_csv(path)["labeller"]) == {"ann": 3, "bo": 3}
    assert nashduel(*arguments).status == 0
    kept = fill(path).read_bytes()
    assert "winners filled in" in nashduel(*arguments).err
    assert path.read_bytes() == kept

    def asked(pairs):
        return {(x["prompt"], *sorted([x["a"], x["b"]]), x["labeller"]) for x in pairs}

    again = nashduel("plan", example, path, "--budget", 40, "--labellers", "ann,bo", "--json")
    assert asked(again.json()["pairs"]).isdisjoint(asked(pl.read_csv(path).to_dicts()))
    counts = (inspect(paths).counts["votes"] for paths in ([example, path], example))
    assert next(counts) - next(counts) == 6


@pytest.mark.parametrize(
    "text",
    [
        "prompt,response_a,response_b\np,x,y\n",
        "prompt,model,completion\np,m1,x\np,m2,y\np,m3,y\n",
        '{"prompt": "p", "generations": ["x", "y", "x"]}\n',
        '{"prompt": "p", "responses": ["x", "y"]}\n',
        "prompt,a,b,winner\np,x,y,\n",
    ],
)
def test_a_plan_starts_from_files_without_votes(save, text):
    assert unordered(plan(save(text, "source"), budget=2).pairs.to_dicts()) == {("p", "x", "y"): 2}


def test_a_flagged_labellers_prompt_needs_votes_again(save, nashduel, post, monkeypatch):
    monkeypatch.setattr("nashduel_service.pipeline.find_flagged", lambda *_: ["bot"])
    monkeypatch.setattr("nashduel_service.planning.find_flagged", lambda *_: ["bot"])
    path = save("prompt,a,b,winner,worker,weight\np,x,y,a,bot,50\nq,x,y,a,ann,3\n")
    ask = partial(nashduel, "plan", path, "--budget", 1, "--json")
    assert ask().json()["pairs"][0]["prompt"] == "q"
    body = ask("--drop-flagged").json()
    assert (body["pairs"][0]["prompt"], body["dropped_labellers"]) == ("p", ["bot"])
    assert "'bot' is flagged" in ask("--drop-flagged", "--labellers", "ann,bot").err
    vote = {"a": "x", "b": "y", "winner": "a"}
    prompts = [{"comparisons": [vote | {"labeller": x, "weight": 9}]} for x in ("ann", "bot")]
    body = post(*prompts, to="plans", budget=1, drop_flagged=True)
    assert (body["pairs"][0]["prompt"], body["dropped_labellers"]) == (1, ["bot"])


def test_refusals(client, save):
    for body, message in (
        ({"prompts": [CLOSE]}, "budget"),
        ({"prompts": [CLOSE, CLOSE], "budget": 1}, "an id of its own"),
        ({"prompts": [{"texts": ["x", "x"]}], "budget": 1}, "nothing to compare"),
        ({"prompts": [], "budget": 1}, "nothing to compare"),
        ({"prompts": [{"responses": list(range(257))}], "budget": 1}, "at most 256"),
        ({"prompts": [{"responses": list(range(256))}], "budget": 10**4}, "the limit"),
        ({"prompts": [CLOSE], "budget": 1, "labellers": ["x", "x"]}, "appears twice"),
    ):
        response = client.post("/v1/plans", json=body)
        assert response.status_code == 422
        assert message in response.text
    with pytest.raises(InputError, match=r"'result' is not used.*votes"):
        plan(save("prompt,a,b,result\np,x,y,a\n"), budget=1)


@pytest.mark.parametrize(
    "prompt",
    [
        {"responses": ["a" * 10_000, "b" * 10_000]},
        {"rankings": [["a", "b"]] * 1000, "labellers": list(range(1000))},
    ],
)
def test_an_answer_too_large_to_hold_is_refused(client, prompt):
    answer = client.post("/v1/plans", json={"prompts": [prompt], "budget": 10_000})
    assert (answer.status_code, answer.json()["field"]) == (422, "budget")
