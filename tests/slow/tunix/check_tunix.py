"""Tunix's own GRPO learner ends where each objective says: `make check-tunix`."""

import gc
from collections import defaultdict

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from tunix.models.llama3 import model as llama
from tunix.rl import rl_cluster
from tunix.rl.grpo.grpo_learner import GRPOConfig, GRPOLearner
from tunix.rl.rollout.base_rollout import RolloutConfig

from docs.manual import pages
from docs.reader import Reader
from judge_server import judge_server
from nashduel_service.client import Client, InputError
from nashduel_service.integrations import Scorer
from nashduel_service.integrations.tunix import GroupReward, _Sequences
from servers import serving
from slow import drinks

WORDS = [*drinks.WORDS, "<pad>", "<start>"]
END, PAD, START = map(WORDS.index, (drinks.END, "<pad>", "<start>"))
STEPS = 150


class Tokenizer:
    def encode(self, text):
        return [WORDS.index(word) for word in text.split()]

    def decode(self, ids):
        return " ".join(WORDS[index] for index in ids)

    def bos_id(self):
        return START

    def eos_id(self):
        return END

    def pad_id(self):
        return PAD


def logprob(model, prompt, ids, temperature=1.0):
    """One sequence by itself, with no padding and none of Tunix's scoring."""
    start = [START, *Tokenizer().encode(prompt)]
    size = len(start) + len(ids)
    arrays = jnp.array([start + ids]), jnp.arange(size)[None], None, jnp.tri(size, dtype=bool)[None]
    logits = model(*arrays)[0][0, len(start) - 1 : -1]
    return jax.nn.log_softmax(logits / temperature)[jnp.arange(len(ids)), jnp.array(ids)].sum()


@nnx.jit
def answer_logprobs(model):
    answers = [[*Tokenizer().encode(answer), END] for answer in drinks.ANSWERS]
    return jnp.array([[logprob(model, p, ids) for ids in answers] for p in drinks.PROMPTS])


@pytest.fixture(scope="module")
def start():
    """A model that says tea 30% of the time, and otherwise black coffee."""
    config = llama.ModelConfig(1, len(WORDS), 32, 32, 2, 16, 2, 10_000, 1e-6)
    model = llama.Llama3(config, rngs=nnx.Rngs(0))
    schedule = optax.linear_schedule(0.01, 0, 300)
    optimiser = nnx.Optimizer(model, optax.adam(schedule, b2=0.9), wrt=nnx.Param)
    shares = jnp.array([drinks.REFERENCE, 1 - drinks.REFERENCE])

    @nnx.jit
    def step(model, optimiser):
        optimiser.update(model, nnx.grad(lambda m: -(answer_logprobs(m) @ shares).sum())(model))

    for _ in range(300):
        step(model, optimiser)
    assert np.exp(answer_logprobs(model)[:, 0]) == pytest.approx([drinks.REFERENCE] * 2, abs=0.005)
    gc.freeze()  # Tunix collects all garbage at each step, which would be most of the time
    return model


@pytest.fixture(scope="module")
def client():
    with serving(idle_warm_responses=0) as server, Client(str(server.client.base_url)) as client:
        yield client


def copy_of(model):
    graph, state = nnx.split(model)
    return nnx.merge(graph, jax.tree.map(jnp.copy, state))


def cluster_for(start, steps=STEPS, rollout=(), training=()):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]).reshape(1, 1), ("fsdp", "tp"))
    sizes = {"max_tokens_to_generate": 4, "max_prompt_length": 8, "kv_cache_size": 16}
    optimiser = optax.adam(optax.linear_schedule(5e-4, 0, steps))
    config = rl_cluster.ClusterConfig(
        role_to_mesh=dict.fromkeys(rl_cluster.Role, mesh),
        training_config=rl_cluster.RLTrainingConfig(
            actor_optimizer=optimiser, max_steps=steps, eval_every_n_steps=2, **dict(training)
        ),
        rollout_config=RolloutConfig(**sizes | {"temperature": 1.0} | dict(rollout)),
    )
    models = {"actor": copy_of(start), "reference": copy_of(start)}
    return rl_cluster.RLCluster(**models, tokenizer=Tokenizer(), cluster_config=config)


def learner_for(start, reward, steps=STEPS, rollout=(), training=(), **algorithm):
    cluster = cluster_for(start, steps, rollout, training)
    settings = {"num_generations": 16} | reward.settings() | algorithm
    return reward.attach(GRPOLearner(cluster, GRPOConfig(**settings), reward))


def batches(steps, **columns):
    columns["prompts"] = drinks.PROMPTS
    return [{name: np.array(cells) for name, cells in columns.items()} for _ in range(steps)]


def log_of(learner):
    found = defaultdict(list)

    def note(buffer):
        for name, (values, mean) in buffer.metrics.items():
            if name.startswith("nashduel/"):
                found[buffer.mode, name.removeprefix("nashduel/")].append(mean(values))

    learner.rl_cluster.with_external_metrics_logger(note)
    return found


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"objective": "preference_matching"}, drinks.SPLIT),
        ({"objective": "nash_rs", "tau": drinks.TAU}, drinks.NASH),
        ({"objective": "win_rate", "tau": drinks.TAU}, drinks.NASH),
    ],
    ids=["matching", "nash_rs", "self-play"],
)
def test_each_objective_ends_at_its_own_policy(start, client, options, expected):
    learner = learner_for(start, GroupReward(client, judges=drinks.SIXTY_FORTY, **options))
    learner.train(batches(STEPS))
    policy = np.exp(answer_logprobs(learner.rl_cluster.actor_trainer.model))
    print(f"tea {policy[:, 0].round(3)}, coffee {policy[:, 1].round(3)}")
    np.testing.assert_allclose(policy, [[expected, 1 - expected]] * 2, atol=0.02)


@pytest.mark.parametrize("ends", [[END], [PAD, WORDS.index("to"), END]], ids=["one end", "three"])
def test_logprobs_are_those_of_each_sequence_alone_with_any_end(start, client, ends):
    heat = 4.0
    reward = GroupReward(client, objective="nash_rs", judges=drinks.SIXTY_FORTY)
    learner = learner_for(start, reward, 2, {"temperature": heat, "eos_tokens": ends})
    learner.train(batches(2))
    cluster, prompts = learner.rl_cluster, drinks.PROMPTS * 128
    output = cluster.generate(prompts, micro_batch_size=32)
    sequences = _Sequences(learner, output.text, rl_cluster.Mode.TRAIN)
    found = sequences.under_policy(), sequences.under_reference()
    assert found[0] != pytest.approx(found[1], abs=1e-3)
    tokens = [ids.tolist() for ids in output.tokens]
    # The first of the shortest, and of those that were cut short and so have no end.
    clean = [row for row, ids in enumerate(tokens) if PAD not in ids]
    rows = [pick(clean, key=lambda row: len(tokens[row])) for pick in (min, max)]
    assert [len(tokens[row]) == 4 for row in rows] == [False, True]
    for sums, model in zip(found, (cluster.actor_trainer.model, start), strict=True):
        ended = [logprob(model, prompts[rows[0]], [*tokens[rows[0]], end], heat) for end in ends]
        cut = logprob(model, prompts[rows[1]], tokens[rows[1]], heat)
        expected = [np.logaddexp.reduce(ended), float(cut)]
        assert [sums[row] for row in rows] == pytest.approx(expected, abs=1e-4)


def test_columns_metrics_evaluation_and_fresh_draws(start, client):
    seen = set()

    def score(prompts, completions, rubric):
        seen.update(zip(prompts, rubric, strict=True))
        return drinks.SIXTY_FORTY.function(completions)

    columns = {"prompt": "question", "rubric": "wanted"}
    reward = GroupReward(client, objective="win_rate", judges=Scorer(score), columns=columns)
    ordinary = {"advantage_estimator": "grpo", "beta": 0.04}
    learner = learner_for(
        start,
        reward,
        4,
        {"top_p": 0.95},
        {"mini_batch_size": 2, "train_micro_batch_size": 1},
        **ordinary,
    )
    log = log_of(learner)
    data = {"question": ["q", "r"], "wanted": ["hot", "cold"], "baseline_texts": ["tea"] * 2}
    learner.train(batches(4, **data), batches(1, **data))
    assert seen == {("q", "hot"), ("r", "cold")}
    for mode in ("train", "eval"):
        assert all(0.4 < rate < 0.5 for rate in log[mode, "baseline_win_rate"])
        assert log[mode, "failed_groups"][0] == 0
        assert 1 < log[mode, "effective_classes"][0] <= 2
    draws = {tuple(learner.rl_cluster.generate(drinks.PROMPTS[:1] * 16).text) for _ in range(3)}
    assert len(draws) == 3


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"advantage_estimator": "grpo"}, "\n  advantage_estimator"),
        ({"beta": 0.04}, "\n  beta"),
        ({"loss_agg_mode": "sequence-mean-token-mean"}, "\n  loss_agg_mode"),
        ({"rollout": {"top_k": 50}}, "\n  top_k"),
        ({"rollout": {"top_p": None}}, "would all be the same"),
    ],
    ids=str,
)
def test_a_setting_that_changes_the_objective_is_refused(start, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        learner_for(start, GroupReward(objective="nash_rs"), **settings)


def test_the_manual(start, tmp_path):
    with (
        judge_server() as judge,
        serving(judge_url=judge.url, judge_model="umpire", idle_warm_responses=0) as server,
    ):
        reader = Reader(tmp_path, str(server.client.base_url))
        reader.names |= {
            "cluster": cluster_for(start, 2),
            "dataset": batches(2, question=["q", "r"]),
        }
        reader.follow(pages("check-tunix")["trainers.md"])
    assert {asked.prompt for asked in judge.asked} == {"q", "r"}
