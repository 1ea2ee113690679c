import csv
import json
import os
import socket
import subprocess
import sys
import time

import httpx
import polars as pl
import pytest
import typer

import nashduel_service
from nashduel_service import analyze
from nashduel_service.cli import app, output
from nashduel_service.schemas.catalogue import SCHEMAS


def test_the_summary_of_the_example(nashduel, example):
    status, out, _ = nashduel("analyze", example)
    assert status == 0
    words = " ".join(out.split())
    assert words.startswith(
        "Can a reward model represent these preferences? Not tested yet, but 1 of 4 prompts"
    )
    for label in ("With a winner", "a cycle at the top", "a tie", "pairs never compared"):
        assert f"{label} 1 25.0%" in words
    assert "in nats decline-a-meeting" in words


def test_every_output_holds_the_same_results(nashduel, example, tmp_path):
    results = nashduel("analyze", example, "--json", "--tau", 0.1).json()["results"]
    assert analyze(example, tau=0.1).results.to_dicts() == results
    for name in ("out.jsonl", "out.parquet", "out.csv"):
        assert nashduel("analyze", example, "--tau", 0.1, "-o", tmp_path / name).status == 0
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines())) == results
    assert pl.read_parquet(tmp_path / "out.parquet").to_dicts() == results
    policies = pl.read_csv(tmp_path / "out.csv")["nash.policy"]
    assert list(map(json.loads, policies)) == [result["nash"]["policy"] for result in results]


def test_a_name_cannot_become_a_formula(nashduel, save, tmp_path):
    nashduel("analyze", save("prompt,a,b,winner\n=1+1,@x,-y,a\n"), "-o", tmp_path / "out.csv")
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (row["id"], row["tournament.condorcet_winner"]) == ("'=1+1", "'@x")


def test_a_name_cannot_act_on_the_terminal(nashduel, save):
    rows = "".join(f"[red]\x1b[2J:cat:,{pair},left\n" for pair in ("x,y", "y,z", "z,x"))
    assert r"[red]\x1b[2J:cat:" in nashduel("analyze", save("prompt,a,b,winner\n" + rows)).out


def test_the_input_is_never_overwritten(nashduel, save, tmp_path):
    votes = save("a,b,winner\nx,y,a\n")
    (tmp_path / "link.csv").symlink_to(votes)
    assert "is the input" in nashduel("analyze", votes, "-o", tmp_path / "link.csv").err


def test_a_failed_write_leaves_the_old_output(nashduel, example, save, tmp_path, monkeypatch):
    def fill_the_disk(answer, path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setitem(output._WRITERS, ".csv", fill_the_disk)
    old = save("old", "out.csv")
    assert "No space left" in nashduel("analyze", example, "-o", old).err
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "old")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "out.txt"], "must end in"),
        (["-o", "nowhere/out.csv"], "folder does not exist"),
        (["--column", "prompt"], "ROLE=NAME"),
        (["--column", "topic=prompt"], "not a role"),
        (["--column", "prompt=topic"], "no column 'topic'"),
        (["--column", "rank=winner"], "no layout fits"),
        (["--tau", "nan"], "tau"),
        (["--encoding", "klingon"], "not an encoding"),
    ],
)
def test_bad_arguments_exit_with_2(nashduel, example, arguments, message):
    status, out, err = nashduel("analyze", example, *arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_a_missing_file_is_named(nashduel):
    assert "absent.csv: cannot be read" in nashduel("analyze", "absent.csv").err


def test_help_loads_neither_jax_nor_fastapi():
    script = """
import sys
from nashduel_service.cli import app
app(["analyze", "--help"], standalone_mode=False)
assert not {"jax", "fastapi", "numpy", "polars"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_serve_takes_its_options_from_the_environment():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-c", "from nashduel_service.cli import main; main()", "serve"]
    settings = {"NASHDUEL_PORT": str(port), "NASHDUEL_MAX_PROMPTS": "7"}
    with subprocess.Popen(command, env=os.environ | settings) as server:
        try:
            info = wait_for(f"http://127.0.0.1:{port}/v1/info", server)
        finally:
            server.terminate()
    assert info["limits"]["prompts"] == 7


def wait_for(url, server):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return httpx.get(url, trust_env=False).json()
        except httpx.ConnectError:
            time.sleep(0.1)
    pytest.fail("the service did not start")


def test_every_option_is_a_flag_and_every_flag_has_help():
    commands = typer.main.get_command(app).commands
    for name, schema in SCHEMAS.items():
        flags = {flag.name for flag in commands[name.replace("samples", "sample")].params}
        assert schema.options.model_fields.keys() <= flags
    assert all(flag.help for command in commands.values() for flag in command.params)


def test_a_flag_overrides_a_saved_request_and_only_where_it_is_given(nashduel, save, post):
    prompt = {"wins": [[0, 3], [1, 0]]}
    saved = save(json.dumps({"prompts": [prompt], "tau": 0.5, "spread": 2.0}), "request.json")
    for flags, tau in ([], 0.5), (["--tau", 0], 0):
        expected = post(prompt, to="nash", tau=tau, spread=2.0)["results"]
        assert nashduel("nash", saved, "--json", *flags).json()["results"] == expected
        given = {"tau": 0} if flags else {}
        assert nashduel_service.nash(saved, **given).results.to_dicts() == expected


@pytest.mark.parametrize("name", ["tournaments", "nash", "bradley-terry", "preferences"])
def test_single_purpose_commands_agree_with_python(nashduel, example, name):
    answer = getattr(nashduel_service, name.replace("-", "_"))(example)
    assert nashduel(name, example, "--json").json() == json.loads(answer.to_json())
    assert "4 prompts" in nashduel(name, example).out.splitlines()[0]
