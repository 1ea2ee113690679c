"""TRL's offline trainers load each export unchanged, and end where docs/validation.md says."""

import json
import subprocess

import numpy as np
import pytest
import torch
import trl
from datasets import load_dataset
from transformers import AutoTokenizer, LlamaForCausalLM
from transformers.trainer_callback import PrinterCallback

from servers import COMMAND
from slow import drinks, llama
from slow.trl import tiny

TRAINERS = {"dpo": "DPO", "reward": "Reward", "sft": "SFT", "kto": "KTO"}
TEA, COFFEE = drinks.ANSWERS
# The tiny tokenizer splits at spaces, and TRL joins a prompt and its response with none.
PROMPTS = [f"{prompt} " for prompt in drinks.PROMPTS]


def votes(chat=False, tools=False):
    def said(role, text):
        return [{"role": role, "content": text}] if chat else text

    rows = [
        {"prompt_id": f"p{number}", "prompt": said("user", prompt), "winner": side, "weight": count}
        | {"response_a": said("assistant", TEA), "response_b": said("assistant", COFFEE)}
        | {"model_a": "first", "model_b": "second"}
        for number, prompt in enumerate(PROMPTS)
        for side, count in (("a", 600), ("b", 400))
    ]
    if tools:
        call = {"type": "function", "function": {"name": "brew", "arguments": {"cups": 1.5}}}
        for row in rows:
            row["response_a"][0]["tool_calls"] = [call]
            row["tools"] = [{"type": "function", "function": {"name": "brew"}}]
    return rows


def write(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture
def export(tmp_path):
    def export(kind, rows, *flags, suffix="jsonl"):
        """The data set as `datasets` loads it, and the settings that the command prints."""
        source, output = write(tmp_path / "votes.jsonl", rows), tmp_path / f"rows.{suffix}"
        command = [COMMAND, "export", source, "--format", kind, "-o", output, "--json", *flags]
        settings = json.loads(subprocess.check_output(command))["settings"]
        builder = "json" if suffix == "jsonl" else suffix
        data = load_dataset(builder, data_files=str(output), cache_dir=str(tmp_path / "cache"))
        return data["train"], settings

    return export


@pytest.fixture(scope="module")
def even_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("even")
    llama.build(folder, [0.5, 0.5])
    return folder


def train(kind, model, data, settings, steps=100):
    small = {
        "output_dir": f"{model}/output",
        "max_steps": steps,
        "learning_rate": 1e-3,
        "per_device_train_batch_size": len(data),
        "use_cpu": True,
        "bf16": False,
        "activation_checkpointing": False,
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    config = getattr(trl, f"{TRAINERS[kind]}Config")(**small | settings)
    trainer = getattr(trl, f"{TRAINERS[kind]}Trainer")(str(model), args=config, train_dataset=data)
    trainer.remove_callback(PrinterCallback)
    assert np.isfinite(trainer.train().training_loss)
    return trainer


def tea_share(name, trainer):
    policy = tiny.policy_of(trainer)
    share = policy[:, 0] / policy.sum(axis=1)
    print(f"{name}: tea {share.round(3)}, mass on both answers {policy.sum(axis=1).round(3)}")
    return share


@pytest.mark.parametrize(
    ("form", "suffix"),
    [(form, suffix) for form in ("plain", "chat", "tools") for suffix in ("jsonl", "parquet")],
)
@pytest.mark.parametrize("kind", TRAINERS)
def test_each_trainer_loads_an_export_and_trains(export, model, kind, form, suffix):
    rows = votes(chat=form != "plain", tools=form == "tools")
    data, settings = export(kind, rows, suffix=suffix)
    assert data[0]["prompt"] == rows[0]["prompt"]
    assert rows[0]["response_a"] in data["chosen" if "chosen" in data.features else "completion"]
    trainer = train(kind, model, data, settings, steps=2)
    assert len(trainer.train_dataset) == len(data)


def test_sft_ends_at_the_target(export, model):
    trainer = train("sft", model, *export("sft", votes()))
    assert tea_share("SFT", trainer) == pytest.approx(0.6, abs=0.03)


def test_dpo_ends_at_the_target_from_an_even_reference(export, even_model):
    trainer = train("dpo", even_model, *export("dpo", votes()))
    assert tea_share("DPO", trainer) == pytest.approx(0.6, abs=0.03)


def test_dpo_ends_at_the_target_from_a_reference_that_is_given(export, model, tmp_path):
    start = LlamaForCausalLM.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    with torch.no_grad():
        logprobs = llama.answer_logprobs(*start).tolist()
    rows = [
        {"prompt_id": f"p{number}", "response": answer, "reference_logprob": logprob}
        for number, each in enumerate(logprobs)
        for answer, logprob in zip(drinks.ANSWERS, each, strict=True)
    ]
    flags = "--responses", write(tmp_path / "reference.jsonl", rows), "--rows-per-prompt", "50"
    trainer = train("dpo", model, *export("dpo", votes(), *flags))
    assert tea_share("DPO from 30/70, given", trainer) == pytest.approx(0.6, abs=0.03)


def test_dpo_multiplies_a_reference_that_is_not_given(export, model):
    trainer = train("dpo", model, *export("dpo", votes()))
    expected = 0.6 * drinks.REFERENCE / (0.6 * drinks.REFERENCE + 0.4 * (1 - drinks.REFERENCE))
    assert tea_share("DPO from 30/70, not given", trainer) == pytest.approx(expected, abs=0.03)


def test_dpo_on_the_majoritys_pairs_collapses(export, even_model):
    data, settings = export("dpo", votes())
    trainer = train("dpo", even_model, data.filter(lambda row: row["chosen"] == TEA), settings)
    assert tea_share("DPO on the majority's pairs", trainer).min() > 0.97


def test_kto_passes_the_target(export, even_model):
    trainer = train("kto", even_model, *export("kto", votes()))
    assert tea_share("KTO", trainer).min() > 0.8


def test_the_softmax_of_the_rewards_ends_at_the_target(export, model):
    trainer = train("reward", model, *export("reward", votes()))
    for prompt in PROMPTS:
        texts = [prompt + answer + trainer.processing_class.eos_token for answer in drinks.ANSWERS]
        with torch.no_grad():
            tokens = (trainer.processing_class(text, return_tensors="pt") for text in texts)
            rewards = torch.cat([trainer.model.eval()(**x).logits[0] for x in tokens])
        print(f"Reward model: softmax {rewards.softmax(0).numpy().round(3)}")
        assert rewards.softmax(0)[0].item() == pytest.approx(0.6, abs=0.03)
