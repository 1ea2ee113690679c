import sys

import numpy as np
import pytest

from encoders import DIMENSIONS, near_twins, write_encoder
from nashduel_service import InputError
from nashduel_service.models.identity import Identity, open_encoder
from nashduel_service.models.local import DEFAULT
from nashduel_service.models.settings import KEY_VARIABLE, EncoderSettings
from nashduel_service.upstream import UpstreamError


@pytest.fixture(params=["local", "server"])
def encoder(request, encoder_dir):
    if request.param == "local":
        return open_encoder(EncoderSettings(encoder_dir), 256)
    return open_encoder(EncoderSettings(url=request.getfixturevalue("server").url), 256)


def test_long_texts_stay_apart(encoder):
    # A local window is 254 tokens, and a server's 248 bytes.
    for window in (254, 248):
        for difference, twins in near_twins(window).items():
            first, second = encoder.embed(twins)
            assert np.abs(first - second).max() > 1e-4, difference


def test_neighbours_change_no_embedding(encoder):
    texts = ["a", "", "tea or coffee", "long " * 300, "b", " ", *map(str, range(40)), "a"]
    alone = np.concatenate([encoder.embed([text]) for text in texts])
    np.testing.assert_array_equal(encoder.embed(texts), alone)
    assert np.linalg.norm(alone[:3], axis=1) == pytest.approx([1, 0, 1])
    assert encoder.embed([]).shape == (0, DIMENSIONS)


def test_an_accent_is_the_same_in_both_spellings(encoder):
    np.testing.assert_array_equal(*encoder.embed(["caf\u00e9", "cafe\u0301"]))


@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token"])
def test_a_folder_is_pooled_as_it_says(tmp_path, pooling):
    folder = write_encoder(tmp_path / "encoder")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(f'{{"pooling_mode_{pooling}": true}}')
    # [CLS] a [SEP]
    table = np.sin(np.arange(4 * DIMENSIONS) ** 2.0).reshape(4, -1)
    states = np.sin(table[[1, 3, 2]].cumsum(axis=0))
    pooled = states[0] if pooling == "cls_token" else states.mean(axis=0)
    [found] = open_encoder(EncoderSettings(folder), 256).embed(["a"])
    assert found == pytest.approx(pooled / np.linalg.norm(pooled), abs=1e-6)


def test_a_server_gets_each_window_once_within_its_limits(server, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "secret")
    encoder = open_encoder(EncoderSettings(url=server.url, model="e5"), 256)
    server.calls.clear()
    server.statuses += [429, 503]
    texts = [f"text {number}" for number in range(70)]
    encoder.embed(texts * 2)
    assert {(path, key, body["model"]) for path, key, body in server.calls} == {
        ("/v1/embeddings", "Bearer secret", "e5")
    }
    batches = {tuple(body["input"]) for *_, body in server.calls}
    assert (len(server.calls), len(batches)) == (5, 3)
    assert sorted(text for batch in batches for text in batch) == sorted(texts)


def test_a_server_with_a_long_window_gets_requests_that_it_takes(server):
    encoder = open_encoder(EncoderSettings(url=server.url), 2**15)
    texts = [f"{number}" + "\x01" * 30_000 for number in range(12)]
    assert len(np.unique(encoder.embed(texts), axis=0)) == len(texts)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[1:],
        lambda data: [item | {"index": 0} for item in data],
        lambda data: [item | {"embedding": [1.0]} for item in data],
        lambda data: [item | {"embedding": [1e60] * DIMENSIONS} for item in data],
        lambda data: [item | {"embedding": [0] * DIMENSIONS} for item in data],
    ],
)
def test_a_wrong_answer_is_an_error(server, spoil):
    encoder = open_encoder(EncoderSettings(url=server.url), 256)
    server.spoil = spoil
    with pytest.raises(UpstreamError):
        encoder.embed(["a", "b"])


def test_a_refusing_server_is_explained(server):
    server.statuses.append(401)
    with pytest.raises(InputError, match=f"401 Unauthorized; check .* {KEY_VARIABLE}"):
        open_encoder(EncoderSettings(url=server.url), 256)


def test_only_the_same_encoder_is_accepted(encoder_dir, server, tmp_path):
    local, remote = EncoderSettings(encoder_dir), EncoderSettings(url=server.url)
    of_local = Identity.of(open_encoder(local, 64))
    of_remote = Identity.of(open_encoder(remote, 64, "e5"))
    assert of_local.open(EncoderSettings(write_encoder(tmp_path / "copy"))).tokens == 64
    assert of_remote.open(remote).name == "e5"
    server.variant = 2
    for identity, settings, cause in [
        (of_local, EncoderSettings(write_encoder(tmp_path / "other", 2)), "other embeddings"),
        (of_remote, remote, "other embeddings"),
        (of_local, remote, "remove --encoder-url"),
        (of_remote, local, "with --encoder-url"),
    ]:
        with pytest.raises(InputError, match=cause):
            identity.open(settings)


def test_a_models_name_for_its_encoder_is_never_a_place(encoder_dir, server):
    for source, name in [("local", str(encoder_dir)), ("server", server.url)]:
        with pytest.raises(InputError, match="; give"):
            Identity(source, name, 256, []).open(EncoderSettings())
    assert not server.calls


def test_a_broken_encoder_is_explained(tmp_path):
    with pytest.raises(InputError, match="is not an encoder"):
        open_encoder(EncoderSettings(tmp_path), 256)
    folder = write_encoder(tmp_path / "cut")
    (folder / "model.onnx").write_bytes((folder / "model.onnx").read_bytes()[:200])
    with pytest.raises(InputError, match="cut: cannot be used as an encoder"):
        open_encoder(EncoderSettings(folder), 256)


@pytest.mark.parametrize("module", ["onnxruntime", "tokenizers", "huggingface_hub"])
def test_a_missing_extra_is_named(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r"pip install '\.\[text\]'"):
        Identity("local", DEFAULT, 256, []).open(EncoderSettings())
