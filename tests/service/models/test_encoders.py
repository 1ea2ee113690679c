import json
import sys

import msgspec
import numpy as np
import pytest
import safetensors.numpy

from encoders import DIMENSIONS, near_twins, write_encoder
from nashduel_service import InputError
from nashduel_service.errors import UpstreamError
from nashduel_service.models.identity import Identity, open_encoder
from nashduel_service.models.local import DEFAULT
from nashduel_service.schemas.settings import ENCODER_KEY_VARIABLE, EncoderSettings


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


def configured(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if name.endswith(".json"):
            (folder / name).write_text(json.dumps(content))
        else:
            safetensors.numpy.save_file(content, folder / name)
    return EncoderSettings(folder)


def modules(*names):
    kind = "sentence_transformers.models.{}".format
    return [{"path": name, "type": kind(name.partition("_")[2])} for name in names]


WEIGHT, BIAS = np.cos(np.arange(4.0 * DIMENSIONS)).reshape(4, -1), np.arange(4.0) / 8
PROMPTS = {"prompts": {"query": "q: ", "passage": "p: "}}
FULL = {
    "modules.json": modules("0_Transformer", "1_Pooling", "2_Dense", "3_Normalize"),
    "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
    "2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
    "2_Dense/model.safetensors": {"linear.weight": WEIGHT, "linear.bias": BIAS},
    "sentence_bert_config.json": {"max_seq_length": 20, "do_lower_case": True},
    "config_sentence_transformers.json": PROMPTS | {"default_prompt_name": "query"},
}


def test_a_folder_gives_its_models_own_embeddings(tmp_path):
    settings = configured(write_encoder(tmp_path / "encoder"), FULL)
    # [CLS] q : a [SEP]
    table = np.sin(np.arange(100 * DIMENSIONS) ** 2.0).reshape(100, -1)
    own = np.tanh(WEIGHT @ np.sin(table[[1, 19, 80, 3, 2]].cumsum(axis=0)).mean(axis=0) + BIAS)
    trained = open_encoder(settings, 256)
    for encoder in (trained, Identity.of(trained).open(settings)):
        short, empty, full, twice = encoder.embed(["A", "", "b " * 16, "b " * 32])
        assert short == pytest.approx(own / np.linalg.norm(own), abs=1e-6)
        assert not empty.any()
        # 16 tokens fill a window of 20, and the second window has the prefix too.
        assert twice / np.linalg.norm(twice) == pytest.approx(full, abs=1e-6)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"modules.json": modules("0_Transformer", "1_LSTM")}, "the module LSTM"),
        ({"modules.json": modules("0_Transformer", "4_Dense")}, "4_Dense needs config.json"),
        ({"2_Dense/config.json": {"use_residual": True}}, "2_Dense is not a plain one"),
        ({"config_sentence_transformers.json": PROMPTS}, "default_prompt_name"),
        ({"1_Pooling/config.json": {"include_prompt": False}}, "include_prompt"),
        ({"sentence_bert_config.json": {"max_seq_length": 8}}, "8 tokens: that leaves too few"),
    ],
)
def test_a_step_that_cannot_be_followed_is_refused(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        open_encoder(configured(write_encoder(tmp_path / "encoder"), FULL | files), 256)


def test_a_model_that_was_trained_on_pooling_alone_keeps_its_embeddings(tmp_path):
    folder, texts = write_encoder(tmp_path / "encoder"), ["Tea", "long " * 40]
    trained = open_encoder(EncoderSettings(folder), 256)
    saved = msgspec.to_builtins(Identity.of(trained))
    assert list(saved) == ["source", "name", "tokens", "probe"]
    opened = msgspec.convert(saved, Identity).open(configured(folder, FULL))
    np.testing.assert_array_equal(opened.embed(texts), trained.embed(texts))


def test_a_server_gets_each_window_once_within_its_limits(server, monkeypatch):
    monkeypatch.setenv(ENCODER_KEY_VARIABLE, "secret")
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
    with pytest.raises(InputError, match=f"401 Unauthorized .*; check .* {ENCODER_KEY_VARIABLE}"):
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
