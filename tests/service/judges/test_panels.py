"""Panels: the operator's, from a file, and a request's own."""

import json

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

import nashduel_service
import reward_servers
from judge_server import Raw, fairly
from nashduel_service.errors import InputError
from nashduel_service.judges.settings import open_judge
from nashduel_service.schemas.settings import JUDGE_KEY_VARIABLE, JudgeSettings
from servers import wait_for

TEXTS = ["x", "yy", "zzz"]
GROUP = {"prompt": "Which?", "texts": TEXTS}
# Each response beats the next by two votes to one, and the first has by far the best mean.
SCORES = {"helpful": [90, 1, 0], "brief": [0, 2, 1], "safe": [1, 0, 2]}
CYCLE = np.array([[3, 4, 2], [2, 3, 4], [4, 2, 3]]) / 6
OWN = {"panel": [{"name": name} for name in SCORES]}


@pytest.fixture
def models(start):
    found = {name: start(reward_servers.Tei) for name in SCORES}
    for name, model in found.items():
        own = dict(zip(TEXTS, SCORES[name], strict=True))
        model.model = lambda _, text, own=own: own.get(text, len(text))
    return found


@pytest.fixture
def tables(models):
    return {name: {"url": model.url, "api": "tei"} for name, model in models.items()}


@pytest.fixture
def panel(serve, panel_file):
    return lambda **tables: serve(judge=JudgeSettings(panel=panel_file(**tables)))


def test_three_reward_models_form_a_cycle_that_their_average_hides(panel, tables):
    service = panel(**tables)
    np.testing.assert_allclose(service.result(GROUP)["probabilities"], CYCLE)
    body = service.ask(GROUP, {"texts": ["a", "bb"]}, {"wins": [[0]]}, to="nash").json()
    cyclic, agreed, voted = body["results"]
    assert cyclic["nash"]["policy"] == pytest.approx([1 / 3] * 3)
    assert cyclic["panel"] == {"disagreement": pytest.approx(2 / 3), "cycle": True}
    assert cyclic["judges"][1] == {
        "name": "brief",
        "weight": pytest.approx(1 / 3),
        "win_rates": pytest.approx([1 / 6, 5 / 6, 3 / 6]),
        "scores": SCORES["brief"],
        "agreement": pytest.approx(2 / 3),
        "coverage": 1,
        "order_bias": 0,
        "refused": [],
    }
    assert agreed["panel"] == {"disagreement": 0, "cycle": False}
    assert voted["judges"] is voted["panel"] is None
    summary = {"prompts": 2, "cycles": 1, "compared": 2, "disagreement": pytest.approx(1 / 3)}
    assert body["summary"]["panel"] == summary
    assert [x["name"] for x in service.get("/v1/info").json()["judge"]["judges"]] == list(SCORES)


def test_weights_and_kinds_mix_and_each_judge_gets_only_its_own_key(
    panel, tables, models, server, monkeypatch
):
    monkeypatch.setenv(JUDGE_KEY_VARIABLE, "for nobody")
    monkeypatch.setenv("CHAT_KEY", "for-the-chat-judge")
    chat = {"url": server.url, "model": "umpire", "weight": 3, "api-key-env": "CHAT_KEY"}
    service = panel(chat=chat, safe=tables["safe"] | {"votes": "margin"})
    result = service.result(GROUP | {"texts": [*TEXTS, "x"]})
    by_chat = np.array([[fairly(a, b) for b in [*TEXTS, "x"]] for a in [*TEXTS, "x"]])
    scores = np.array([1, 0, 2, 1])
    expected = 0.75 * by_chat + 0.25 * expit(scores[:, None] - scores)
    np.testing.assert_allclose(result["probabilities"], expected)
    assert result["judges"][0]["win_rates"] == pytest.approx(by_chat.mean(axis=1))
    assert [x["scores"] for x in result["judges"]] == [None, scores.tolist()]
    assert (server.keys, models["safe"].keys) == ({"Bearer for-the-chat-judge"}, {None})


@pytest.mark.parametrize("probed", [False, True])
def test_an_outage_names_its_judge_and_gives_no_rewards(panel, tables, models, probed):
    service = panel(**tables)
    if probed:
        service.result({"texts": ["a", "b"]})
    models["safe"].screen = lambda _: Raw(503)
    response = service.ask(GROUP, to="rewards", objective="win_rate", on_error="report")
    assert response.status_code == 503
    assert "'safe' of the panel: status 503" in response.json()["detail"]
    models["safe"].screen = lambda _: None
    wait_for(lambda: service.ask(GROUP).is_success)
    np.testing.assert_allclose(service.result(GROUP)["probabilities"], CYCLE)


@pytest.mark.parametrize("name", ["safe", "chat"])
def test_a_judge_that_begins_to_refuse_everything_is_down(panel, tables, models, server, name):
    chat = {"url": server.url, "model": "umpire", "concurrency": 1}
    service, failing = panel(safe=tables["safe"], chat=chat), {**models, "chat": server}[name]
    service.result(GROUP)
    # The cached verdicts must not pass for proof that it still works.
    failing.screen, more = lambda _: Raw(400, b"no credit"), GROUP | {"texts": [*TEXTS, "new"]}
    problem = service.ask(more).json()
    assert problem["status"] == 503
    assert f"'{name}' of the panel: status 400 Bad Request (no credit)" in problem["detail"]
    failing.screen = lambda _: None
    wait_for(lambda: service.ask(more).is_success)
    assert [x["refused"] for x in service.result(more)["judges"]] == [[], []]


def test_a_silent_judge_is_named_though_the_others_answer(serve, panel_file, tables, server):
    file = panel_file(safe=tables["safe"], slow={"url": server.url, "model": "umpire"})
    server.open.clear()
    response = serve({"request_timeout": 1}, JudgeSettings(panel=file)).ask(GROUP)
    assert "'slow' of the panel: it answered no call" in response.json()["detail"]


def test_a_pair_that_one_judge_lacks_is_missing_for_all(panel, tables, server):
    service = panel(safe=tables["safe"], chat={"url": server.url, "model": "umpire"})
    server.behave = lambda asked: Raw(400) if asked[1:] == ("x", "yy") else None
    result = service.result(GROUP)
    assert (result["probabilities"][0][1], result["coverage"]) == (None, pytest.approx(2 / 3))
    assert [x["coverage"] for x in result["judges"]] == pytest.approx([1, 2 / 3])

    server.behave = lambda asked: Raw(400) if asked.prompt == "No" else None
    failed, _ = service.ask(GROUP | {"prompt": "No"}, GROUP, on_error="report").json()["results"]
    assert "'chat' of the panel" in failed["error"]["message"]


def test_a_text_that_one_judge_refuses_ranks_last_in_its_vote_alone(panel, tables, server):
    service = panel(safe=tables["safe"], chat={"url": server.url, "model": "umpire"})
    result = service.result({"texts": ["x", "yy", "long " * 100]})
    assert [x["refused"] for x in (result, *result["judges"])] == [[], ["2"], []]
    assert result["probabilities"][2][0] == pytest.approx(0.5)


def test_a_requests_own_judges_give_the_same_and_join_the_services(serve, panel, tables):
    served = panel(**tables).result(GROUP, to="rewards", objective="win_rate")
    own = {"judge_scores": list(SCORES.values())}
    assert serve().result(own, to="rewards", objective="win_rate", **OWN) == served

    service, others = panel(helpful=tables["helpful"]), {"panel": OWN["panel"][1:]}
    joined = GROUP | {"judge_scores": own["judge_scores"][1:]}
    assert service.result(joined, to="rewards", objective="win_rate", **others) == served
    assert "rename it" in service.ask(GROUP | own, **OWN).json()["detail"]


def test_without_a_judge_texts_only_tell_which_responses_are_copies(client):
    prompt = {
        "texts": ["x", "yy", "zzz", "x"],
        "judge_scores": [[*x, x[0]] for x in SCORES.values()],
    }
    (result,) = client.post("/v1/nash", json={"prompts": [prompt], **OWN}).json()["results"]
    assert result["nash"]["policy"] == pytest.approx([1 / 6, 1 / 3, 1 / 3, 1 / 6])


def test_a_failed_score_gives_null_rewards_and_no_other_objective(serve):
    prompt = {"judge_scores": [[90, 1, 0], [0, None, 1], [1, 0, 2]]}
    result = serve().result(prompt, to="rewards", objective="win_rate", **OWN)
    assert result["rewards"] == [None] * 3
    assert result["judges"][1]["win_rates"][1] is None


def test_views_agree_with_a_count_over_pairs_in_json_arrow_and_python(serve, save):
    random = np.random.default_rng(0)
    weights = np.array([1, 2, 0.5, 4])
    options = {"panel": [{"name": str(k), "weight": w} for k, w in enumerate(weights.tolist())]}
    prompts = [{"judge_scores": random.integers(3, size=(4, n)).tolist()} for n in (5, 2, 7, 1, 3)]
    service = serve()
    results = service.ask(*prompts, **options).json()["results"]
    for prompt, result in zip(prompts[:3], results, strict=False):
        scores = np.array(prompt["judge_scores"])
        sides = np.sign(scores[:, :, None] - scores[:, None])
        p = 0.5 + np.average(sides, 0, weights) / 2
        np.testing.assert_allclose(result["probabilities"], p)
        pairs, both = ~np.eye(len(p), dtype=bool), np.outer(weights, weights) * (1 - np.eye(4))
        apart = np.abs(sides[:, None] - sides)[..., pairs].mean(axis=2) / 2
        assert result["panel"]["disagreement"] == pytest.approx(np.average(apart, weights=both))
        agreement = 1 - np.abs(sides - np.sign(p - 0.5))[:, pairs].mean(axis=1) / 2
        assert [x["agreement"] for x in result["judges"]] == pytest.approx(agreement)
    assert results[3]["panel"] == {"disagreement": None, "cycle": False}

    arrow = {"accept": "application/vnd.apache.arrow.stream"}
    body = service.post("/v1/preferences", json={"prompts": prompts, **options}, headers=arrow)
    assert pa.ipc.open_stream(body.content).read_all().to_pylist() == results
    found = nashduel_service.nash(
        save(json.dumps({"prompts": prompts}), "request.json"), **options
    ).results
    assert found["judges"].to_list() == [result["judges"] for result in results]


PAIRWISE = {"panel": [{"name": "a", "gives": "verdicts"}]}
TWO = {"responses": ["x", "y"]}


@pytest.mark.parametrize(
    ("prompt", "options", "words"),
    [
        ({"judge_scores": [[1, 2]]}, {}, "add that option"),
        ({"judge_scores": [[1, 2]]}, OWN, "has 1 lists for the 3 judges"),
        ({"judge_scores": [[1, 2]] * 3, "wins": [[0, 1], [1, 0]]}, OWN, "other preferences"),
        (TWO | {"verdicts": [[1, 0, 1, 1]]}, PAIRWISE, "verdicts[0]: 1 is not the index"),
        (TWO | {"verdicts": [[0, 0, 1, 1], [0, 2, 0, 1]]}, PAIRWISE, "verdicts[1]: first and"),
        (TWO | {"verdicts": [[0, 0, 0.5, 1]]}, PAIRWISE, "from 0 to 1"),
        (TWO | {"verdicts": [[0, 0, 1, 2]]}, PAIRWISE, "2 is no probability"),
        (TWO | {"verdicts": []}, {"panel": [{"name": "a"}] * 2}, "appears twice"),
        (GROUP, {"max_pairs": 1, "calls_per_response": 1}, "not both"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_answers_that_do_not_fit_the_panel_are_refused(serve, prompt, options, words):
    response = serve().ask(prompt, **options)
    assert response.status_code == 422
    assert words in response.json()["detail"]


JUDGE = '[[judge]]\nname = "a"\nurl = "http://localhost:1"\napi = "tei"\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[judge", "is not TOML"),
        (JUDGE.replace("[[judge]]", "[judge]"), "tables, and nothing else"),
        (JUDGE * 2, "judge 2: the name 'a' is taken"),
        (JUDGE + 'api_key = "sk-secret"', "api_key: unknown option"),
        (JUDGE + 'api_key_env = "sk-secret"', "must name a variable"),
        (JUDGE + "weight = 0", "weight: Input should be greater than 0"),
        (JUDGE.replace("tei", "chat"), "judge 1: url needs model"),
        (JUDGE + "extra_body = { inputs = 1 }", "extra_body cannot set 'inputs'"),
        (JUDGE + 'template = "none.txt"', "none.txt: cannot be read"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_a_bad_file_is_refused_with_its_place(save, text, words):
    with pytest.raises(InputError) as refused:
        open_judge(JudgeSettings(panel=save(text, "judges.toml")))
    assert words in str(refused.value)
    assert "judges.toml" in str(refused.value)
    assert "sk-secret" not in str(refused.value)


def test_the_command_judges_a_file_with_a_panel(nashduel, panel_file, tables, save, tmp_path):
    file, output = save(json.dumps(GROUP), "in.jsonl"), tmp_path / "out.jsonl"
    said = nashduel("judge", file, "-o", output, "--judges", panel_file(**tables)).out
    assert "disagree on 67% of pairs, and their majorities form a cycle in 1 of 1" in said
    np.testing.assert_allclose(json.loads(output.read_text())["probabilities"], CYCLE)
