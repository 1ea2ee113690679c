"""Checks a trainer's version, and its settings that would change what the policy converges to."""

import re
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from nashduel_service.errors import InputError, quote

VERSION = "version"
"""The name in `allow` that skips the check of the trainer's version."""


class Rule(NamedTuple):
    allowed: tuple[Any, ...]
    """The first is the one to use."""
    otherwise: str
    """What goes wrong with any other value."""
    kind: Literal["sampling", "loss", "always"] = "loss"
    """`win_rate` accepts any `sampling` setting, and without `tau` any of the `loss` too."""


SCALED = "dividing by a standard deviation weights the groups unequally and turns noise into signal"
BY_LENGTH = "a response would count for less the longer it is"
ENTROPY_BONUS = "an entropy bonus is another objective"
PARTIAL_GROUP = "only part of a group would learn"
OWN_PENALTY = "the reward holds any KL penalty itself; give it `tau` or `log_alpha` for one"
GREEDY = "the responses of a group would all be the same"


def sampling(*allowed: Any) -> Rule:
    return Rule(allowed, "the responses would not be draws from the policy", "sampling")


class Setting(NamedTuple):
    name: str
    """As `allow` names it."""
    label: str
    """As the trainer's configuration does."""
    value: Any
    rule: Rule


def settings_in(
    values: Mapping[str, Any], rules: Mapping[str, Rule], label: str = "{}"
) -> list[Setting]:
    """The values that have a rule. `label` formats a name for messages."""
    ruled = [name for name in rules if name in values]
    return [Setting(name, label.format(name), values[name], rules[name]) for name in ruled]


def check_names(allow: Collection[str], known: Collection[str]) -> None:
    if unknown := sorted(set(allow) - {VERSION, *known}):
        names = ", ".join([*sorted(known), VERSION])
        raise InputError(f"allow names {quote(unknown[0])}, which is not one of {names}")


def check_version(trainer: str, found: str, checked: str, allow: Collection[str]) -> None:
    """Refuse a trainer whose version does not start with `checked`, such as "1.21"."""
    if not re.match(rf"{re.escape(checked)}\b", found) and VERSION not in allow:
        raise InputError(
            f"this reward uses private parts of {trainer} {checked}, and {trainer} {found} is "
            f"installed; install {checked}, or give the reward allow=[{VERSION!r}] to try this one"
        )
