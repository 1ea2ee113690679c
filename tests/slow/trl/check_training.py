"""TRL's own trainers end where each objective says, against a real service: `make check-trl`."""

import math

import numpy as np
import pytest
from peft import LoraConfig

from nashduel_service.integrations.trl import GroupReward
from slow import drinks
from slow.drinks import NASH, SPLIT, TAU, share
from slow.trl import tiny

# Tea is below the threshold, so it keeps the reference's factor. Coffee is one token longer.
CONDITIONAL = {"log_alpha": math.log(0.5), "length_penalty": 0.5}
CONDITIONAL_SHARE = share(SPLIT / (1 - SPLIT) * drinks.REFERENCE * math.exp(0.5))
OPPONENTS = [[drinks.ANSWERS[0]] * 3 + [drinks.ANSWERS[1]] * 7] * len(drinks.PROMPTS)


def trained(trainer):
    np.testing.assert_allclose(tiny.policy_of(trainer)[:, 0], drinks.REFERENCE, atol=0.005)
    trainer.train()
    policy = tiny.policy_of(trainer)
    print(f"tea {policy[:, 0].round(3)}, coffee {policy[:, 1].round(3)}")
    return policy


def assert_ends_at(trainer, tea):
    np.testing.assert_allclose(trained(trainer), [[tea, 1 - tea]] * len(drinks.PROMPTS), atol=0.02)


def assert_collapses(trainer):
    assert trained(trainer)[:, 0].min() > 0.99


def test_the_judge_has_learnt_the_split(client):
    prompts = [{"prompt": prompt, "texts": drinks.ANSWERS} for prompt in drinks.PROMPTS]
    chances = [result["probabilities"][0][1] for result in client.preferences(prompts)["results"]]
    print(f"tea beats coffee with {np.round(chances, 4)}")
    assert chances == pytest.approx([SPLIT] * len(prompts), abs=0.01)


@pytest.mark.parametrize("kind", tiny.TRAINERS)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"objective": "preference_matching"}, SPLIT),
        ({"objective": "preference_matching", **CONDITIONAL}, CONDITIONAL_SHARE),
        ({"objective": "nash_rs", "tau": TAU}, NASH),
        ({"objective": "nash_rs", "tau": TAU, "opponents": "drawn"}, NASH),
        ({"objective": "win_rate", "tau": TAU}, NASH),
    ],
    ids=["matching", "conditional", "nash_rs", "opponents", "self-play"],
)
def test_each_objective_ends_at_its_own_policy(model, client, kind, options, expected):
    reward, data = GroupReward(client, **options), tiny.dataset(drawn=OPPONENTS)
    assert_ends_at(tiny.trainer_for(kind, model, reward, data), expected)


def test_matching_with_chats_lora_accumulation_and_reused_samples(model, client):
    trainer = tiny.trainer_for(
        "grpo",
        model,
        GroupReward(client, objective="preference_matching"),
        tiny.dataset(chat=True),
        LoraConfig(r=4, lora_dropout=0.3, target_modules="all-linear", task_type="CAUSAL_LM"),
        learning_rate=2e-3,
        loss_type="dapo",
        per_device_train_batch_size=8,
        gradient_accumulation_steps=4,
        num_iterations=2,
    )
    assert_ends_at(trainer, SPLIT)


@pytest.mark.parametrize("kind", tiny.TRAINERS)
def test_the_win_rate_without_a_penalty_follows_the_majority(model, client, kind):
    reward = GroupReward(client, objective="win_rate")
    assert_collapses(tiny.trainer_for(kind, model, reward, max_steps=700))


def test_a_plain_reward_collapses(model):
    def score(completions, **_):
        """Exact. With the trained judge, it can collapse onto any string that it overrates."""
        return drinks.SIXTY_FORTY.function(completions)

    assert_collapses(tiny.trainer_for("grpo", model, score, max_steps=700))
