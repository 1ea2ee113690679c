"""What the reward function reads from TRL's trainers, and what it refuses of them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from peft import LoraConfig
from transformers import AutoModelForCausalLM

from docs.reader import follow
from nashduel_service.client import InputError
from nashduel_service.integrations.trl import GroupReward
from nashduel_service.integrations.trl.logprobs import Sequences, thinking_tokens
from nashduel_service.integrations.trl.settings import rules_for
from slow import drinks, llama
from slow.trl import tiny


@pytest.mark.parametrize("kind", tiny.TRAINERS)
@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
def test_logprobs_are_those_of_each_sequence_alone(model, kind, lora):
    peft = LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM") if lora else None
    reward, heat = GroupReward(objective="nash_rs"), 2.5
    settings = {"temperature": heat, "pad_to_multiple_of": 8, "activation_checkpointing": True}
    settings["model_init_kwargs"] = {"attention_dropout": 0.5}
    trainer = tiny.trainer_for(kind, model, reward, peft_config=peft, **settings)
    with torch.no_grad():
        for weights in trainer.model.parameters():
            weights += 0.1 * weights.requires_grad * torch.randn_like(weights)

    tokenizer = trainer.processing_class
    prompts = [*drinks.PROMPTS, *drinks.PROMPTS]
    # The last was cut short, so it has no end.
    ids = [tokenizer.encode(t) for t in ("tea <end>", "black coffee <end>", "<end>", "black black")]
    trainer.model.train()
    sequences = Sequences(trainer, prompts, ids)
    policy, reference = sequences.under_policy(), sequences.under_reference()
    assert trainer.model.training

    start = AutoModelForCausalLM.from_pretrained(model)
    for found, network in ((policy, trainer.model.eval()), (reference, start)):
        alone = [
            llama.logprob(network, tokenizer, *row, heat).item()
            for row in zip(prompts, ids, strict=True)
        ]
        assert found == pytest.approx(alone, abs=1e-4)
    assert policy != pytest.approx(reference, abs=0.01)


def test_thinking_is_context_for_the_answer_and_is_not_counted(model):
    trainer = tiny.trainer_for("grpo", model, GroupReward(objective="preference_matching"))
    tokenizer, prompt = trainer.processing_class, drinks.PROMPTS[0]
    ids = tokenizer.encode("black coffee tea <end>")
    completion = [{"role": "assistant", "reasoning_content": "black coffee", "content": "tea"}]
    skipped = thinking_tokens(trainer, completion, ids)
    found = Sequences(trainer, [prompt], [ids], [skipped]).under_policy()
    given = llama.logprob(trainer.model.eval(), tokenizer, f"{prompt} black coffee", ids[2:])
    assert found == pytest.approx([given.item()], abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        ("grpo", {"scale_rewards": "group"}),
        ("grpo", {"loss_type": "grpo"}),
        ("grpo", {"beta": 0.04}),
        ("grpo", {"importance_sampling_level": "sequence"}),
        ("grpo", {"generation_kwargs": {"temperature": 0.5}}),
        ("grpo", {"generation_kwargs": {"no_repeat_ngram_size": 2}}),
        ("grpo", {"off_policy_mask_threshold": 0.5}),
        ("rloo", {"beta": 0.0}),
        ("rloo", {"top_k": 2}),
        ("rloo", {"normalize_advantages": True}),
        ("rloo", {"sync_ref_model": True}),
    ],
    ids=str,
)
def test_a_setting_that_changes_the_objective_stops_the_first_step(model, client, kind, setting):
    trainer = tiny.trainer_for(kind, model, GroupReward(client, objective="nash_rs"), **setting)
    with pytest.raises(InputError, match=f"\n  {next(iter(setting))}"):
        trainer.train()
    assert trainer.state.global_step == 0


def test_logprobs_are_refused_where_the_trainer_does_not_make_the_tokens(model):
    trainer = tiny.trainer_for("grpo", model, GroupReward(objective="preference_matching"))
    trainer.rollout_func = lambda prompts, trainer: {}
    with pytest.raises(InputError, match="with rollout_func"):
        Sequences(trainer, drinks.PROMPTS, [[0], [0]])


def test_every_rule_names_a_setting_that_trl_has():
    known = {name for _, config in tiny.TRAINERS.values() for name in config.__dataclass_fields__}
    assert rules_for(GroupReward(objective="nash_rs")).keys() <= known


@pytest.mark.parametrize("kind", tiny.TRAINERS)
def test_evaluation_has_groups_of_its_own_size_and_logs_its_metrics(model, client, kind):
    reward = GroupReward(client, objective="nash_rs")
    settings = {"num_generations_eval": 4, "per_device_eval_batch_size": 8}
    metrics = tiny.trainer_for(kind, model, reward, **settings).evaluate()
    assert metrics["eval_nashduel/failed_groups"] == 0
    assert metrics["eval_nashduel/sequence_kl"] == pytest.approx(0, abs=1e-5)
    assert 0.999 < metrics["eval_nashduel/effective_sample_size"] <= 2
    assert "eval_rewards/nash_rs/mean" in metrics


def test_two_processes_gather_the_groups_that_they_split(model, client, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launch += ["--local-addr", "127.0.0.1", Path(__file__).with_name("two_processes.py")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([*launch, model, client.url, tmp_path], check=True, timeout=300, env=environment)

    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    print(f"tea {ranks[0]['tea']}")
    # Three groups of 8 a step over two processes: the first has the start of two of them.
    steps = ranks[0]["steps"]
    assert [rank["groups"] for rank in ranks] == [[[8, 8]] * steps, [[8]] * steps]
    for rank in ranks:
        assert rank["tea"] == pytest.approx([0.6, 0.6], abs=0.02)
        assert "gave up" in rank["error"]


def test_the_manual(client, tmp_path):
    trainer = follow("check-trl", tmp_path, url=client.url)["rewards.md"].names["trainer"]
    assert trainer.state.log_history[0]["nashduel/failed_groups"] == 0
