"""From groups of rollouts to their rewards and metrics.

The service computes the preference part of the reward, and the KL penalty is added here.
"""

import logging
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, cast, get_args

from nashduel_service.client import Prompt, ServiceError
from nashduel_service.client.schema import Failure, RewardResult
from nashduel_service.errors import InputError, quote
from nashduel_service.integrations.chats import as_text, as_texts
from nashduel_service.integrations.groups import metrics
from nashduel_service.integrations.groups.metrics import LogMetric
from nashduel_service.integrations.groups.rollouts import FIELDS, Group, field_of, prompt_row_of
from nashduel_service.integrations.groups.settings import Rule, Setting
from nashduel_service.integrations.judging import BaseReward, PromptRow, ResponseSet, Scorer

Objective = Literal["preference_matching", "nash_rs", "win_rate"]

# The options that only some objectives take.
_OBJECTIVES_OF: dict[str, tuple[Objective, ...]] = {
    "tau": ("nash_rs", "win_rate"),
    "opponents": ("nash_rs",),
    "log_alpha": ("preference_matching",),
    "length_penalty": ("preference_matching",),
    "prior": ("preference_matching",),
}
# A run that has had rewards before stops after this many batches in a row without any.
_MOST_EMPTY_BATCHES = 5

_log = logging.getLogger("nashduel_service.integrations")


@dataclass(eq=False)
class BaseGroupReward(BaseReward):
    """Rewards each group of completions by an `objective`, through a service.

    Args:
        client: For the service. It needs a judge, unless `judges` are given.
        objective: `preference_matching`, `nash_rs` or `win_rate`. Each converges to a different
            policy, so there is no default.
        judges: Callables that judge in place of the service's judge: a `Scorer`, a
            `PairwiseJudge`, or a list of them, which is a panel. A plain function is a `Scorer`.
        with_service_judge: Whether the service's judge joins that panel.
        tau: The game's KL penalty: by default the service's for `nash_rs`, and none for `win_rate`.
        opponents: For `nash_rs`, the data set's column that lists responses drawn from the
            reference.
        log_alpha: For `preference_matching`, the threshold of its conditional form.
        length_penalty: For `preference_matching`, the reward lost for each token.
        prior: For `preference_matching`, the votes added to each pair before the fit.
        calls_per_response: A pairwise judge's calls for each distinct text of a group. None
            compares all pairs in both orders.
        max_pairs: In place of that budget, the most pairs of a group that the service's judge
            compares, each in both orders.
        min_verdicts: A group fails if one of its completions has fewer.
        columns: The data set's column for any of `rubric`, `reference_answer` and
            `baseline_texts` that has another name, or None to ignore it. `prompt` names a column
            that the judge reads in place of the trainer's prompt.
        log_diversity: Whether the diversity of each group's texts is logged.
        allow: The trainer's settings that are accepted although they change the objective.
    """

    _: KW_ONLY
    objective: Objective
    tau: float | None = None
    opponents: str | None = None
    log_alpha: float | None = None
    length_penalty: float | None = None
    prior: float | None = None
    calls_per_response: float | None = 4
    max_pairs: int | None = None
    min_verdicts: int | None = None
    columns: Mapping[str, str | None] = field(default_factory=dict)
    log_diversity: bool = True
    allow: Collection[str] = ()
    _has_scored: bool = field(default=False, init=False, repr=False)
    _empty_batches: int = field(default=0, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.objective not in get_args(Objective):
            raise InputError(f"objective must be one of {', '.join(get_args(Objective))}")
        for option, takers in _OBJECTIVES_OF.items():
            if getattr(self, option) is not None and self.objective not in takers:
                raise InputError(f"{option} is for {' and '.join(takers)}, not {self.objective}")
        if self.tau is not None and not 0 <= self.tau < math.inf:
            raise InputError("tau must be finite, and at least 0")
        if self.calls_per_response is not None and not 1 <= self.calls_per_response < math.inf:
            raise InputError("calls_per_response must be at least 1, or None for all pairs")
        if self.max_pairs is not None:
            if self._local:
                raise InputError("max_pairs is for the service's judge; use calls_per_response")
            if self.calls_per_response not in (None, BaseGroupReward.calls_per_response):
                raise InputError("give calls_per_response or max_pairs, not both")
            self.calls_per_response = None
        if unknown := [name for name in self.columns if name not in FIELDS]:
            raise InputError(f"columns has {quote(unknown[0])}; its keys are {', '.join(FIELDS)}")
        if isinstance(self.allow, str):
            self.allow = [self.allow]

    @property
    def __name__(self) -> str:
        """What a trainer calls this reward in its log."""
        return self.objective

    @property
    def kl_coefficient(self) -> float:
        """The rewards of `nash_rs` come already divided by τ."""
        return 1.0 if self.objective == "nash_rs" else self.tau or 0.0

    @property
    def needs_reference(self) -> bool:
        return self.kl_coefficient > 0 or self.log_alpha is not None

    @property
    def needs_policy(self) -> bool:
        return self.needs_reference or self.objective == "preference_matching"

    @property
    def _has_own_rewards(self) -> bool:
        """Whether the only judge is a callable whose scores are logits."""
        match self._local:
            case [Scorer(votes=None | "margin")]:
                return not self.with_service_judge
        return False

    def check(self, settings: Iterable[Setting], remedy: str) -> None:
        """Raise an error that names every setting which would change the trained policy."""
        faults = [
            f"  {label} is {value!r}, not {rule.allowed[0]!r}: {rule.otherwise}"
            for name, label, value, rule in settings
            if value not in rule.allowed and name not in self.allow and self._enforces(rule)
        ]
        if faults:
            raise InputError(
                f"these settings would train for something other than {self.objective}; {remedy}, "
                "or keep one by naming it in the reward's `allow`\n" + "\n".join(faults)
            )

    def _enforces(self, rule: Rule) -> bool:
        if self.objective != "win_rate" or rule.kind == "always":
            return True
        return rule.kind == "loss" and self.needs_reference

    def score(self, groups: Sequence[Group], log: LogMetric) -> list[float | None]:
        """The rewards of a batch.

        Args:
            groups: Each prompt's rollouts. The groups may differ in size.
            log: Called with each metric of each group.

        Returns:
            One reward a rollout, in order. Every rollout of a group that has failed gets None, as
            does one that has nothing to be compared with.
        """
        prompt_rows = [prompt_row_of(group, self.columns, bool(self._local)) for group in groups]
        every = enumerate(map(self._response_set, groups, prompt_rows))
        sets = {index: responses for index, responses in every if len(responses.texts) > 1}
        baselines = self._baselines(groups, prompt_rows)
        # One pass, so that a scorer sees each text once.
        prompts, options = self._request([*sets.values(), *baselines], self.calls_per_response)
        found = self._rewards([groups[i] for i in sets], prompts[: len(sets)], options, log)
        self._log_baselines(baselines, prompts[len(sets) :], options, log)
        self._log_diversity(groups, prompt_rows, log)
        scored: dict[int, Sequence[float | None] | None] = dict(zip(sets, found, strict=True))
        return [x for i, group in enumerate(groups) for x in scored.get(i) or [None] * len(group)]

    def evaluate(self, groups: Sequence[Group], log: LogMetric) -> None:
        """Log the win rate against the baselines and the diversity, and compute no rewards."""
        prompt_rows = [prompt_row_of(group, self.columns, bool(self._local)) for group in groups]
        baselines = self._baselines(groups, prompt_rows)
        self._log_baselines(baselines, *self._request(baselines, self.calls_per_response), log)
        self._log_diversity(groups, prompt_rows, log)

    def _response_set(self, group: Group, prompt_row: PromptRow) -> ResponseSet:
        cell = group[0].columns.get(self.opponents or "")
        opponents = [] if isinstance(cell, str) else as_texts(cell)
        if self.opponents and not opponents:
            raise InputError(
                f"the data set's column {quote(self.opponents)} must give each prompt a list of "
                "responses drawn from the reference"
            )
        return ResponseSet(prompt_row, [row.text for row in group], opponents)

    def _baselines(
        self, groups: Sequence[Group], prompt_rows: Sequence[PromptRow]
    ) -> list[ResponseSet]:
        return [
            ResponseSet(prompt_row, [row.text for row in group], texts)
            for group, prompt_row in zip(groups, prompt_rows, strict=True)
            if (texts := as_texts(field_of(group, self.columns, "baseline_texts")))
        ]

    def _rewards(
        self,
        groups: Sequence[Group],
        prompts: Sequence[Prompt],
        options: Mapping[str, Any],
        log: LogMetric,
    ) -> list[list[float] | None]:
        if not groups:
            return []
        names = ["objective", "log_alpha", "length_penalty", "prior", "min_verdicts", "max_pairs"]
        names += ["tau"] if self.objective == "nash_rs" else []
        own = {name: value for name in names if (value := getattr(self, name)) is not None}
        answer = self.client.rewards(map(self._with_vectors, prompts, groups), **options, **own)
        rewards, causes = [], []
        for group, result in zip(groups, answer["results"], strict=True):
            rewards.append(None if "error" in result else self._penalised(group, result))
            if rewards[-1] is None:
                causes.append(_cause(result))
            metrics.record(log, [("failed_groups", rewards[-1] is None)])
            metrics.record(log, metrics.of_rollouts(group))
            if "error" not in result:
                metrics.record(log, metrics.of_rewards(result, len(group)))
        metrics.warn_of_refusals(answer["results"])
        self._check_progress(causes, len(groups))
        return rewards

    def _with_vectors(self, prompt: Prompt, group: Group) -> Prompt:
        vectors: Any = {}
        if self.objective != "win_rate" and not self.opponents:
            vectors["policy_logprobs"] = [_sendable(row.log_policy) for row in group]
            if self.needs_reference:
                vectors["reference_logprobs"] = [_sendable(row.log_reference) for row in group]
        if self.objective == "preference_matching" and self._has_own_rewards:
            # A fit to the preferences would recover them only while their margins are small.
            (scores,) = cast(list[list[float | None]], prompt["judge_scores"])
            vectors |= {} if None in scores else {"rewards": scores}
        if self.length_penalty:
            vectors["lengths"] = [row.tokens for row in group]
        return cast(Prompt, prompt | vectors)

    def _penalised(self, group: Group, result: RewardResult) -> list[float] | None:
        """None unless every member has a reward: a trainer would count a lone None as 0."""
        rewards = [
            reward - self.kl_coefficient * row.log_ratio
            for row, reward in zip(group, result["rewards"], strict=False)  # opponents come last
            if reward is not None and math.isfinite(row.log_ratio)
        ]
        return rewards if len(rewards) == len(group) else None

    def _check_progress(self, causes: Sequence[str], groups: int) -> None:
        """One bad group must not end a long run, but a run must not go on with no gradient."""
        self._empty_batches = self._empty_batches + 1 if len(causes) == groups else 0
        if self._empty_batches and not self._has_scored:
            raise InputError(f"no group of the first batch got rewards ({causes[0]})")
        if self._empty_batches >= _MOST_EMPTY_BATCHES:
            raise ServiceError(
                f"no group of {self._empty_batches} batches got rewards ({causes[0]})"
            )
        self._has_scored = True
        if causes:
            _log.warning("%d of %d groups got no rewards (%s)", len(causes), groups, causes[0])

    def _log_baselines(
        self,
        sets: Sequence[ResponseSet],
        prompts: Sequence[Prompt],
        options: Mapping[str, Any],
        log: LogMetric,
    ) -> None:
        if sets:
            metrics.record_or_warn(
                log,
                "the win rate against the baselines",
                lambda: self.client.preferences(prompts, **options),
                lambda place, result: metrics.of_baseline(result, len(sets[place].members)),
            )

    def _log_diversity(
        self, groups: Sequence[Group], prompt_rows: Sequence[PromptRow], log: LogMetric
    ) -> None:
        prompts: list[Prompt] = [
            {"prompt": as_text(prompt_row.prompt, "user"), "texts": [row.text for row in group]}
            for group, prompt_row in zip(groups, prompt_rows, strict=True)
            if len(group) > 1
        ]
        # These options call neither the service's judge nor its encoder.
        options: dict[str, Any] = {"same_answer": "words", "audit": False, "on_error": "report"}
        if prompts and self.log_diversity:
            metrics.record_or_warn(
                log,
                "the diversity",
                lambda: self.client.diversity(prompts, **options),
                lambda _, result: metrics.of_diversity(result),
            )


def _sendable(logprob: float | None) -> float | None:
    """JSON has no infinity. A null fails its own group, where an infinity would fail the batch."""
    return logprob if logprob is not None and math.isfinite(logprob) else None


def _cause(result: RewardResult | Failure) -> str:
    if "error" in result:
        return metrics.describe_failure(result)
    if result["rewards"][0] is None:
        judges = result.get("judges") or []
        if names := [quote(judge["name"]) for judge in judges if None in judge["win_rates"]]:
            return f"some of its texts got no answer from the judge {' or '.join(names)}"
        return "too few verdicts to rank its completions; see calls_per_response and min_verdicts"
    return "a log-probability is not finite"
