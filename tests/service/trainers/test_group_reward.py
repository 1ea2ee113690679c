"""The TRL reward against a live service. `make check-trl` runs it under TRL itself."""

import logging
import math
import pickle
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest

from judge_server import fairly
from nashduel_service.client import InputError, ServiceError, UnavailableError
from nashduel_service.integrations.trl import GroupReward, reward

TEXTS = ["a", "bb", "a", "ccc"]
LOG_POLICY, LOG_REFERENCE = np.array([-1, -2, -1, -4.0]), np.array([-2, -2.5, -2, -1.0])
P = np.array([[fairly(a, b) for b in TEXTS] for a in TEXTS])


@dataclass
class Config:
    beta: float = 0.0
    scale_rewards: str = "group"
    loss_type: str = "dapo"
    top_p: float = 1.0
    temperature: float = 1.0
    generation_kwargs: dict | None = None
    off_policy_mask_threshold: float | None = None
    vllm_structured_outputs_regex: str | None = None


class Trainer:
    """As much of one as the reward reads."""

    def __init__(self, reward, size=4, **settings):
        self.reward, self.args = reward, Config(**reward.settings(Config) | settings)
        self.num_generations, self.num_generations_eval = size, 2
        self.model, self.metrics = SimpleNamespace(training=True), defaultdict(list)

    def log(self, name, value):
        self.metrics[name.removeprefix("nashduel/")].append(value)

    def score(self, texts=TEXTS, prompts=None, **columns):
        ids = [[0] * len(text) for text in texts]
        return self.reward(
            prompts=prompts or ["Say something"] * len(texts),
            completions=texts,
            completion_ids=ids,
            log_metric=self.log,
            trainer_state=None,
            **columns,
        )


@pytest.fixture
def trainer(service, monkeypatch):
    sequences = SimpleNamespace(
        under_policy=LOG_POLICY.tolist, under_reference=LOG_REFERENCE.tolist
    )
    monkeypatch.setattr(reward, "Sequences", lambda *_: sequences)
    return lambda objective, size=4, **options: Trainer(
        GroupReward(service, objective=objective, **options), size
    )


def test_the_win_rate_keeps_duplicates_and_tau_adds_the_penalty(trainer):
    assert trainer("win_rate").score() == pytest.approx(P.mean(axis=1))
    penalised = P.mean(axis=1) - 0.3 * (LOG_POLICY - LOG_REFERENCE)
    assert trainer("win_rate", tau=0.3).score() == pytest.approx(penalised)


def test_matching_subtracts_the_log_policy_and_the_length(trainer):
    texts = ["a", "bb", "a", "a"]
    lead = math.log(fairly("bb", "a") / fairly("a", "bb"))
    expected = np.array([0, lead - 0.25, 0, 0]) - LOG_POLICY
    found = trainer("preference_matching", length_penalty=0.25).score(texts)
    assert found == pytest.approx(expected - expected.mean())


@pytest.mark.parametrize("scale", [1, 30, 1000])
def test_matching_takes_a_lone_scorers_own_scores_however_far_apart(trainer, scale):
    def scorer(completions):
        return [scale * len(text) for text in completions]

    expected = np.array(scorer(TEXTS)) - LOG_POLICY
    found = trainer("preference_matching", judges=scorer).score()
    assert found == pytest.approx(expected - expected.mean())


def test_nash_rs_weights_the_group_by_the_reference(trainer):
    weights = np.exp(LOG_REFERENCE - LOG_POLICY - P.mean(axis=0) / 0.5)
    weights /= weights.sum()
    training = trainer("nash_rs", tau=0.5)
    assert training.score() == pytest.approx(P @ weights / 0.5 - (LOG_POLICY - LOG_REFERENCE))
    by_text = np.bincount([0, 1, 0, 2], weights)
    assert training.metrics["effective_sample_size"] == pytest.approx([1 / (by_text @ by_text)])
    assert training.metrics["sequence_kl"] == pytest.approx([fmean(LOG_POLICY - LOG_REFERENCE)])
    assert training.metrics["sequence_entropy"] == [2]
    assert training.metrics["distinct_texts"] == [3]


def test_a_collapsed_group_is_logged_as_one_text_and_one_opponent(trainer):
    training = trainer("nash_rs")
    training.score(["same"] * 4)
    assert training.metrics["distinct_texts"] == [1]
    assert training.metrics["effective_sample_size"] == pytest.approx([1])


def test_nash_rs_takes_opponents_from_a_column(trainer):
    rivals = ["a", "dddd"]
    p = np.array([[fairly(text, rival) for rival in rivals] for text in TEXTS])
    weights = np.exp(-p.mean(axis=0) / 0.5)
    training = trainer("nash_rs", tau=0.5, opponents="drawn")
    expected = p @ weights / weights.sum() / 0.5 - (LOG_POLICY - LOG_REFERENCE)
    assert training.score(drawn=[rivals] * 4) == pytest.approx(expected)
    for columns in ({}, {"drawn": ["one text"] * 4}, {"drawn": [[]] * 4}):
        with pytest.raises(InputError, match="column 'drawn' must give each prompt a list"):
            training.score(**columns)


def test_groups_are_cut_by_position_and_evaluation_has_its_own_size(trainer):
    training = trainer("win_rate")
    training.model.training = False
    assert training.score() == pytest.approx([*P[:2, :2].mean(axis=1), *P[2:, 2:].mean(axis=1)])
    training.num_generations_eval = 1
    assert training.score() == [None] * 4


def test_chats_and_empty_completions_are_judged_as_texts(trainer, judge):
    chats = [[{"role": "assistant", "content": text}] for text in ("", "x")]
    found = trainer("win_rate", 2).score(chats, [[{"role": "user", "content": "Hello"}]] * 2)
    assert found == pytest.approx([(0.5 + fairly("", "x")) / 2, (0.5 + fairly("x", "")) / 2])
    assert ("Hello", "", "x") in judge.asked


@pytest.mark.parametrize("spoilt", ["runaway", "long" * 100], ids=["refused", "beyond the limit"])
def test_a_refused_completion_gets_the_lowest_reward(trainer, spoilt):
    found = trainer("win_rate").score(["a", "bb", spoilt, "ccc"])
    assert found[2] == pytest.approx(1 / 8)
    assert found[2] < found[0] < found[1] < found[3]


def test_a_group_fails_as_a_whole_and_alone(trainer):
    training = trainer("win_rate")
    found = training.score(["a", "bb", "unreadable", "ccc", *TEXTS])
    assert found[:4] == [None] * 4
    assert found[4:] == pytest.approx(P.mean(axis=1))
    assert training.metrics["failed_groups"] == [1, 0]


def test_one_bad_log_probability_fails_its_group(trainer):
    training = trainer("win_rate", tau=0.1)
    training.score()
    reward.Sequences().under_policy = lambda: [-1, math.nan, -1, -4]
    assert training.score() == [None] * 4


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["long" * 100] * 4, "limit of 200 characters"),
        (["a", "a", "a", "unreadable"], "it begins with 'Sorry'"),
        (["a", "b", "c", "unreadable"], "too few verdicts"),
    ],
)
def test_a_run_that_gets_no_rewards_stops(trainer, caplog, texts, cause):
    training = trainer("win_rate")
    with pytest.raises(InputError, match=f"first batch.*{cause}"):
        training.score(texts)
    training.score()
    with caplog.at_level(logging.WARNING):
        assert [training.score(texts) for _ in range(4)] == [[None] * 4] * 4
    assert cause in caplog.text
    with pytest.raises(ServiceError, match=f"5 batches.*{cause}"):
        training.score(texts)


def test_a_runaway_completion_is_penalised(trainer):
    training = trainer("win_rate")
    found = training.score(["runaway", "a", "bb", "ccc"])
    assert found == sorted(set(found))
    assert (training.metrics["refused_texts"], training.metrics["failed_groups"]) == ([1], [0])


def test_hidden_thinking_earns_no_bonus_for_surprise(trainer, monkeypatch):
    words, seen = ["<think>", "tea", "</think>", "\n", "t", "ea", "e", "<end>"], []

    def decode(ids, skip_special_tokens):
        return "".join(words[i] for i in ids if not (skip_special_tokens and words[i] == "<end>"))

    sequences = reward.Sequences()
    monkeypatch.setattr(reward, "Sequences", lambda *given: seen.append(given[3]) or sequences)
    training = trainer("preference_matching")
    training._tokenizer = SimpleNamespace(decode=decode)
    messages = [
        ({"reasoning_content": "tea", "content": "tea"}, [0, 1, 2, 3, 4, 5, 7]),
        ({"thinking": "tea", "content": "e"}, [0, 1, 2, 6, 7]),
        ({"reasoning_content": "teatea", "content": ""}, [0, 1, 1]),
        ({"content": "tea"}, [1, 7]),
    ]
    chats = [[{"role": "assistant", **message}] for message, _ in messages]
    training.reward(["q"] * 4, chats, [ids for _, ids in messages], training.log)
    assert seen == [[4, 3, 3, 0]]


def test_a_judge_that_is_down_is_never_a_flat_reward(trainer):
    with pytest.raises(UnavailableError, match="judge"):
        trainer("win_rate").score(prompts=["judge down"] * 4)


def test_a_pickled_copy_scores_whole_groups_without_a_trainer(service):
    copy = pickle.loads(pickle.dumps(GroupReward(service, objective="win_rate", group_size=4)))
    assert copy.__name__ == "win_rate"
    assert copy(["Say something"] * 4, TEXTS, [[0]] * 4) == pytest.approx(P.mean(axis=1))
    assert copy(prompts=["Say something"] * 4, completions=TEXTS) == pytest.approx(P.mean(axis=1))
    with pytest.raises(InputError, match="6 completions are not whole groups of 4"):
        copy(["q"] * 6, ["a"] * 6, [[0]] * 6)
    with pytest.raises(InputError, match="holds the prompts 'q' and 'r'"):
        copy(["q", "q", "r", "r"], TEXTS, [[0]] * 4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"objective": "win_rate"}, "give the reward a group_size"),
        ({"objective": "preference_matching", "group_size": 2}, "needs log-probabilities"),
        ({"objective": "rlhf"}, "objective must be one of"),
        ({"objective": "preference_matching", "tau": 0.1}, "tau is for nash_rs and win_rate"),
        ({"objective": "win_rate", "tau": -1}, "tau must be"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(options, cause):
    with pytest.raises(InputError, match=cause):
        GroupReward(None, **options)(["q", "q"], ["a", "b"], [[0], [0]])


def test_settings_are_given_and_every_wrong_one_is_named():
    matching, nash = (GroupReward(None, objective=x) for x in ("preference_matching", "nash_rs"))
    assert matching.settings(Config) == {"scale_rewards": "none", "loss_type": "dr_grpo"}
    assert nash.settings(Config) == matching.settings(Config) | {"beta": 1e-9}
    wrong = {"beta": 1.0, "top_p": 0.9, "loss_type": "grpo", "generation_kwargs": {"top_k": 5}}
    with pytest.raises(InputError) as refused:
        Trainer(nash, **wrong).score()
    named = {line.split()[0] for line in str(refused.value).splitlines()[1:]}
    assert named == {"beta", "top_p", "loss_type", "generation_kwargs['top_k']"}


@pytest.mark.parametrize(
    "setting",
    [
        {"off_policy_mask_threshold": 0.5},
        {"vllm_structured_outputs_regex": "yes|no"},
        {"generation_kwargs": {"structured_outputs": {"choice": ["yes"]}}},
        {"generation_kwargs": {"no_repeat_ngram_size": 3}},
        {"generation_kwargs": {"min_new_tokens": 8}},
        {"generation_kwargs": {"a_future_sampler": True}},
    ],
    ids=str,
)
def test_settings_that_change_what_is_drawn_or_learnt_are_refused(trainer, setting):
    matching = trainer("preference_matching").reward
    with pytest.raises(InputError, match=next(iter(setting))):
        Trainer(matching, **setting).score()
    harmless = {"max_new_tokens": 9, "no_repeat_ngram_size": 0, "top_p": 1.0}
    assert None not in Trainer(matching, generation_kwargs=harmless).score()
    name = next(iter(setting.get("generation_kwargs", setting)))
    assert None not in Trainer(trainer("nash_rs", allow=[name]).reward, **setting).score()


def test_the_win_rate_accepts_ordinary_settings(trainer):
    plain, penalised = trainer("win_rate").reward, trainer("win_rate", tau=0.1).reward
    sampling = {"top_p": 0.95, "generation_kwargs": {"top_k": 20}}
    loss = {"scale_rewards": "group", "loss_type": "grpo", "beta": 0.04}
    assert Trainer(plain, **sampling, **loss).score() == pytest.approx(P.mean(axis=1))
    assert None not in Trainer(penalised, **sampling).score()
    with pytest.raises(InputError) as refused:
        Trainer(penalised, **sampling, **loss).score()
    assert {line.split()[0] for line in str(refused.value).splitlines()[1:]} == loss.keys()
    with pytest.raises(InputError, match="would all be the same"):
        Trainer(plain, generation_kwargs={"do_sample": False}).score()


def test_allow_keeps_only_the_settings_that_it_names(trainer):
    nash = trainer("nash_rs", allow=["top_p", "loss_type"]).reward
    assert "loss_type" not in nash.settings(Config)
    with pytest.raises(InputError, match=r"`allow`\n  beta is 1, [^\n]*$"):
        Trainer(nash, top_p=0.95, loss_type="grpo", beta=1).score()
    with pytest.raises(InputError, match="allow names 'topp'"):
        trainer("nash_rs", allow="topp").score()


@pytest.mark.parametrize("version", ["1.2.1", "1.22.0.dev0", "2.21.0"])
def test_another_version_of_trl_is_refused_where_its_private_methods_are_used(
    trainer, monkeypatch, version
):
    monkeypatch.setitem(sys.modules, "trl", SimpleNamespace(__version__="1.21.3"))
    training = trainer("nash_rs")
    sys.modules["trl"].__version__ = version
    for use in (training.score, lambda: training.reward.settings(Config)):
        with pytest.raises(InputError, match=f"TRL {version} is installed"):
            use()
    assert None not in trainer("win_rate").score()
    assert None not in trainer("nash_rs", allow=["version"]).score()


def test_importing_the_adapters_loads_nothing_heavy():
    names = "trl", "tunix", "verl.reward", "fixed_reference"
    modules = ", ".join(f"nashduel_service.integrations.{name}" for name in names)
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"jax", "numpy", "torch", "trl", "tunix", "verl", "accelerate"}.isdisjoint(loaded)
