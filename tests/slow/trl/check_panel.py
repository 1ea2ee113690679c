"""Three reward models whose majorities form a cycle, in TRL's own GRPO: `make check-trl`."""

import time

import numpy as np
import pytest
from scipy.optimize import linprog

from judge_server import fairly, judge_server
from nashduel_service.client import Client
from nashduel_service.integrations import PairwiseJudge
from nashduel_service.integrations.trl import GroupReward
from servers import metric, serving
from slow import drinks, llama
from slow.trl import tiny

ANSWERS = [*drinks.ANSWERS, "black tea"]
START = [0.3, 0.3, 0.4]
# Each reward model has a scale of its own. Tea beats coffee, coffee black tea, and black tea tea.
SCORES = {"taste": [2.0, 1.0, 0.0], "energy": [-0.4, 0.5, 0.1], "health": [7.0, 4.0, 8.0]}
WEIGHTS = {"taste": 0.4, "energy": 0.35, "health": 0.25}
PANEL = [
    drinks.reward_model(dict(zip(ANSWERS, scores, strict=True)), name=name, weight=WEIGHTS[name])
    for name, scores in SCORES.items()
]
STEPS = 1200


@pytest.fixture(scope="module")
def client():
    """Of a service with no judge."""
    with serving(idle_warm_responses=0) as server, Client(str(server.client.base_url)) as client:
        yield client


def nash_policy():
    """Of the weighted majorities with no penalty, by a linear program."""
    margins = sum(WEIGHTS[name] * np.sign(np.subtract.outer(s, s)) for name, s in SCORES.items())
    return linprog(np.zeros(3), margins, np.zeros(3), np.ones((1, 3)), [1]).x


def trained(folder, reward, **settings):
    llama.build(folder, START, ANSWERS)
    trainer = tiny.trainer_for("grpo", folder, reward, **settings)
    trainer.train()
    policy = tiny.policy_of(trainer, ANSWERS)
    distance = (abs(policy - nash_policy()).sum(axis=1) + 1 - policy.sum(axis=1)).max() / 2
    print(
        f"{policy.astype(float).round(3).tolist()} is {distance:.3f} from {nash_policy().round(3)}"
    )
    return policy, distance, trainer.state.log_history[-2]


def test_the_panel_trains_to_the_nash_policy(client, tmp_path):
    assert nash_policy() == pytest.approx([0.5, 0.2, 0.3])
    reward = GroupReward(client, objective="win_rate", tau=0.01, judges=PANEL, log_diversity=False)
    sizes = {"num_generations": 64, "per_device_train_batch_size": 128}
    # Momentum lags behind a game that turns, and so widens its orbit.
    _, distance, log = trained(tmp_path, reward, max_steps=STEPS, adam_beta1=0.0, **sizes)
    assert distance < 0.05
    assert log["nashduel/panel_cycles"] == 1


def test_the_average_of_the_same_models_collapses(tmp_path):
    def average(completions, **_):
        return sum(judge.weight * np.array(judge.function(completions)) for judge in PANEL).tolist()

    policy, distance, _ = trained(tmp_path, average, max_steps=700)
    assert policy[:, 0].min() > 0.99
    assert distance > 0.49


def test_a_biased_pairwise_judge_with_a_rubric_and_groups_of_128(client, model):
    def judge(a, b, rubric):
        def score(text, wanted):
            return np.log({wanted: 0.6, "black coffee": 0.4}.get(text, 1e-4))

        leads = [score(x, r) - score(y, r) for x, y, r in zip(a, b, rubric, strict=True)]
        return 1 / (1 + np.exp(-np.array(leads) - 0.8))

    reward = GroupReward(client, objective="win_rate", judges=PairwiseJudge(judge))
    data = tiny.dataset(rubric=["tea"] * 2, baseline_texts=["black coffee"] * 2)
    ordinary = {"top_p": 0.95, "scale_rewards": "group", "loss_type": "grpo", "beta": 0.01}
    sizes = {"num_generations": 128, "per_device_train_batch_size": 128, "max_steps": 60}
    trainer = tiny.trainer_for("grpo", model, reward, data, logging_steps=5, **ordinary, **sizes)
    trainer.train()
    first, *_, last, _ = trainer.state.log_history
    assert tiny.policy_of(trainer)[:, 0].min() > 0.8
    assert [log["reward"] for log in (first, last)] == pytest.approx([0.5, 0.5])
    assert last["nashduel/baseline_win_rate"] > first["nashduel/baseline_win_rate"] + 0.03
    assert last["nashduel/effective_classes"] < first["nashduel/effective_classes"]


def test_groups_of_128_fit_the_default_limits_with_a_slow_chat_judge(caplog):
    """Ten groups are 5,120 calls, which is more than one request may have."""
    texts = ["x" * (index % 8) + f"{index:03}" for index in range(128)]
    with (
        judge_server() as judge,
        serving(judge_url=judge.url, judge_model="umpire", idle_warm_responses=0) as server,
    ):
        judge.behave = lambda _: time.sleep(0.2)
        reward = GroupReward(
            Client(str(server.client.base_url)), objective="win_rate", group_size=128
        )
        prompts = [f"prompt {group}" for group in range(10) for _ in texts]
        rewards = reward(prompts, texts * 10, [[0]] * len(prompts))
        assert metric(server.client, "requests_total", endpoint="/v1/rewards") == 10  # no retries
    assert len(judge.asked) == 4 * len(prompts)
    exact = [np.mean([fairly(text, other) for other in texts]) for text in texts]
    assert rewards == pytest.approx(exact * 10, abs=0.05)
    assert not caplog.records
