"""`GroupReward`: the reward function that a TRL trainer calls on each batch of completions."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from nashduel_service.errors import InputError
from nashduel_service.integrations.chats import TextOrChat, as_text
from nashduel_service.integrations.groups.metrics import LogMetric
from nashduel_service.integrations.groups.reward import BaseGroupReward
from nashduel_service.integrations.groups.rollouts import Rollout, rows_of, split
from nashduel_service.integrations.trl.logprobs import Sequences, thinking_tokens
from nashduel_service.integrations.trl.processes import score_across
from nashduel_service.integrations.trl.settings import check_settings, settings_for


@dataclass(eq=False)
class GroupReward(BaseGroupReward):
    __doc__ = f"""{BaseGroupReward.__doc__}
    For TRL's GRPO and RLOO:

        reward = GroupReward(Client(url), objective="preference_matching")
        GRPOTrainer(model, reward, GRPOConfig(**reward.settings(GRPOConfig)), dataset).train()

    `group_size` is only for another caller, such as the asynchronous trainer.
    """

    _: KW_ONLY
    group_size: int | None = None

    def settings(self, config: type) -> dict[str, Any]:
        """The keywords for `GRPOConfig` or `RLOOConfig` that keep the objective.

        Args:
            config: One of those two classes.

        Returns:
            The settings whose defaults would train for something else, with the values to use.
            Those in `allow` are left out.
        """
        return settings_for(self, config)

    def __call__(
        self,
        prompts: Sequence[TextOrChat],
        completions: Sequence[TextOrChat],
        completion_ids: Sequence[Sequence[int]] | None = None,
        log_metric: LogMetric | None = None,
        **columns: Any,
    ) -> list[float | None]:
        """One reward a completion, or None for every completion of a group that has failed.

        Args:
            prompts: One for each completion, as a text or a list of chat messages. The completions
                of a group are next to each other.
            completions: Likewise.
            completion_ids: Each completion's tokens. A call by hand needs none.
            log_metric: The trainer's method for logging, which TRL passes.
            **columns: The data set's other columns, which TRL passes too.

        Returns:
            A list as long as `completions`.
        """
        # TRL does not pass its trainer, but `log_metric` is a bound method of it.
        trainer: Any = getattr(log_metric, "__self__", None)
        if hasattr(trainer, "num_generations_eval"):
            check_settings(self, trainer.args)
            training = trainer.model.training
            size = trainer.num_generations if training else trainer.num_generations_eval
        else:
            trainer, size = None, self._size_without_trainer()

        tokens = [()] * len(completions) if completion_ids is None else completion_ids
        rows = self._rows(trainer, prompts, completions, tokens, columns)
        score = partial(self.score, log=log_metric or (lambda name, value: None))
        # Every process has the same number of rows, so all take the same branch.
        if trainer is None or len(rows) % size == 0:
            return score(split(rows, size))
        from accelerate.utils import gather_object

        return score_across(rows, size, score, trainer.accelerator.process_index, gather_object)

    def _size_without_trainer(self) -> int:
        if self.needs_policy:
            raise InputError(
                f"{self.objective} needs log-probabilities here, so GRPOTrainer or RLOOTrainer "
                'must call it, with log_metric; only objective="win_rate" without tau needs none'
            )
        if self.group_size is None or self.group_size < 1:
            raise InputError("outside GRPOTrainer and RLOOTrainer, give the reward a group_size")
        return self.group_size

    def _rows(
        self,
        trainer: Any,
        prompts: Sequence[TextOrChat],
        completions: Sequence[TextOrChat],
        completion_ids: Sequence[Sequence[int]],
        columns: Mapping[str, Any],
    ) -> list[Rollout]:
        texts = [as_text(completion, "assistant") for completion in completions]
        policy: Sequence[float | None] = [None] * len(texts)
        reference = policy
        if self.needs_policy:
            skipped = []
            if self.objective == "preference_matching":
                # −log π pays for surprise, so thinking that no judge reads would turn into noise.
                skipped = list(map(partial(thinking_tokens, trainer), completions, completion_ids))
            sequences = Sequences(trainer, prompts, completion_ids, skipped)
            policy = sequences.under_policy()
            if self.needs_reference:
                reference = sequences.under_reference()
        # An environment belongs to one completion, and cannot be sent to another process.
        rows = rows_of({k: v for k, v in columns.items() if k != "environments"}, len(texts))
        cells = zip(prompts, texts, map(len, completion_ids), policy, reference, rows, strict=True)
        return [Rollout(*row) for row in cells]
