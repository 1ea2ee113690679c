"""The command that follows a verdict runs as it is printed."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from nashduel_service.cli.invocation import Invocation
from reports import Page

AWKWARD = ["my votes; $(exit 1) `id` *.csv", "it's\n\x1b[2J\u202e\\!.csv", "-v.csv", "\udcff.csv"]


def words_of(command):
    """As a shell splits it."""
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True)
    return list(map(os.fsdecode, printed.stdout.split(b"\0")[:-1]))


def votes(header, won, lost):
    rows = (f"Drink?,{pair},{won},{lost}\n" for pair in ("tea,milk", "milk,gin", "gin,tea"))
    return f"{header},wins_a,wins_b\n" + "".join(rows)


def printed_command(out):
    return re.findall(r"^  (nashduel .*)$", out, re.MULTILINE)[0]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", AWKWARD)
def test_a_shell_reads_a_name_as_it_is(name):
    words = Invocation({"file": [name], "column": [f"a={name}"]}).step("", "analyze").words
    assert "".join(words).isprintable()
    _, _, file, _, column = words_of(" ".join(words))
    assert (Path(file), column, file[0] != "-") == (Path(name), f"a={name}", True)


@pytest.mark.parametrize(
    ("content", "flags", "ending"),
    [
        (votes("prompt,a,b", 90, 10), ["--tau", "0.1"], "--tau 0.1 --objective nash -o targets.pa"),
        (votes("prompt,a,b", 21, 20), ["--tau", "0.1"], "csv' -o targets.parquet"),
        (votes("prompt,x x,b", 21, 20), ["--column", "a=x x"], "--column 'a=x x' -o targets"),
        (votes("prompt,response_a,response_b", 90, 10), [], "--objective nash --format sft -o"),
        (votes("prompt,response_a,response_b", 21, 20), [], "--format reward -o train.jsonl"),
        (votes("prompt_id,response_a,response_b", 21, 20), [], "-o targets.parquet"),
        ("prompt,chosen,rejected\nDrink?,tea,gin\n", [], "--goal target --budget 20 -o pairs.csv"),
    ],
)
def test_the_next_command_runs(nashduel, save, tmp_path, content, flags, ending):
    path = save(content, AWKWARD[0])
    out = nashduel("analyze", path.name, "--report", "r.html", *flags).out
    command = printed_command(out)
    assert ending in command
    assert Page((tmp_path / "r.html").read_text("utf-8")).commands == [command]
    ran = nashduel(*words_of(command)[1:])
    assert ran.status == 0, ran.err
    assert (tmp_path / command.split()[-1]).stat().st_size


def test_an_input_that_names_its_labellers_leads_to_them(nashduel, save):
    rows = [f"{pair},a,w{k}\n" for pair in ("x,y", "y,z", "z,x") for k in range(12)]
    out = nashduel("analyze", save("a,b,winner,worker\n" + "".join(rows)).name, "--misfit").out
    assert "\n  nashduel labellers input.csv\n" in out


def test_without_the_test_the_next_command_is_the_test(nashduel, example):
    command = printed_command(nashduel("analyze", example, "--estimate", "observed").out)
    assert words_of(command)[1:] == ["analyze", str(example), "--estimate", "observed", "--misfit"]


def test_a_saved_request_gets_a_command_that_takes_its_options(nashduel, save):
    saved = save('{"misfit": true, "prompts": [{"wins": [[0,9,1],[1,0,9],[9,1,0]]}]}', "a.json")
    assert nashduel(*words_of(printed_command(nashduel("analyze", saved).out))[1:]).status == 0


def test_a_leaderboard_leads_to_a_check_of_position_and_then_to_a_file(nashduel, example):
    words = ["leaderboard", example.with_name("battles.csv"), "--no-misfit"]
    for ending in ("--no-misfit --position", "--position -o ratings.csv"):
        command = printed_command(nashduel(*words).out)
        assert command.endswith(ending)
        words = words_of(command)[1:]
    assert nashduel(*words).status == 0


def test_an_output_replaces_nothing_and_joins_no_input(save):
    save("", "targets.parquet")
    for file, name in ("a.csv", "targets-2.parquet"), (".", "../targets.parquet"):
        assert Invocation({"file": [file]}).new_file("targets", ".parquet") == name


def test_a_page_names_no_folder_above_the_input_and_no_server():
    flags = {
        "file": ["/home/ann/data/a/1.csv", "/home/ann/data/b/1.csv"],
        "model": "/home/ann/models/small",
        "encoder_url": "http://ann:secret@encoder/v1",
    }
    words = Invocation(flags, for_page=True).step("", "targets").words
    assert " ".join(words) == "nashduel targets a/1.csv b/1.csv --model small"


@pytest.mark.parametrize("pipe", ["-", "/dev/fd/63"])
def test_a_pipe_must_be_given_again(pipe):
    step = Invocation({"file": [pipe]}).step("Test.", "analyze")
    assert step == ("Test. Pipe the same input into it.", ["nashduel", "analyze", "-"])


@pytest.mark.parametrize(
    ("command", "opening", "following"),
    [
        ("tournaments", "Found a winner in 0 of 1 prompt, and a cycle in 1.", ["analyze"]),
        ("bradley-terry", "Fitted the rewards of 1 prompt.", ["analyze"]),
        ("targets", "Found the target of 1 prompt, but 1 needs more votes.", ["export", "plan"]),
    ],
)
def test_a_summary_opens_with_its_finding(nashduel, save, command, opening, following):
    out = nashduel(command, save(votes("prompt,response_a,response_b", 3, 1)).name).out
    assert out.splitlines()[0].strip() == opening
    printed = [words_of(x)[1:] for x in re.findall(r"^  (nashduel .*)$", out, re.MULTILINE)]
    assert [words[0] for words in printed] == following
    assert all(nashduel(*words).status == 0 for words in printed)


def test_an_audit_says_what_its_target_comes_from(nashduel, example):
    out = nashduel("diversity", example, "--responses", example.with_name("responses.csv")).out
    assert out.startswith("The policy keeps 30% of the share")
    assert "These come from the given rewards." in " ".join(out.split())


def test_a_collapse_onto_the_wrong_answer_is_not_reported_as_kept(nashduel, save):
    """All samples say tea. Where tea is the minority, that offsets the loss on the other prompt."""
    prompts = save("prompt,a,b,a_wins,b_wins\nAm?,tea,gin,550,450\nPm?,tea,gin,450,550\n")
    samples = save("prompt,response\n" + "Am?,tea\nPm?,tea\n" * 4, "samples.csv")
    out = " ".join(nashduel("diversity", prompts, "--samples", samples).out.split())
    assert out.startswith("To match the target, 50% of the samples would have to change.")
    assert "Do not rely on the minority retention of 111%" in out
    assert "collapsed on" not in out
