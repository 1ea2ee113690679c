"""Holds valid prompts to what one operation needs of them."""

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from nashduel_service.data import fields
from nashduel_service.data.validate import Validated
from nashduel_service.errors import Fault, InputError
from nashduel_service.ragged import Flags


class Need(NamedTuple):
    """A prompt must have one of these fields."""

    choices: tuple[str, ...]
    message: str
    field: str | None = None


PREFERENCES = Need(fields.FORMS, f"give exactly one of {', '.join(fields.FORMS)}; found 0")


def require(prompts: Validated, needs: Iterable[Need], report: bool) -> Validated:
    """Refuse the prompts that miss a need or, under `report`, turn them into faults."""
    for need in needs:
        met = _meets(prompts, need)
        if met.all():
            continue
        batch, lacking = prompts.batch, (~met).nonzero()[0]
        faults = [
            Fault(need.message, need.field, int(batch.index[i]), batch.ids[i])
            for i in (lacking if report else lacking[:1])
        ]
        if not report:
            raise InputError(faults[0])
        prompts = prompts._replace(
            batch=batch.select(met.nonzero()[0]),
            faults=sorted(prompts.faults + faults, key=attrgetter("prompt")),
        )
    return prompts


def _meets(prompts: Validated, need: Need) -> Flags:
    met = prompts.batch.has(*need.choices)
    if not set(need.choices).isdisjoint(fields.FORMS):
        met |= ~np.isin(prompts.batch.index, prompts.unjudged) if len(prompts.unjudged) else True
    return met
