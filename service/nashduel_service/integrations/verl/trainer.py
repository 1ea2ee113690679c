"""Adds the group reward to whichever trainer verl's configuration chooses.

verl's reward functions see one rollout each, so the reward is added in the trainer, just before the
advantages. There, groups are whole and have their log-probabilities.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any
from unittest.mock import patch

import torch
import transfer_queue
from hydra.utils import instantiate
from tensordict import TensorDict
from verl.trainer.main_ppo import TaskRunnerV1
from verl.trainer.ppo.v1.trainer_base import TRAINER_REGISTRY, get_trainer_cls

from nashduel_service.integrations.groups.rollouts import Group, Rollout
from nashduel_service.integrations.verl import reward as adapter

_LOGPROBS = ("old_log_probs", "ref_log_prob")


class TaskRunner:
    """verl's controller, which is the only process that needs this package's trainer."""

    def run(self, config: Any) -> None:
        mode = config.trainer.v1.trainer_mode
        base = get_trainer_cls(mode)
        TRAINER_REGISTRY[mode] = type(base.__name__, (GroupRewards, base), {})
        TaskRunnerV1.__ray_actor_class__().run(config)


class GroupRewards:
    """A mixin for a `PPOTrainer`."""

    tokenizer: Any
    replay_buffer: Any
    train_dataset: Any
    val_dataset: Any

    def __init__(self, config: Any) -> None:
        self.group_reward = adapter.reward_from(instantiate(config.nashduel, _convert_="all"))
        super().__init__(config)  # type: ignore[call-arg]

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        reward, means = self.group_reward, adapter.Means()
        keys = _real_keys(batch)
        wanted = _LOGPROBS[: reward.needs_policy + reward.needs_reference]
        rewards = reward.score(self._groups(keys, batch.partition_id, wanted), means.log)
        metrics.update(means.result())

        scores = transfer_queue.kv_batch_get(keys, batch.partition_id, ["rm_scores"])["rm_scores"]
        scores = [row.clone() for row in scores.unbind()]
        for rows, found in zip(chain(*adapter.sessions_of(keys)), rewards, strict=True):
            for row in rows:
                # A group that has failed gets nothing, and so no advantage.
                scores[row][-1] += found or 0.0
        nested = torch.nested.as_nested_tensor(scores, layout=torch.jagged)
        fields = TensorDict({"rm_scores": nested}, batch_size=len(keys))
        transfer_queue.kv_batch_put(keys, batch.partition_id, fields)
        return super()._compute_advantage(batch, metrics)  # type: ignore[misc]

    def _validate(self) -> dict[str, float]:
        """verl clears each batch as it goes, so they are measured as they leave the buffer."""
        sample, means = self.replay_buffer.sample, adapter.Means()

        def measured(**options: Any) -> Any:
            batch, metrics = sample(**options)
            groups = self._groups(_real_keys(batch), batch.partition_id, ())
            self.group_reward.evaluate(groups, means.log)
            return batch, metrics

        with patch.object(self.replay_buffer, "sample", measured):
            found: dict[str, float] = super()._validate()  # type: ignore[misc]
        return found | means.result("val-core/")

    def _groups(self, keys: list[str], partition: str, logprobs: Sequence[str]) -> list[Group]:
        dataset = self.val_dataset if partition == "val" else self.train_dataset
        columns = [name for name in dataset[0] if name != "dummy_tensor"]
        fields = ["responses", "response_mask", *logprobs]
        data = transfer_queue.kv_batch_get(keys, partition, fields + columns)
        cells = {name: list(data[name]) for name in data.keys()}  # noqa: SIM118
        rows = []
        for row in range(len(keys)):
            generated = cells["response_mask"][row].bool()  # a tool's output is not the policy's
            sums = {name: cells[name][row][generated].double().sum().item() for name in logprobs}
            policy, reference = map(sums.get, _LOGPROBS)
            text = self.tokenizer.decode(cells["responses"][row], skip_special_tokens=True)
            own = adapter.columns_of({name: cells[name][row] for name in columns if name in cells})
            prompt = cells["raw_prompt"][row]
            rows.append(Rollout(prompt, text, int(generated.sum()), policy, reference, own))
        return [
            [adapter.rollout_of([rows[row] for row in session]) for session in group]
            for group in adapter.sessions_of(keys)
        ]


def _real_keys(batch: Any) -> list[str]:
    """Without the rows that verl adds to fill its workers' batches."""
    return [
        key for key, tag in zip(batch.keys, batch.tags, strict=True) if not tag.get("is_padding")
    ]
