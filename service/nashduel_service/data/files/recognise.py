"""Finds a table's layout from its headers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nashduel_service.data.fields import FORMS
from nashduel_service.data.files.layouts import EXTRA, LAYOUTS, ROLES, TEXTS, Layout, plain
from nashduel_service.errors import InputError, quote

PROMPT_FIELDS = {*FORMS, "responses", "rewards", "policy_logprobs", "counts", "embeddings"}
"""Any of these marks a row as a whole prompt, unless a layout fits."""
_HEADERS_SHOWN = 20
_NEAREST_SHOWN = 2


class Match(NamedTuple):
    layout: Layout
    columns: dict[str, int]
    """The index of each role's column."""


class Vocabulary(dict[str, str]):
    """The columns that a user chose, for a model or a judge, with its own names for some roles.

    Those roles may hold lists. An `EXTRA` one is carried along if the table has it.
    """

    def __init__(self, chosen: Mapping[str, str], usual: Mapping[str, tuple[str, ...]]) -> None:
        super().__init__(chosen)
        self.usual = usual


def own_names(chosen: Mapping[str, str]) -> Mapping[str, tuple[str, ...]]:
    return chosen.usual if isinstance(chosen, Vocabulary) else {}


def check_roles(chosen: Mapping[str, str]) -> None:
    for role in _own(chosen) - ROLES.keys():
        raise InputError(f"{quote(role)} is not a role; the roles are {', '.join(ROLES)}")


def recognise(headers: Sequence[str], chosen: Mapping[str, str]) -> Match | None:
    """The first layout that has its columns, and a use for every column that the user chose."""
    candidates = _candidates(headers, chosen)
    extra = [role for role in candidates if role.startswith(EXTRA)]
    spoken = isinstance(chosen, Vocabulary) and PROMPT_FIELDS.isdisjoint(headers)
    for layout in (*LAYOUTS, TEXTS) if spoken else LAYOUTS:
        roles = [
            role for role in (*layout.optional, *layout.required, *extra) if role in candidates
        ]
        if chosen.keys() <= set(roles) and not layout.lacking(roles):
            return Match(layout, {role: _only(role, candidates[role], headers) for role in roles})
    return None


def unrecognised(rows: Sequence[Sequence[str]], chosen: Mapping[str, str]) -> InputError:
    """Say what the likeliest header among `rows` lacks."""
    headers = max(rows, key=lambda row: (len(_candidates(row, chosen)), len(row)), default=[])
    candidates = _candidates(headers, chosen)
    found = f"the columns are {', '.join(map(quote, headers[:_HEADERS_SHOWN])) or 'none'}"
    for role, name in chosen.items():
        if role not in candidates:
            use = f" for the role {role}" * (role in ROLES)
            return InputError(f"there is no column {quote(name)}{use}; {found}")
    usable = [
        layout
        for layout in LAYOUTS
        if _own(chosen) <= {*layout.required, *layout.optional} and layout.lacking(candidates)
    ]
    usable.sort(key=lambda layout: -len(candidates.keys() & layout.required))
    remedies = [
        f"for {layout.name} add "
        + " ".join(f"--column {role}=NAME" for role in layout.lacking(candidates))
        for layout in usable[:_NEAREST_SHOWN]
    ]
    if others := usable[_NEAREST_SHOWN:]:
        needs = (f"{layout.name} ({', '.join(layout.lacking(candidates))})" for layout in others)
        remedies.append(f"or name the roles of {', '.join(needs)}")
    remedies += ["a matrix needs its names in the header and the first column"] * (not chosen)
    if not TEXTS.lacking(candidates):
        remedies.append("or have its texts compared, with `nashduel judge`")
    remedy = "; ".join(remedies) or f"no layout has all of the roles {', '.join(chosen)}"
    return InputError(f"no layout fits: {found}; {remedy}")


def _own(chosen: Mapping[str, str]) -> set[str]:
    """The roles that are a layout's own."""
    return {role for role in chosen if not role.startswith(EXTRA)}


def _candidates(headers: Sequence[str], chosen: Mapping[str, str]) -> dict[str, list[int]]:
    """The columns that could play each role."""
    by_name: dict[str, list[int]] = {}
    for index, header in enumerate(headers):
        by_name.setdefault(plain(header), []).append(index)
    candidates = {}
    for role, name in chosen.items():
        exact = [index for index, header in enumerate(headers) if header == name]
        if columns := exact or by_name.get(plain(name)):
            candidates[role] = columns
    taken = [columns for role, columns in candidates.items() if role in ROLES]
    names = {**ROLES, **own_names(chosen)}
    for role in sorted(names.keys() - chosen.keys()):
        usual = (by_name.get(plain(name)) for name in names[role])
        if columns := next((found for found in usual if found and found not in taken), None):
            candidates[role] = columns
    return candidates


def _only(role: str, columns: list[int], headers: Sequence[str]) -> int:
    if len(columns) > 1:
        names = " and ".join(quote(headers[index]) for index in columns)
        raise InputError(f"columns {names} could each be the role {role}; rename one")
    return columns[0]
