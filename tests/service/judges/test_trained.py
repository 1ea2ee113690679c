"""A trained model as the judge. Its encoder is a server on loopback."""

import json

import jax
import numpy as np
import polars as pl
import pytest
from flax import nnx

import nashduel_service
from judge_server import Raw, embedding
from nashduel_service.models import saved
from nashduel_service.models.identity import open_encoder
from nashduel_service.ragged import Segments
from nashduel_service.schemas.settings import EncoderSettings, JudgeSettings

TEXTS = ["tea", "coffee", "water", "tea"]
GROUP = {"prompt": "Drink?", "texts": TEXTS}


@pytest.fixture(scope="module")
def head():
    shape, random = saved.Shape("preference", 6, 6, 4, 2), np.random.default_rng(0)
    head = shape.build()
    weights = nnx.state(head, nnx.Param)
    nnx.update(head, jax.tree.map(lambda x: random.normal(0, 0.4, x.shape), weights))
    return shape, head


@pytest.fixture
def judge(head, server, tmp_path):
    encoder = EncoderSettings(url=server.url, model="hashes")
    saved.write(tmp_path / "drinks", *head, open_encoder(encoder, 256), {})
    return JudgeSettings(tmp_path / "drinks", encoder)


def directly(judge, prompt, texts):
    model = saved.load(judge.folder, judge.encoder)
    return model.judge_texts([prompt], texts, Segments.whole(len(texts))).reshape(len(texts), -1)


def test_texts_and_embeddings_get_the_models_probabilities(serve, judge):
    service, embedded = serve(judge=judge), {"embeddings": list(map(embedding, TEXTS))}
    body = service.ask(GROUP, embedded | {"prompt": "Drink?"}, embedded, {"texts": ["tea"]}).json()
    by_texts, by_embeddings, unprompted, lone = (r["probabilities"] for r in body["results"])
    expected = directly(judge, "Drink?", TEXTS)
    assert np.abs(expected - 0.5).max() > 0.05
    np.testing.assert_allclose([by_texts, by_embeddings], [expected] * 2, atol=1e-6)
    np.testing.assert_allclose(unprompted, directly(judge, None, TEXTS), atol=1e-6)
    assert lone == [[0.5]]
    described = {"kind": "model", "name": "drinks", "texts": True, "dimensions": 6}
    assert service.get("/v1/info").json()["judge"] == described


def test_a_model_sits_on_a_panel_and_ignores_the_budget(serve, judge, server, panel_file):
    file = panel_file(own={"folder": "drinks"}, chat={"url": server.url, "model": "umpire"})
    service = serve(judge=JudgeSettings(encoder=judge.encoder, panel=file))
    own, chat = service.result(GROUP, calls_per_response=1)["judges"]
    assert own["win_rates"] == pytest.approx(directly(judge, "Drink?", TEXTS).mean(axis=1))
    assert (len(server.asked), chat["name"]) == (3, "chat")


def test_a_prompt_can_come_as_an_embedding(serve, judge):
    service, embedded = serve(judge=judge), {"embeddings": list(map(embedding, TEXTS))}
    results = service.ask(embedded, embedded | {"prompt_embedding": embedding("Drink?")}).json()
    found = [result["probabilities"] for result in results["results"]]
    expected = [directly(judge, prompt, TEXTS) for prompt in (None, "Drink?")]
    assert np.abs(expected[0] - expected[1]).max() > 1e-3
    np.testing.assert_allclose(found, expected, atol=1e-6)
    for wrong in (embedded | {"prompt_embedding": [1]}, GROUP | {"prompt_embedding": [1] * 6}):
        assert service.ask(wrong).json()["field"] == "prompt_embedding"


def test_other_embeddings_still_serve_the_vendi_score(serve, judge):
    service, prompt = serve(judge=judge), {"embeddings": [[1, 0], [0, 1]], "policy": [0.5, 0.5]}
    assert service.result(prompt, to="diversity")["coverage"] == 0
    problem = service.ask(prompt).json()
    assert (problem["field"], "takes 6 values" in problem["detail"]) == ("embeddings", True)
    voted = {"embeddings": list(map(embedding, "ab")), "wins": [[0, 3], [1, 0]]}
    assert service.result(voted)["probabilities"][0][1] == 0.75


def test_an_encoder_that_fails_spoils_only_what_it_must(serve, judge, server):
    service = serve(judge=judge)
    server.behave = lambda _: Raw(400) if "bad" in server.bodies[-1]["input"] else None
    results = service.ask(GROUP, {"texts": ["bad", "tea"]}).json()["results"]
    assert [result["coverage"] for result in results] == [1, 0]
    server.behave = lambda _: Raw(401)
    assert service.ask({"texts": ["milk", "tea"]}).status_code == 503


def test_a_model_without_an_encoder_refuses_texts(serve, head, tmp_path):
    saved.write(tmp_path / "bare", *head, None, {})
    problem = serve(judge=JudgeSettings(tmp_path / "bare")).ask(GROUP).json()
    assert (problem["field"], "give embeddings" in problem["detail"]) == ("texts", True)


@pytest.mark.parametrize(
    ("row", "names"),
    [
        ({}, ["chosen 1", "rejected 1"]),
        ({"prompt": "Drink?", "chosen": "tea", "rejected": "coffee"}, ["tea", "coffee"]),
        (None, ["0", "1"]),
    ],
    ids=["bare", "with texts", "listed"],
)
def test_a_model_without_an_encoder_judges_what_would_train_it(head, tmp_path, row, names):
    saved.write(folder := tmp_path / "bare", *head, None, {})
    asked, *sides = map(embedding, ("Drink?", "tea", "coffee"))
    pair = dict(zip(("chosen_embedding", "rejected_embedding"), sides, strict=True))
    row = {"embeddings": sides, "wins": [[0, 1], [0, 0]]} if row is None else row | pair
    found = nashduel_service.targets(
        pl.DataFrame([row | {"prompt_embedding": asked}]), model=folder
    )
    model = saved.load(folder)
    p = model.judge_embeddings(np.array(sides), Segments.whole(2), None, np.array([asked]))[1]
    assert found.results["responses", "target"].rows() == [(names, pytest.approx([p, 1 - p]))]


def test_every_front_end_judges_training_prompts_out_of_fold(nashduel, serve, server, tmp_path):
    rows = [(f"Drink {i}?", *sorted([f"tea {i}", f"milk {i}"], key=embedding)) for i in range(30)]
    file, folder = tmp_path / "votes.csv", tmp_path / "model"
    pl.DataFrame(rows, ["prompt", "chosen", "rejected"], orient="row").write_csv(file)
    encoder = {"encoder_url": server.url, "encoder_model": "hashes"}
    options = {"kind": "preference", "max_epochs": 16, "hidden": 4, "rank": 2}
    held_out = nashduel_service.train(file, folder, **encoder, **options).validation.log_loss
    assert not any(b"Drink" in path.read_bytes() for path in folder.iterdir())

    flags = "--model", folder, "--encoder-url", server.url
    targets = nashduel("targets", file, *flags, "--json").json()["results"]
    nashduel("judge", file, *flags, "-o", tmp_path / "judged.jsonl")
    judged = pl.read_ndjson(tmp_path / "judged.jsonl")["probabilities"].to_list()
    service = serve(judge=JudgeSettings(folder, EncoderSettings(url=server.url)))
    swapped = ({"prompt": prompt, "texts": [b, a]} for prompt, a, b in reversed(rows))
    embedded = ({"prompt": asked, "embeddings": list(map(embedding, ab))} for asked, *ab in rows)
    for p in (
        [result["target"][0] for result in targets],
        [matrix[0][1] for matrix in judged],
        [result["probabilities"][1][0] for result in service.ask(*swapped).json()["results"]],
        [result["probabilities"][0][1] for result in service.ask(*embedded).json()["results"]],
    ):
        assert -np.log(p).mean() == pytest.approx(held_out, abs=1e-5)
    assert held_out < 0.6


def test_one_vote_a_prompt_gets_a_soft_target(nashduel, judge, server, save):
    rows = [("Drink?", "tea", "coffee"), ("Eat?", "rice", "bread")]
    keyed = (dict(zip(("prompt", "chosen", "rejected"), row, strict=True)) for row in rows)
    file = save("\n".join(map(json.dumps, keyed)), "pairs.jsonl")
    ran = nashduel("targets", file, "--model", judge.folder, "--encoder-url", server.url, "--json")
    for (prompt, *texts), result in zip(rows, ran.json()["results"], strict=True):
        p = directly(judge, prompt, texts)[0, 1]
        assert (result["responses"], result["target"]) == (texts, pytest.approx([p, 1 - p]))
    summary = nashduel("targets", file, "--model", judge.folder, "--encoder-url", server.url).out
    assert "judged by 'drinks'" in summary
    page = file.with_name("page.html")
    nashduel(
        "analyze", file, "--model", judge.folder, "--encoder-url", server.url, "--report", page
    )
    assert "A trained model judged 2 prompts" in page.read_text()
    in_python = nashduel_service.targets(file, model=judge.folder, encoder_url=server.url)
    assert json.loads(in_python.to_json()) == ran.json()
