"""The settings of `GRPOConfig` and `RLOOConfig` that would change the objective."""

import sys
from dataclasses import fields
from typing import Any

from nashduel_service.integrations.groups.reward import BaseGroupReward
from nashduel_service.integrations.groups.settings import (
    BY_LENGTH,
    ENTROPY_BONUS,
    GREEDY,
    OWN_PENALTY,
    PARTIAL_GROUP,
    SCALED,
    Rule,
    check_names,
    check_version,
    sampling,
    settings_in,
)

_VERSION = "1.21"
# The reward holds the KL penalty itself. GRPO's own is taken a token at a time and ignores
# what a token leads to, so it is not that of the sequences. But with 0, TRL loads no reference.
_KEEP_REFERENCE = 1e-9
_SAMPLING = {
    "top_p": sampling(1.0, None),
    "top_k": sampling(0, -1, None),
    "min_p": sampling(None, 0.0),
    "repetition_penalty": sampling(1.0, None),
}
_GENERATION = _SAMPLING | {
    "do_sample": Rule((True,), GREEDY, "always"),
    "num_beams": sampling(1),
    "typical_p": sampling(1.0),
    "presence_penalty": sampling(0.0),
    "frequency_penalty": sampling(0.0),
}
# The `generation_kwargs` that only say where a response ends, or how it is computed. Most others
# change what is drawn, and new ones keep coming, so they must be unset.
_HARMLESS = {
    *("max_new_tokens", "max_tokens", "max_length", "stop", "stop_strings", "stop_token_ids"),
    *("eos_token_id", "bos_token_id", "pad_token_id", "skip_special_tokens", "detokenize"),
    *("use_cache", "cache_implementation", "cache_config", "compile_config", "prefill_chunk_size"),
}
_UNSET = Rule((None, 0), "the responses might not be draws from the policy", "sampling")
_RULES = _SAMPLING | {
    "scale_rewards": Rule(("none",), SCALED),
    "multi_objective_aggregation": Rule(("sum_then_normalize",), SCALED),
    "normalize_advantages": Rule((False,), SCALED),
    "loss_type": Rule(("dr_grpo", "dapo", "cispo"), "responses would be weighted unequally"),
    "importance_sampling_level": Rule(("token",), BY_LENGTH),
    "top_entropy_quantile": Rule((1.0,), "only some tokens would learn"),
    "mask_truncated_completions": Rule((False,), PARTIAL_GROUP),
    "off_policy_mask_threshold": Rule((None,), PARTIAL_GROUP),
    "vllm_structured_outputs_regex": sampling(None),
    "reward_clip_range": Rule((None,), "clipping changes the differences between rewards"),
    "entropy_coef": Rule((0.0,), ENTROPY_BONUS),
    "use_adaptive_entropy": Rule((False,), ENTROPY_BONUS),
    "disable_dropout": sampling(True),
}


def settings_for(reward: BaseGroupReward, config: Any) -> dict[str, Any]:
    """The keyword arguments that override the unsuitable defaults of the config class."""
    _check_version(reward)
    best = {name: rule.allowed[0] for name, rule in rules_for(reward).items()}
    return {
        field.name: best[field.name]
        for field in fields(config)
        if field.name in best.keys() - reward.allow and field.default != best[field.name]
    }


def check_settings(reward: BaseGroupReward, config: Any) -> None:
    _check_version(reward)
    rules, given = rules_for(reward), config.generation_kwargs or {}
    generation = {name: _UNSET for name in given if name not in _HARMLESS} | _GENERATION
    generation["temperature"] = Rule(
        (config.temperature,), "set the trainer's own `temperature`", "sampling"
    )
    check_names(reward.allow, {"sync_ref_model", *rules, *generation})
    settings = settings_in(vars(config), rules)
    settings += settings_in(given, generation, "generation_kwargs[{!r}]")
    reward.check(settings, f"start from **reward.settings({type(config).__name__})")


def rules_for(reward: BaseGroupReward) -> dict[str, Rule]:
    if not reward.needs_reference:
        return _RULES | {"beta": Rule((0.0, _KEEP_REFERENCE), OWN_PENALTY)}
    penalty = "the reward holds any KL penalty itself, and this value only loads the reference"
    return _RULES | {
        "beta": Rule((_KEEP_REFERENCE,), penalty),
        "sync_ref_model": Rule((False,), "the reference would move"),
    }


def _check_version(reward: BaseGroupReward) -> None:
    """Only the log-probabilities come from private methods."""
    if reward.needs_policy and (trl := sys.modules.get("trl")):
        check_version("TRL", trl.__version__, _VERSION, reward.allow)
