"""Pods that judge texts: with the model and the encoder on their volume, or with a panel."""

import sys
from pathlib import Path

import pytest

import nashduel_service
from encoders import write_encoder
from judge_server import fairly, judge_server
from nashduel_service.client import Client
from slow.deployment.pod import Container, service_pid


def test_a_model_and_its_encoder_load_from_the_volume(release, tmp_path):
    release.deploy(
        model={"volume": {"persistentVolumeClaim": {"claimName": "models"}}},
        auth={"keys": ["key"]},
        env={"NASHDUEL_WARM_OPERATIONS": "preferences"},
    )
    container, volume = Container(release, Path(sys.prefix) / "image", tmp_path), tmp_path / "model"
    write_encoder(volume / "encoder")
    rows = (f"question {number},yes,no\n" for number in range(100))
    (votes := tmp_path / "votes.csv").write_text("".join(["prompt,chosen,rejected\n", *rows]))
    nashduel_service.train(votes, volume / "model", kind="reward", encoder_dir=volume / "encoder")

    with container.started() as sandbox:
        service = service_pid(sandbox)
        answer = Client(container.url, "key").preferences([{"texts": ["yes", "no"]}])
    assert answer["results"][0]["probabilities"][0][1] > 0.7
    assert not Path(f"/proc/{service}").exists()


def test_a_panel_starts_from_the_charts_file_and_each_judge_gets_its_own_key(release, tmp_path):
    release.kubectl("create", "secret", "generic", "llm", "--from-literal=token=s3cret")
    with judge_server() as keyed, judge_server() as open_to_all:
        first = {"name": "keyed", "url": keyed.url, "model": "big", "weight": 3, "concurrency": 2}
        first |= {"existingSecret": "llm", "secretKey": "token", "extraBody": {"seed": 7}}
        second = {"name": "open", "url": open_to_all.url, "model": "small", "retries": 0}
        second["template"] = 'Be "strict" ✓\n{prompt}\n{mark}{a}\n{mark}{b}\nA or B?'
        release.deploy(
            judges=[first, second],
            auth={"keys": ["key"]},
            env={"NASHDUEL_WARM_OPERATIONS": "preferences"},
        )
        container = Container(release, Path(sys.prefix) / "image", tmp_path)
        with container.started():
            answer = Client(container.url, "key").preferences([{"texts": ["yes", "no"]}])

    (result,) = answer["results"]
    assert [(x["name"], x["weight"]) for x in result["judges"]] == [("keyed", 0.75), ("open", 0.25)]
    # The second cannot find the texts in its own template, so it is indifferent.
    assert result["probabilities"][0][1] == pytest.approx(0.75 * fairly("yes", "no") + 0.125)
    assert (keyed.keys, open_to_all.keys) == ({"Bearer s3cret"}, {None})
    assert {body["seed"] for body in keyed.bodies} == {7}
    assert open_to_all.bodies[0]["messages"][0]["content"].startswith('Be "strict" ✓\n')
    assert "s3cret" not in container.log.read_text()
