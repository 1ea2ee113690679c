"""verl's configuration and batches, as the group reward needs them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import reduce
from statistics import fmean
from typing import Any

from nashduel_service.client import Client
from nashduel_service.errors import InputError, quote
from nashduel_service.integrations.groups.reward import BaseGroupReward
from nashduel_service.integrations.groups.rollouts import Rollout
from nashduel_service.integrations.groups.settings import (
    BY_LENGTH,
    ENTROPY_BONUS,
    GREEDY,
    OWN_PENALTY,
    PARTIAL_GROUP,
    SCALED,
    Rule,
    check_names,
    sampling,
    settings_in,
)

_ACTOR, _ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
_SCALING, _KL_COEFFICIENT = "algorithm.norm_adv_by_std_in_grpo", "algorithm.kl_ctrl.kl_coef"
_SUMS = ("token-mean", "token-sum", "seq-mean-token-sum", "seq-mean-token-sum-norm")
_RULES = {
    "algorithm.adv_estimator": Rule(
        ("grpo", "rloo", "rloo_vectorized"), "rewards are only comparable within a group", "always"
    ),
    _SCALING: Rule((False,), SCALED),
    _KL_COEFFICIENT: Rule((0,), OWN_PENALTY),
    "algorithm.filter_groups.enable": Rule(
        (False, None), "groups are filtered before they have their rewards", "always"
    ),
    "algorithm.rollout_correction.rollout_rs": Rule((None,), PARTIAL_GROUP),
    f"{_ACTOR}.loss_agg_mode": Rule(_SUMS, BY_LENGTH),
    f"{_ACTOR}.policy_loss.loss_mode": Rule(
        ("vanilla", "cispo", "bypass_mode"), "responses or tokens would be weighted unequally"
    ),
    f"{_ACTOR}.entropy_coeff": Rule((0,), ENTROPY_BONUS),
    f"{_ACTOR}.use_kl_loss": Rule((False,), OWN_PENALTY),
    f"{_ROLLOUT}.top_p": sampling(1),
    f"{_ROLLOUT}.top_k": sampling(-1, 0),
    f"{_ROLLOUT}.ignore_eos": sampling(False),
}


def reward_from(options: Mapping[str, Any]) -> BaseGroupReward:
    """The reward that the configuration's `nashduel` section describes."""
    known = [field.name for field in fields(BaseGroupReward) if field.init] + ["url"]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"nashduel has no option {quote(unknown[0])}; it has {', '.join(known)}")
    if "objective" not in options or ("url" in options) == ("client" in options):
        raise InputError("give +nashduel.objective, and +nashduel.url or else a +nashduel.client")
    rest = dict(options)
    if "url" in rest:
        rest["client"] = Client(rest.pop("url"))
    return BaseGroupReward(**rest)


def prepare_config(reward: BaseGroupReward, config: Any) -> None:
    """Check verl's configuration, and set in it what the reward needs of verl."""
    _check(reward, config)
    algorithm, own = config.algorithm, config.reward.custom_reward_function
    if reward.needs_reference and not algorithm.use_kl_in_reward:
        algorithm.use_kl_in_reward = True  # with no coefficient, this only loads the reference
        algorithm.kl_ctrl.type, algorithm.kl_ctrl.kl_coef = "fixed", 0.0
    if not (own.path or config.reward.reward_model.enable):
        own.path, own.name = f"pkg://{__name__}", no_score.__name__


def _check(reward: BaseGroupReward, config: Any) -> None:
    check_names(reward.allow, _RULES)

    def value(path: str) -> Any:
        return reduce(lambda node, key: (node or {}).get(key), path.split("."), config)

    if value(f"{_ROLLOUT}.n") < 2:
        raise InputError(f"{_ROLLOUT}.n is the size of a group, and must be at least 2")
    if not value(f"{_ROLLOUT}.temperature"):
        raise InputError(f"{_ROLLOUT}.temperature must be above 0, or {GREEDY}")
    if not value("trainer.use_v1"):
        raise InputError("verl's legacy trainer cannot take a group reward; remove trainer.use_v1")
    unused = {
        _KL_COEFFICIENT: not value("algorithm.use_kl_in_reward"),
        _SCALING: value("algorithm.adv_estimator") != "grpo",
    }
    values = {path: value(path) for path in _RULES if not unused.get(path)}
    reward.check(settings_in(values, _RULES), "override them")


def sessions_of(keys: Sequence[str]) -> list[list[list[int]]]:
    """The rows of each rollout of each group, in order.

    verl names a row `{prompt's uid}_{rollout}_{output}`, and shuffles the rows to balance its
    workers. An agent's rollout can have several outputs.
    """
    groups: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    parts = [key.rsplit("_", 2) for key in keys]
    for uid, session, _, row in sorted((u, int(s), int(o), r) for r, (u, s, o) in enumerate(parts)):
        groups[uid][session].append(row)
    return [list(sessions.values()) for sessions in groups.values()]


def rollout_of(outputs: Sequence[Rollout]) -> Rollout:
    """The judge reads a rollout's last output, and its log-probability covers them all."""

    def total(name: str) -> Any:
        values = [getattr(output, name) for output in outputs]
        return None if None in values else sum(values)

    return outputs[-1]._replace(**{n: total(n) for n in ("tokens", "log_policy", "log_reference")})


def columns_of(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row's columns, with the fields of `extra_info` and `reward_model` among them."""
    return {**(row.get("reward_model") or {}), **(row.get("extra_info") or {}), **row}


class Means:
    """Collects each group's metrics, since verl takes one value a step."""

    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)

    def log(self, name: str, value: float) -> None:
        self._values[name].append(value)

    def result(self, prefix: str = "") -> dict[str, float]:
        return {prefix + name: fmean(values) for name, values in self._values.items()}


def no_score(**_: Any) -> dict[str, float]:
    """verl's reward for each rollout by itself, where the user has none to add to the group's."""
    return {"score": 0.0}
