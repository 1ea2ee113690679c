"""Checks that valid prompts have what a particular operation needs, such as a reference policy."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from nashduel_service.data.batch import ORIGINALS, Batch
from nashduel_service.data.validate import Faults, Validated
from nashduel_service.errors import quote
from nashduel_service.ragged import Flags
from nashduel_service.schemas.prompts import FORMS, POLICIES, SAMPLE_LISTS

Need = Callable[[Validated, Faults], None]
"""Flags the prompts that fall short, by their places in the input."""


@dataclass(frozen=True)
class Rule:
    """A `Need` with a fixed message. `broken` says which prompts lack it."""

    broken: Callable[[Validated], Flags]
    message: str
    field: str | None = None

    def __call__(self, prompts: Validated, faults: Faults) -> None:
        faults.flag(self.broken(prompts), lambda _: self.message, self.field, prompts.batch.index)

    def only(self, applies: Callable[[Validated], Flags]) -> "Rule":
        return replace(self, broken=lambda prompts: self.broken(prompts) & applies(prompts))


def require(prompts: Validated, needs: Iterable[Need], report: bool) -> Validated:
    """Refuse the prompts that miss a need or, under `report`, turn them into faults."""
    batch = prompts.batch
    ids = np.empty(len(batch) + len(prompts.faults), object)
    ids[batch.index] = batch.ids
    faults = Faults(ids, report, rows=prompts.rows)
    # Whatever the operation, texts that no judge will see must not pass for an absence of votes.
    needs = list(needs)
    if batch.texts and TAKES_SAMPLES not in needs:
        for rule in _TEXTS_ARE_USED:
            rule(prompts, faults)
    for need in needs:
        need(prompts, faults)
    if not faults.found:
        return prompts
    return prompts._replace(
        batch=batch.select(np.flatnonzero(~np.isin(batch.index, list(faults.found)))),
        faults=sorted([*prompts.faults, *faults.found.values()], key=attrgetter("prompt")),
    )


def unjudged(prompts: Validated) -> Flags:
    """Which prompts have no form of preferences."""
    if not len(prompts.unjudged):
        return np.zeros(len(prompts.batch), bool)
    return np.isin(prompts.batch.index, prompts.unjudged)


def distinct_names(prompts: Validated, faults: Faults) -> None:
    batch = prompts.batch
    originals = batch.numbers.get(ORIGINALS)
    if not originals:
        return
    owner, place = originals.segments.owner, originals.segments.place

    def describe(i: int) -> str:
        name = batch.responses.values[batch.responses.segments.starts[owner[i]] + place[i]]
        return f"{quote(name)} appears twice; names must differ"

    faults.flag(originals.values != place, describe, "responses[{}]", batch.index[owner], place)


def vector(name: str, purpose: str) -> Rule:
    """A rule that the policy `name` is given, in any of its fields. `purpose` says why."""
    alternatives = POLICIES[name]
    message = (
        f"is missing, and {purpose}; give {' or '.join(alternatives)} (for a file, --responses)"
    )
    return Rule(lambda prompts: ~prompts.batch.has(*alternatives), message, name)


def _has_votes(batch: Batch) -> Flags:
    return batch.voted | batch.has("probabilities")


def _only_for_diversity(name: str) -> Rule:
    return Rule(
        lambda prompts: prompts.batch.has_text(name), "is only for diversity; remove it", name
    )


_FORMS = ", ".join(FORMS)
_TEXTS_ARE_USED = (
    Rule(
        lambda prompts: unjudged(prompts) & prompts.batch.has_texts,
        "there is no judge for them here; give preferences, as from `nashduel judge` or "
        "/v1/preferences, or serve with --model or --judge-url",
        "texts",
    ),
    Rule(
        lambda prompts: _has_votes(prompts.batch) & prompts.batch.has_texts,
        f"give exactly one of {_FORMS}; found 2. Only diversity and plan take texts beside votes",
    ),
    *map(_only_for_diversity, SAMPLE_LISTS),
)
TAKES_SAMPLES = Rule(lambda prompts: np.zeros(len(prompts.batch), bool), "")
"""Among the needs, it allows samples, texts with no judge, and texts beside votes."""
PREFERENCES = Rule(unjudged, f"there are no preferences; give exactly one of {_FORMS}")
PREFERENCES_OR_REWARDS = Rule(
    lambda prompts: unjudged(prompts) & ~prompts.batch.has("rewards"),
    f"give a reward model's rewards, or exactly one of {_FORMS}",
)
