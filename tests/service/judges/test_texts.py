"""Texts as a form of preferences, and the pairs that are paid for."""

from collections import Counter
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest

from judge_server import fairly, first_wins
from nashduel_service.operations.catalogue import OPERATIONS
from servers import ARROW, metric, to_stream

TEXTS = ["x", "yy", "zzzz"]
GROUP = {"prompt": "Which?", "texts": TEXTS}
STATED = {"probabilities": [[first_wins(a, b) for b in TEXTS] for a in TEXTS]}


def pairs(server):
    return {frozenset(asked[1:]) for asked in server.asked}


def rounded(value):
    if isinstance(value, dict):
        return {name: rounded(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(rounded, value))
    return round(value, 6) if isinstance(value, float) else value


def test_every_endpoint_answers_texts_as_it_does_their_verdicts(serve, server):
    service, policy = serve(), {"policy": [0.2, 0.3, 0.5]}
    for name in OPERATIONS:
        options = {"objective": "win_rate"} if name == "rewards" else {}
        body = service.ask(GROUP | policy, STATED | policy, to=name, **options).json()
        judged, stated = rounded(body["results"])
        assert judged == stated, name
    assert len(server.asked) == metric(service, "judge_calls_total", outcome="verdict") == 6
    assert metric(service, "judge_calls_total", outcome="cached") == 6 * (len(OPERATIONS) - 1)
    judge = {"kind": "chat", "name": "umpire", "texts": True, "dimensions": None}
    assert service.get("/v1/info").json()["judge"] == judge


def test_the_published_examples_work(serve):
    service, operation = serve(), OPERATIONS["preferences"]
    for example in operation.examples.values():
        assert operation.schema.result.model_validate(
            service.result(*example["prompts"]), strict=True
        )


def test_arrow_gives_what_json_does(serve):
    service, blank = serve(), dict.fromkeys(("prompt", "texts", "probabilities"))
    prompts = [STATED, {"texts": ["", "é"]}, {"texts": ["x", None]}, GROUP]
    stream = to_stream(pa.Table.from_pylist([blank | prompt for prompt in prompts]))
    response = service.post("/v1/preferences?on_error=report", content=stream, headers=ARROW)
    rows = pa.ipc.open_stream(response.content).read_all().to_pylist()
    results = service.ask(*prompts, on_error="report").json()["results"]
    assert [row["probabilities"] for row in rows] == [r.get("probabilities") for r in results]
    assert rows[2]["error"]["field"] == results[2]["error"]["field"] == "texts[1]"


def test_copies_are_judged_once_and_tie(serve, server):
    service, texts = serve(), ["x", "yy", "x", "x"]
    result = service.result({"texts": texts}, to="rewards", objective="win_rate")
    expected = [np.mean([fairly(a, b) for b in texts]) for a in texts]
    assert result["rewards"] == pytest.approx(expected)
    assert result["responses"] == ["0", "1", "2", "3"]
    assert service.result({"texts": texts})["probabilities"][0][2:] == [0.5, 0.5]
    assert service.result({"texts": texts}, to="tournaments")["coverage"] == 1
    assert service.result({"texts": ["z", "z"]})["probabilities"] == [[0.5, 0.5]] * 2
    assert len(server.asked) == 2


def test_copies_of_a_text_count_once_in_a_fit_as_copies_of_a_name_do(serve):
    service, texts, policy = serve(), ["x", "x", "yy", "zzzz"], {"policy": [0.4, 0.4, 0.3, 0.3]}
    stated = {
        "responses": texts,
        "probabilities": service.result({"texts": texts})["probabilities"],
    }
    options = {"to": "rewards", "objective": "preference_matching"}
    judged, named = service.ask({"texts": texts} | policy, stated | policy, **options).json()[
        "results"
    ]
    assert judged["rewards"] == pytest.approx(named["rewards"])


def test_opponents_are_not_compared_with_each_other(serve, server):
    prompt = {"texts": ["new", "r", "rr", "new"], "opponents": [0, 1, 1, 1]}
    result = serve({"judge_calls": 4}).result(prompt)
    assert result["probabilities"][0][1:] == pytest.approx(
        [fairly("new", "r"), fairly("new", "rr"), 0.5]
    )
    assert pairs(server) == {frozenset(["new", "r"]), frozenset(["new", "rr"])}


def test_a_budget_of_pairs_is_spread_evenly_whatever_the_order(serve, server):
    service, texts = serve({"judge_calls": 32}), list("abcdefgh")
    assert "56 calls to the judge" in service.ask({"texts": texts}).json()["detail"]
    assert not server.asked
    for order in (texts, texts[::-1]):
        assert service.result({"texts": order}, max_pairs=16)["coverage"] == pytest.approx(16 / 28)
    assert Counter(asked.a for asked in server.asked) == dict.fromkeys(texts, 4)


@pytest.mark.parametrize("seed", range(4))
def test_the_calls_that_are_budgeted_are_those_that_are_made(serve, server, seed):
    random = np.random.default_rng(seed)
    texts, opponents = random.choice(list("abcdef"), 9).tolist(), random.integers(0, 2, 9).tolist()
    crossing = combinations(zip(texts, opponents, strict=True), 2)
    expected = {frozenset([a, b]) for (a, x), (b, y) in crossing if a != b and x != y}
    prompt, calls = {"texts": texts, "opponents": opponents}, 2 * len(expected)
    assert f"{calls} calls" in serve({"judge_calls": calls - 1}).ask(prompt).json()["detail"]
    serve({"judge_calls": calls}).result(prompt)
    assert (pairs(server), len(server.asked)) == (expected, calls)


def test_a_bad_request_costs_no_call(serve, server):
    service = serve({"text_length": 9})
    for prompt, field, cause in [
        ({"texts": []}, "responses", "no responses"),
        ({"texts": ["a", 1]}, "texts[1]", "Expected `str`"),
        ({"texts": ["a"], "responses": ["p", "q"]}, "texts", "1 texts for 2 responses"),
        ({"texts": ["a", "b"], "responses": ["p", "p"]}, "responses[1]", "name of another text"),
        ({"texts": ["a", "b"], "wins": [[0, 1], [1, 0]]}, None, "exactly one of"),
        ({"texts": ["a", "b"], "policy": [1]}, "policy", "1 values for 2 responses"),
        ({"texts": ["a" * 10, "b" * 10]}, "texts[0]", "limit of 9 characters"),
        ({"texts": ["a", "b"], "prompt": "?" * 10}, "prompt", "limit of 9 characters"),
        ({"texts": ["a", "b"], "judge_url": server.url}, "judge_url", "unknown field"),
        ({"embeddings": [[1], [2]]}, None, "no preferences"),
    ]:
        problem = service.ask(GROUP, prompt).json()
        assert (problem["status"], problem["prompt"], problem["field"]) == (422, 1, field)
        assert cause in problem["detail"]
    assert service.ask({"texts": ["a", "b" * 10]}, to="nash").json()["field"] == "texts[1]"
    assert service.ask(GROUP, judge_url=server.url).json()["field"] == "judge_url"
    assert service.ask(GROUP, to="rewards", objective="nash_rs").json()["field"] == "policy"
    assert not server.asked


@pytest.mark.parametrize("name", ["preferences", "targets", "leaderboard"])
def test_texts_without_a_judge_are_refused(client, name):
    prompt = GROUP | {"rewards": [1, 2, 3], "counts": [1, 1, 1]}
    problem = client.post(f"/v1/{name}", json={"prompts": [prompt]}).json()
    assert (problem["status"], problem["field"]) == (422, "texts")
    assert "--judge-url" in problem["detail"]
