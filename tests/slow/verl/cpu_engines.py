"""The tiny model on a CPU, in place of verl's inference servers and its FSDP workers.

verl imports this through `VERL_USE_EXTERNAL_MODULES`, and it then replaces the trainers' set-up.
"""

from types import SimpleNamespace
from unittest.mock import Mock

import ray
import torch
import transfer_queue
from tensordict import TensorDict
from transformers import AutoModelForCausalLM, AutoTokenizer
from verl.experimental.reward_loop import RewardLoopManager
from verl.trainer.ppo.v1 import PPOTrainer
from verl.utils import tensordict_utils
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.rollout.replica import TokenOutput
from verl.workers.utils.losses import ppo_loss

from slow import drinks, llama


@ray.remote
class Server:
    def __init__(self, path):
        torch.manual_seed(0)
        self.model, self.step = AutoModelForCausalLM.from_pretrained(path), 0

    def load(self, weights, step):
        self.model.load_state_dict(weights)
        self.step = step

    @torch.no_grad()
    def generate(self, prompt_ids):
        ids, logprobs = [], []
        while len(ids) < 4 and self.model.config.eos_token_id not in ids:
            logits = self.model(torch.tensor([prompt_ids + ids])).logits[0, -1].log_softmax(-1)
            ids.append(torch.multinomial(logits.exp(), 1).item())
            logprobs.append(logits[ids[-1]].item())
        steps = dict.fromkeys(("min_global_steps", "max_global_steps"), self.step)
        return TokenOutput(token_ids=ids, log_probs=logprobs, extra_fields=steps)


class ServerClient:
    def __init__(self, server):
        self.server = server

    async def generate(self, prompt_ids, **_):
        return await self.server.generate.remote(prompt_ids)


class Workers:
    """The actor and the reference."""

    _dispatch_info = {"actor": [0]}  # noqa: RUF012

    def __init__(self, config):
        path = config.actor_rollout_ref.model.path
        self.model, self.reference = (AutoModelForCausalLM.from_pretrained(path) for _ in range(2))
        self.tokenizer = AutoTokenizer.from_pretrained(path)
        self.config = omega_conf_to_dataclass(config.actor_rollout_ref.actor)
        self.optimiser = torch.optim.Adam(self.model.parameters(), 1e-3, betas=(0.5, 0.99))
        steps = config.trainer.total_training_steps
        self.schedule = torch.optim.lr_scheduler.LinearLR(self.optimiser, 1, 0, steps)

    def compute_log_prob(self, batch, model=None):
        ids = transfer_queue.kv_batch_get(batch.keys, batch.partition_id, ["input_ids"])
        with torch.no_grad():
            found = _logprobs(model or self.model, ids["input_ids"])
        fields = TensorDict({"log_probs": found, "entropy": -found}, batch_size=len(batch))
        return transfer_queue.kv_batch_put(batch.keys, batch.partition_id, fields)

    def compute_ref_log_prob(self, batch):
        return self.compute_log_prob(batch, self.reference)

    def update_actor(self, batch):
        names = [
            "input_ids",
            "prompts",
            "responses",
            "response_mask",
            "old_log_probs",
            "advantages",
        ]
        data = transfer_queue.kv_batch_get(batch.keys, batch.partition_id, names)
        tokens = int(data["response_mask"].values().sum())
        sizes = {"dp_size": 1, "batch_num_tokens": tokens, "global_batch_size": len(batch)}
        tensordict_utils.assign_non_tensor(data, **sizes)
        self.optimiser.zero_grad()
        output = {"log_probs": _logprobs(self.model, data["input_ids"])}
        ppo_loss(self.config, output, data)[0].backward()
        self.optimiser.step()
        self.schedule.step()
        policy = llama.answer_logprobs(self.model, self.tokenizer).exp().ravel().tolist()
        return {"metrics": {"mfu": [0.0]} | {f"p{place}": [p] for place, p in enumerate(policy)}}


def _logprobs(model, ids):
    """At each place, that of the next token."""
    padded = ids.to_padded_tensor(0)
    every = model(padded).logits.log_softmax(-1).gather(2, padded.roll(-1, 1)[..., None])[..., 0]
    rows = [row[:length] for row, length in zip(every, ids.offsets().diff(), strict=True)]
    return torch.nested.as_nested_tensor(rows, layout=torch.jagged)


def set_up(trainer):
    config = trainer.config
    trainer._init_tokenizer()
    trainer._init_dataloader()
    trainer._init_dump_executor()
    trainer.actor_rollout_wg = trainer.ref_policy_wg = workers = Workers(config)
    trainer.ref_in_actor, trainer.global_steps = False, 0
    trainer.reward_loop_manager = RewardLoopManager(config)
    trainer.resource_pool_manager = SimpleNamespace(get_n_gpus=lambda: 1)
    trainer.replay_buffer.poll_interval = 0.02
    server = Server.remote(config.actor_rollout_ref.model.path)

    def update_weights(step):
        ray.get(server.load.remote(workers.model.state_dict(), step))

    trainer.checkpoint_manager = Mock(update_weights=update_weights)
    trainer.llm_server_manager = SimpleNamespace(get_client=lambda **_: ServerClient(server))


PPOTrainer._setup = set_up


def bonus(**_):
    """One of verl's own reward functions."""
    return 10.0


def needs_its_columns(prompts, completions, rubric, ground_truth, data_source):
    assert {prompt[0]["content"] for prompt in prompts} <= set(drinks.PROMPTS)
    assert {*rubric, *ground_truth, *data_source} == {"hot", "tea", "drinks"}
    return drinks.SIXTY_FORTY.function(completions)
