"""`nashduel judge`."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import nashduel_service
from judge_server import Raw, fairly, first_wins, tokens
from servers import wait_for

LINES = "".join(
    json.dumps({"id": name, "prompt": f"{name}?", "texts": ["x", "yy", "zzzz"], **more}) + "\n"
    for name, more in [("p", {"reference": [0.5, 0.25, 0.25]}), ("q", {})]
)


@pytest.fixture
def command(server, tmp_path):
    def command(file, *flags, name="umpire", out="out.jsonl"):
        chat = "--judge-url", server.url, "--judge-model", name, "--judge-concurrency", 1
        return "judge", file, "-o", tmp_path / out, *chat, *flags

    return command


def names(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
def test_analyze_reads_what_it_writes(nashduel, command, save, tmp_path, out):
    body = nashduel(*command(save(LINES, "in.jsonl"), "--json", out=out)).json()
    assert body["results"][0]["probabilities"][0][1] == pytest.approx(fairly("x", "yy"))
    first, _ = nashduel("analyze", tmp_path / out, "--json").json()["results"]
    assert (first["id"], first["tournament"]["condorcet_winner"]) == ("p", "zzzz")
    assert first["order_bias"] == pytest.approx(first_wins("x", "yy") + first_wins("yy", "x") - 1)
    written = (pl.read_ndjson if out.endswith("jsonl") else pl.read_parquet)(tmp_path / out)
    assert written["reference"].to_list() == [[0.5, 0.25, 0.25], None]
    assert names(tmp_path) == {"in.jsonl", out}


def test_a_budget_writes_only_the_pairs_that_were_asked(nashduel, command, save, tmp_path):
    texts = ["x" * size for size in (1, 2, 3, 4, 5, 6, 1)]
    file = save(json.dumps({"prompt": "Q?", "texts": texts}), "in.jsonl")
    (judged,) = nashduel(*command(file, "--calls-per-response", 2, "--json")).json()["results"]
    (analysed,) = nashduel("analyze", tmp_path / "out.jsonl", "--json").json()["results"]
    assert analysed["coverage"] == judged["coverage"] == pytest.approx(12 / 15)
    written = json.loads((tmp_path / "out.jsonl").read_text())["probabilities"]
    missing = {(i, j) for i, row in enumerate(written) for j, p in enumerate(row) if p is None}
    assert len(missing) == 6
    assert missing == {(j, i) for i, j in missing}


CHAT = [{"role": "user", "content": "Q?"}]


@pytest.mark.parametrize(
    "content",
    [
        "prompt,response\nQ?,x\nQ?,yy\nQ?,x\n",
        "prompt_id,prompt,model,completion\n7,Q?,m1,x\n7,Q?,m2,yy\n",
        "prompt,chosen,rejected\nQ?,x,yy\n",
        "question,model_a,model_b,response_a,response_b,winner\nQ?,m1,m2,x,yy,a\n",
        {
            side: [*CHAT, {"role": "assistant", "content": text}]
            for side, text in [("chosen", "x"), ("rejected", "yy")]
        },
        pl.DataFrame(
            {"prompt": CHAT, "completion": [{"role": "assistant", "content": text}]}
            for text in ("x", "yy")
        ),
        pl.DataFrame({"prompt": ["Q?"], "texts": [["x", "yy"]], "source": ["ignored"]}),
    ],
    ids=["rows", "ids", "choices", "votes", "chats", "completions", "parquet"],
)
def test_each_layout_gives_the_judge_its_texts(nashduel, command, server, save, content):
    if isinstance(content, pl.DataFrame):
        content.write_parquet(file := save("", "in.parquet"))
    else:
        file = save(content) if isinstance(content, str) else save(json.dumps(content), "in.jsonl")
    (result,) = nashduel(*command(file, "--json")).json()["results"]
    assert sorted(server.asked) == [("Q?", "x", "yy"), ("Q?", "yy", "x")]
    assert result["probabilities"][0][1] == pytest.approx(fairly("x", "yy"))


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("prompt_id,response\n7,x\n7,y\n", "in.csv", "--column prompt=NAME"),
        ("prompt,model_a,model_b,winner\nQ?,m1,m2,a\n", "in.csv", "'model_a' seems to hold names"),
        ("chosen,rejected\nx,y\n", "in.csv", "needs each prompt's text"),
        (LINES + '{"wins": [[0]]}\n', "in.jsonl", "row 3, texts: is missing"),
    ],
    ids=["ids", "names", "no prompt", "no texts"],
)
def test_what_holds_no_texts_is_refused(nashduel, command, server, save, content, name, cause):
    ran = nashduel(*command(file := save(content, name)))
    assert (ran.status, server.asked, names(file.parent)) == (2, [], {name})
    assert cause in ran.err


def test_the_judge_reads_the_whole_context_and_texts_without_votes(nashduel, command, server, save):
    rows = "Be kind.,Q?,x,yy,,\nBe rude.,Q?,x,x,1,2\nBe rude.,Q?,yy,yy,1,2\n"
    file = save("system,question,response_a,response_b,score_a,score_b\n" + rows)
    assert len(nashduel(*command(file, "--json")).json()["results"]) == 2
    for system in ("Be kind.", "Be rude."):
        assert (f"system: {system}\n\nuser: Q?", "x", "yy") in server.asked

    frame = pl.DataFrame({"system": ["Be kind."], "prompt": ["Q?"], "texts": [["x", "yy"]]})
    frame.write_parquet(file := save("", "in.parquet"))
    assert "--column ignore=system" in nashduel(*command(file)).err


def test_other_commands_point_to_it(nashduel, save):
    for file in (save(LINES, "in.jsonl"), save("prompt,response\nQ?,x\n")):
        ran = nashduel("analyze", file)
        assert ran.status == 2
        assert "`nashduel judge`" in ran.err


@pytest.mark.parametrize(
    "own",
    [{"rewards": [1.0, 0.0], "completion": "x"}, {"wins": [[0, 2], [1, 0]], "model": "m"}],
)
def test_without_a_judge_its_columns_are_ignored(own):
    others = {"texts": ["x", "y"], "prompt": CHAT}
    found = [nashduel_service.targets(pl.DataFrame([own | more])) for more in ({}, others)]
    assert found[0].results.equals(found[1].results)


def test_it_resumes_after_being_killed(nashduel, command, server, save, tmp_path):
    arguments = command(save(LINES, "in.jsonl"))
    server.behave = lambda _: server.open.clear() if len(server.asked) == 5 else None
    program = Path(sys.executable).with_name("nashduel")
    with subprocess.Popen([program, *map(str, arguments)]) as process:
        try:
            wait_for(lambda: len(server.asked) == 6 or process.poll())
            assert "another run is using it" in nashduel(*arguments).err
        finally:
            process.kill()
    assert "out.jsonl" not in names(tmp_path)

    server.open.set()
    assert "7 answered, and 5 already known" in nashduel(*arguments).out
    assert (len(server.asked), len(set(server.asked))) == (13, 12)
    assert nashduel(*command(tmp_path / "in.jsonl", out="whole.jsonl")).status == 0
    assert (tmp_path / "out.jsonl").read_bytes() == (tmp_path / "whole.jsonl").read_bytes()
    assert names(tmp_path) == {"in.jsonl", "out.jsonl", "whole.jsonl"}


@pytest.mark.parametrize(
    ("lines", "judge", "calls"),
    [(LINES, "umpire", 6), (LINES, "another", 12), (LINES.replace("yy", "YY"), "umpire", 10)],
    ids=["nothing", "judge", "text"],
)
def test_only_verdicts_that_still_hold_are_reused(
    nashduel, command, server, save, lines, judge, calls
):
    server.behave = lambda asked: Raw(503) if asked.prompt == "q?" else None
    ran = nashduel(*command(save(LINES, "in.jsonl")))
    assert "6 gave no verdict" in ran.out
    server.behave, server.asked = lambda _: None, []
    assert nashduel(*command(save(lines, "in.jsonl"), name=judge)).status == 0
    assert len(server.asked) == calls


@pytest.mark.parametrize(
    ("answer", "status", "cause"),
    [
        (Raw(503), 1, "the judge is not working: status 503"),
        (Raw(400, b"no such model"), 2, "no such model"),
        (tokens({"<think>": 0.0}), 2, "it begins with '<think>'"),
    ],
    ids=["down", "refusing", "no labels"],
)
def test_a_useless_judge_leaves_the_output_alone(
    nashduel, command, server, save, answer, status, cause
):
    server.behave, out = lambda _: answer, save("before", "out.jsonl")
    ran = nashduel(*command(save(LINES, "in.jsonl")))
    assert (ran.status, out.read_text()) == (status, "before")
    assert cause in ran.err
    assert names(out.parent) == {"in.jsonl", "out.jsonl"}


def test_a_judge_that_fails_its_probe_is_asked_nothing_else(nashduel, command, server, save):
    server.screen = lambda _: Raw(404, b"no model named umpire")
    ran = nashduel(*command(file := save(LINES, "in.jsonl")))
    assert (ran.status, server.bodies, names(file.parent)) == (1, [], {"in.jsonl"})
    assert "no model named umpire" in ran.err


def test_two_addresses_are_refused(nashduel, command, server, save):
    ran = nashduel(*command(save(LINES, "in.jsonl"), "--judge-url", server.url))
    assert (ran.status, server.probes) == (2, [])
    assert "--judge-url once" in ran.err


def test_equal_texts_are_one_response_in_the_file(nashduel, command, save, tmp_path):
    prompt = {"id": "p", "texts": ["x", "yy", "x", "x"], "counts": [1, 0, 1, 1]}
    assert nashduel(*command(save(json.dumps(prompt), "in.jsonl"))).status == 0
    (result,) = nashduel("diversity", tmp_path / "out.jsonl", "--json").json()["results"]
    assert (result["responses"], result["diversity"]["effective_responses"]) == (["x", "yy"], 1)


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
def test_the_file_keeps_texts_and_refusals(nashduel, command, server, save, tmp_path, out):
    server.behave = lambda asked: Raw(400) if "runaway" in asked else None
    lines = [
        {"prompt": "Tea?", "texts": ["x", "runaway", "yy"], "policy_logprobs": [-2, -900, -3]},
        {"id": 7, "prompt": "Milk?", "texts": ["x", "yy"], "policy_logprobs": [-2, -3]},
    ]
    lines[1]["responses"] = ["old", "new"]
    file, judged = save("\n".join(map(json.dumps, lines)), "in.jsonl"), tmp_path / out
    assert nashduel(*command(file, out=out)).status == 0
    written = (pl.read_ndjson if out.endswith("jsonl") else pl.read_parquet)(judged)
    assert written["prompt"].to_list() == ["Tea?", "Milk?"]

    assert nashduel("targets", judged, "-o", tmp_path / "targets.jsonl").status == 0
    rows, share = pl.read_ndjson(tmp_path / "targets.jsonl"), fairly("x", "yy")
    assert rows["prompt"].to_list() == ["Tea?"] * 3 + ["7"] * 2
    assert rows["response"].to_list() == ["x", "runaway", "yy", "old", "new"]
    assert rows["weight"].to_list() == pytest.approx([share, 0, 1 - share, share, 1 - share])
    for objective in ("win_rate", "preference_matching"):
        first, _ = nashduel("rewards", judged, "--objective", objective, "--json").json()["results"]
        short, runaway, long = first["rewards"]
        assert (first["refused"], runaway < min(short, long)) == (["runaway"], True)


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
def test_ids_messages_and_models_survive_the_judged_file(nashduel, command, save, tmp_path, out):
    chat = [{"role": "system", "content": "Be long."}, *CHAT]
    short, long = ([{"role": "assistant", "content": text}] for text in ("x", "zzzz"))
    row = {"prompt_id": "p7", "prompt": chat, "response_a": short, "response_b": long}
    row |= {"model_a": "terse", "model_b": "wordy", "winner": "a"}
    assert nashduel(*command(save(json.dumps(row), "in.jsonl"), out=out)).status == 0
    pairs = tmp_path / "pairs.jsonl"
    nashduel_service.export(tmp_path / out, pairs, format="dpo", objective="nash")
    assert json.loads(pairs.read_text().splitlines()[0]) == {
        "prompt": chat,
        "chosen": long,
        "rejected": short,
        "prompt_id": "p7",
        "chosen_model": "wordy",
        "rejected_model": "terse",
    }
    assert nashduel_service.leaderboard(tmp_path / out).results["name"][0] == "wordy"


def test_named_texts_survive_the_judged_file(nashduel, command, save, tmp_path):
    prompt = {"prompt": "Q?", "responses": ["first", "second"], "texts": ["x", "zzzz"]}
    nashduel(*command(save(json.dumps(prompt), "in.jsonl")))
    table = nashduel_service.targets(tmp_path / "out.jsonl").table
    assert table.select("response", "response_text").rows() == [("first", "x"), ("second", "zzzz")]
