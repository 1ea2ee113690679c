"""What is trained for: the service's part of the reward, and the KL penalty that completes it."""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

from nashduel_service.errors import InputError

Name = Literal["preference_matching", "nash_rs", "win_rate"]

_OWNERS: dict[str, tuple[Name, ...]] = {
    "tau": ("nash_rs", "win_rate"),
    "opponents": ("nash_rs",),
    "log_alpha": ("preference_matching",),
    "length_penalty": ("preference_matching",),
    "prior": ("preference_matching",),
}


@dataclass(kw_only=True, eq=False)
class Objective:
    objective: Name
    """Each ends at another policy, so there is no default."""
    tau: float | None = None
    """The game's KL penalty: by default the service's for `nash_rs`, and none for `win_rate`."""
    opponents: str | None = None
    """For `nash_rs`, the data set's column that lists responses drawn from the reference."""
    log_alpha: float | None = None
    """For `preference_matching`, the threshold of its conditional form."""
    length_penalty: float | None = None
    """For `preference_matching`, the reward lost for each token."""
    prior: float | None = None
    """For `preference_matching`, the votes added to each pair before the fit."""
    min_verdicts: int | None = None
    """A group fails if one of its completions has fewer."""
    max_pairs: int | None = None
    """The most pairs of a group that the judge compares."""

    def __post_init__(self) -> None:
        if self.objective not in get_args(Name):
            raise InputError(f"objective must be one of {', '.join(get_args(Name))}")
        for option, owners in _OWNERS.items():
            if getattr(self, option) is not None and self.objective not in owners:
                raise InputError(f"{option} is for {' and '.join(owners)}, not {self.objective}")
        if self.tau is not None and not 0 <= self.tau < math.inf:
            raise InputError("tau must be finite, and at least 0")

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

    def _request(self) -> dict[str, Any]:
        names = ["objective", "log_alpha", "length_penalty", "prior", "min_verdicts", "max_pairs"]
        if self.objective == "nash_rs":
            names.append("tau")
        return {name: value for name in names if (value := getattr(self, name)) is not None}
