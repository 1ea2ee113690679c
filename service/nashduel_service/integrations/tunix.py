"""A reward function for Tunix's GRPO learners. Importing it loads neither Tunix nor JAX."""

import math
import random
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any

from nashduel_service.errors import InputError
from nashduel_service.integrations.groups.reward import BaseGroupReward
from nashduel_service.integrations.groups.rollouts import Rollout, rows_of, split
from nashduel_service.integrations.groups.settings import (
    BY_LENGTH,
    GREEDY,
    OWN_PENALTY,
    SCALED,
    Rule,
    check_names,
    check_version,
    sampling,
    settings_in,
)

__all__ = ["GroupReward"]

_VERSION = "0.1.7"
_SUMS = ("token-mean", "seq-mean-token-sum", "sequence-mean-token-sum-norm")
_ALGORITHM = {
    "advantage_estimator": Rule(("drgrpo", "rloo"), SCALED),
    "loss_agg_mode": Rule(("sequence-mean-token-scale", *_SUMS), BY_LENGTH),
    "loss_algo": Rule(("grpo",), BY_LENGTH),
    "beta": Rule((0.0, None), OWN_PENALTY),
}
_ROLLOUT = {
    "top_p": sampling(1.0, None),
    "top_k": sampling(None, 0, -1),
    "rollout_vllm_sampling_kwargs": sampling({}),
}


@dataclass(eq=False)
class GroupReward(BaseGroupReward):
    __doc__ = f"""{BaseGroupReward.__doc__}
    For Tunix:

        reward = GroupReward(Client(url), objective="preference_matching")
        config = GRPOConfig(num_generations=16, **reward.settings())
        reward.attach(GRPOLearner(cluster, config, reward)).train(dataset)
    """

    _learner: Any = field(default=None, init=False, repr=False)

    def settings(self) -> dict[str, Any]:
        """The keywords for `GRPOConfig` that keep the objective, except those in `allow`."""
        return {k: rule.allowed[0] for k, rule in _ALGORITHM.items() if k not in self.allow}

    def attach(self, learner: Any) -> Any:
        """Check a learner's settings, and let the reward read its rollouts and write to its log.

        Tunix gives a reward function none of these.

        Args:
            learner: A `GRPOLearner`, or a subclass, that has this reward among its `reward_fns`.

        Returns:
            The learner.
        """
        import tunix
        from tunix.rl.rl_cluster import Mode

        if not any(function is self for function in learner.reward_manager.reward_fns):
            raise InputError("the learner does not have this reward among its reward_fns")
        if self.needs_policy:
            check_version("Tunix", tunix.__version__, _VERSION, self.allow)
        cluster = learner.rl_cluster
        rollout = cluster.get_rollout_config(Mode.TRAIN)
        if not rollout.temperature or (_is_vanilla(cluster) and rollout.top_p is None):
            raise InputError(f"the rollouts need a temperature and a top_p, or {GREEDY}")
        check_names(self.allow, [*_ALGORITHM, *_ROLLOUT])
        algorithm = {name: getattr(learner.algo_config, name) for name in _ALGORITHM}
        settings = settings_in(algorithm, _ALGORITHM) + settings_in(vars(rollout), _ROLLOUT)
        self.check(settings, "start from GRPOConfig(**reward.settings())")
        if not isinstance(cluster.generate, _Generate):
            cluster.generate = _Generate(cluster)
        self._learner = learner
        return learner

    def __call__(
        self, prompts: Sequence[str], completions: Sequence[str], mode: str, **columns: Any
    ) -> list[float]:
        """One reward a completion. A group that has failed gets zeros, and so no advantage.

        Args:
            prompts: One for each completion. The completions of a group are next to each other.
            completions: Their texts.
            mode: "train" or "eval", which Tunix passes.
            **columns: The data set's other columns, which Tunix passes too.
        """
        from tunix.rl.rl_cluster import Mode

        if self._learner is None:
            raise InputError("call reward.attach(learner) before training")
        cluster, count = self._learner.rl_cluster, len(completions)
        tokens: Sequence[int] = [0] * count
        policy: Sequence[float | None] = [None] * count
        reference = policy
        if self.needs_policy:
            sequences = _Sequences(self._learner, completions, Mode(mode))
            tokens, policy = sequences.lengths, sequences.under_policy()
            if self.needs_reference:
                reference = sequences.under_reference()
        cells = prompts, map(str, completions), tokens, policy, reference, rows_of(columns, count)
        rows = [Rollout(*row) for row in zip(*cells, strict=True)]

        def log(name: str, value: float) -> None:
            cluster.buffer_metrics({name: (value, fmean)}, mode=Mode(mode))

        rewards = self.score(split(rows, self._learner.algo_config.num_generations), log)
        return [0.0 if reward is None else reward for reward in rewards]


def _is_vanilla(cluster: Any) -> bool:
    return bool(cluster.cluster_config.rollout_engine == "vanilla")


class _Generate:
    """`RLCluster.generate`, which keeps its last output and gives each batch a new seed.

    Tunix's own sampler starts every batch from the same key. All steps would then share one draw of
    the noise, and the policy would fit that draw rather than the objective.
    """

    def __init__(self, cluster: Any) -> None:
        self.last = threading.local()  # training and evaluation generate on different threads
        self._cluster, self._generate, self._batches = cluster, cluster.generate, 0
        if _is_vanilla(cluster):
            cluster.rollout.generate = partial(self._reseeded, cluster.rollout.generate)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.last.output = self._generate(*arguments, **options)
        return self.last.output

    def _reseeded(self, generate: Any, prompts: Any, config: Any, **options: Any) -> Any:
        self._batches += 1
        # With the step too, so that a resumed run does not repeat its first seeds.
        seeds = random.Random(f"{config.seed} {self._cluster.global_steps} {self._batches}")
        return generate(prompts, replace(config, seed=seeds.getrandbits(31)), **options)


class _Sequences:
    """The log-probabilities of the last rollouts, at the trainer's temperature.

    Tunix drops the token that ended a response. It is put back, since without it a response would
    be credited with the probability of all that start with it.
    """

    def __init__(self, learner: Any, completions: Sequence[str], mode: Any) -> None:
        cluster = learner.rl_cluster
        output = getattr(cluster.generate.last, "output", None)
        if output is None or list(output.text) != list(completions):
            raise InputError(
                f"with {type(learner).__name__}, a response's log-probability cannot be computed; "
                'only objective="win_rate" without tau does without it'
            )
        config = cluster.get_rollout_config(mode)
        self._learner, self._width = learner, config.max_tokens_to_generate
        self._ends = list(config.eos_tokens or [cluster.rollout.eos_id()])
        self._prompts = output.left_padded_prompt_tokens
        self._tokens = [list(map(int, tokens)) for tokens in output.tokens]
        self._unended = [
            len(tokens) < self._width and not (tokens and tokens[-1] in self._ends)
            for tokens in self._tokens
        ]
        self.lengths = [len(t) + more for t, more in zip(self._tokens, self._unended, strict=True)]

    def under_policy(self) -> list[float]:
        cluster = self._learner.rl_cluster
        if not self._learner.should_sync_weights:
            from flax import nnx

            # This copy of the sampling weights is only refreshed by a sync, and there is none.
            cluster._anchor_policy_state = nnx.state(cluster.actor_trainer.model)
        return self._under(cluster.get_actor_per_token_logps)

    def under_reference(self) -> list[float]:
        return self._under(self._learner.rl_cluster.get_ref_per_token_logps)

    def _under(self, per_token: Any) -> list[float]:
        """Tunix does not say which end token was drawn, so the probabilities of all are added."""
        by_end = zip(*(self._ending_with(end, per_token) for end in self._ends), strict=True)
        return [
            _log_sum(sums) if unended else sums[0]
            for sums, unended in zip(by_end, self._unended, strict=True)
        ]

    def _ending_with(self, end: int, per_token: Any) -> list[float]:
        learner, rollout = self._learner, self._learner.rl_cluster.rollout
        pad, width = rollout.pad_id(), self._width
        rows = [[*tokens, end, *[pad] * width][:width] for tokens in self._tokens]
        padded = self._prompts.__array_namespace__().asarray(rows, dtype=self._prompts.dtype)
        batch = learner._compute_logps_micro_batch_size * learner.algo_config.num_generations
        found = per_token(self._prompts, padded, pad, rollout.eos_id(), micro_batch_size=batch)
        return [sum(row[:length]) for row, length in zip(found.tolist(), self.lengths, strict=True)]


def _log_sum(logprobs: Sequence[float]) -> float:
    top = max(logprobs)
    # Rounding can take a sum of probabilities past 1, which the service would refuse.
    return min(top + math.log(sum(math.exp(value - top) for value in logprobs)), 0.0)
