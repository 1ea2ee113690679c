"""A pod that judges texts with the model and the encoder on its volume, and has no network."""

import sys
from pathlib import Path

import nashduel_service
from encoders import write_encoder
from nashduel_service.client import Client
from slow.deployment.pod import Container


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

    with container.started():
        answer = Client(container.url, "key").preferences([{"texts": ["yes", "no"]}])
    assert answer["results"][0]["probabilities"][0][1] > 0.7
