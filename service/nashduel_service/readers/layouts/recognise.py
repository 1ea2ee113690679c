"""The layouts that a table can have, and how one is recognised from the headers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nashduel_service.data.batch import RawBatch
from nashduel_service.data.plan_keys import ID_COLUMN
from nashduel_service.errors import InputError, quote
from nashduel_service.readers.layouts import identity, pairs, plans, responses, samples
from nashduel_service.readers.layouts.cells import Cells
from nashduel_service.readers.layouts.labelling_tools import without_mturk_prefix
from nashduel_service.readers.layouts.nested import Path, split_path
from nashduel_service.readers.layouts.pairs import read_counts, read_votes
from nashduel_service.readers.layouts.responses import read_ballots
from nashduel_service.readers.layouts.roles import (
    EXTRA,
    FOR_THE_JUDGE,
    PEOPLE,
    RESPONSE_FIELDS,
    ROLES,
    SAMPLE_HEADERS,
    SAMPLE_LIST_HEADERS,
    TEXT_HEADERS,
    Selection,
    plain,
)
from nashduel_service.readers.layouts.shapes import SHAPES, Shape
from nashduel_service.readers.layouts.suspects import suspect, suspect_beside_samples
from nashduel_service.schemas.prompts import FIELD_TYPES, FORMS, SAMPLE_LISTS

_NAMES = ("name_a", "name_b")
_OF_PAIRS = ("weight", "ranking", *_NAMES)
PROMPT_FIELDS = {
    *FORMS,
    *("responses", "rewards", "policy_logprobs", "counts", "embeddings", "judge_scores"),
}
"""Any of these marks a row as a whole prompt, unless a layout fits."""
_HEADERS_SHOWN = 20
_NEAREST_SHOWN = 2


@dataclass(frozen=True)
class Layout:
    """A kind of table: the roles that its columns play, and the function that reads its rows."""

    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    """Besides the prompt, which every layout may have."""
    read: Callable[[Cells], RawBatch]
    any_of: tuple[str, ...] = ()
    """Optional roles, of which it needs at least one."""

    def lacking(self, roles: Collection[str]) -> list[str]:
        """The roles that the layout needs beyond these."""
        short = self.any_of[:1] if set(self.any_of).isdisjoint(roles) else ()
        return [role for role in (*self.required, *short) if role not in roles]

    @property
    def is_of_pairs(self) -> bool:
        return "response" not in self.required

    def is_countable(self, roles: Collection[str]) -> bool:
        """Whether equal rows can be one row with more weight."""
        return "weight" in self.optional and "ranking" not in roles


class LayoutMatch(NamedTuple):
    """A layout, and which column of a table plays each of its roles."""

    layout: Layout
    columns: dict[str, int]
    """The index of each role's column, with the prompt's further columns and the suspect ones."""
    texts: frozenset[str]
    """The roles that hold responses' texts."""
    paths: Mapping[str, Path] = {}
    """For each role that is a nested field or may be a list, the way to it from its column."""
    shape: Shape | None = None
    selection: Selection = Selection()

    @property
    def for_a_judge(self) -> bool:
        """Whether only the texts are read, and not the verdicts."""
        return self.layout.read is responses.read_texts


RESPONSES = Layout(
    "responses",
    ("response",),
    tuple(RESPONSE_FIELDS),
    responses.read_responses,
    any_of=tuple(role for role in RESPONSE_FIELDS if role != "length"),
)


TEXTS = Layout("texts", ("response",), (), responses.read_texts)
"""It holds no preferences, so it is tried last, and only for a model or a judge."""


SAMPLES = Layout("samples", ("response",), ("reward",), samples.read_samples)
"""It is tried only for the operations that take samples."""


PLAN = Layout("plan", ("a", "b", "winner"), _NAMES, read_votes)
"""A filled-in plan, which is known by its column of ids."""


# A plan can start from these, which have no preferences.
_UNVOTED = (
    Layout("unlabelled pairs", ("a", "b"), _NAMES, responses.read_unvoted),
    Layout("unlabelled responses", ("response",), ("name_response",), responses.read_unvoted),
)


JUDGE_OUTPUT = Layout(
    "judge output", ("a", "b", "probability"), ("weight", *_NAMES), pairs.read_judgements
)
LAYOUTS = (
    Layout("votes", ("a", "b", "winner"), ("weight", *_NAMES), read_votes),
    Layout("counts", ("a", "b", "wins_a", "wins_b"), ("ties", *_NAMES), read_counts),
    JUDGE_OUTPUT,
    Layout("ranked pairs", ("a", "b", "rank_a", "rank_b"), _OF_PAIRS, pairs.read_scored_pairs),
    Layout("scored pairs", ("a", "b", "score_a", "score_b"), _OF_PAIRS, pairs.read_scored_pairs),
    Layout(
        "chosen and rejected",
        ("chosen", "rejected"),
        ("weight", "probability", "name_chosen", "name_rejected"),
        pairs.read_choices,
    ),
    Layout("rankings", ("labeller", "response", "rank"), ("name_response",), read_ballots),
    Layout("ratings", ("labeller", "response", "score"), ("name_response",), read_ballots),
    RESPONSES,
)
# These need no labeller, so they are tried only where it is known what makes one ranking.
_LISTS = (
    Layout("rankings", ("response", "rank"), ("name_response",), responses.read_lists),
    Layout("ratings", ("response", "score"), ("name_response",), responses.read_lists),
)
_ONE_RATER = Layout("ratings", ("response", "score"), ("name_response",), responses.read_one_rater)


def recognise(headers: Sequence[str], selection: Selection) -> LayoutMatch | None:
    """How to read a table: by its own headers, as a published shape, or as texts alone."""
    if selection.as_it_is:
        columns = {f"{EXTRA}{index}": index for index, name in enumerate(headers) if name}
        return LayoutMatch(TEXTS, columns, frozenset(columns)) if len(columns) > 1 else None
    own = without_mturk_prefix(headers)
    if plain(ID_COLUMN) in map(plain, _in_use(own, selection).values()):
        return _match_fields(own, plans.selection_for(own, selection), (PLAN,))
    match = _match_preferences(headers, selection)
    if selection.purpose == "plan" and not match and PROMPT_FIELDS.isdisjoint(headers):
        listed = _match_samples(headers, selection)
        if listed and samples.is_list(headers[listed.columns["response"]]):
            return listed
        return _match_fields(headers, selection, _UNVOTED) or listed
    if selection.takes_samples and (not match or _has_texts_alone(match)):
        return _match_samples(headers, selection) or match
    return match


def _has_texts_alone(match: LayoutMatch) -> bool:
    """Whether a table has neither preferences nor a policy."""
    policy = {"policy", "policy_logprob", "count"}
    return match.layout.required == ("response",) and policy.isdisjoint(match.columns)


def _match_samples(headers: Sequence[str], selection: Selection) -> LayoutMatch | None:
    """Rows of samples, unless they are whole prompts, with fields that only those can have."""
    usual = {**selection.usual, "response": (*SAMPLE_HEADERS, *SAMPLE_LIST_HEADERS)}
    match = _match_fields(headers, replace(selection, usual=usual), (SAMPLES,))
    if not match or "response" in selection.named:
        return match
    own, used = headers[match.columns["response"]], {*_in_use(headers, selection).values()}
    fields = (used & {*PROMPT_FIELDS, *SAMPLE_LISTS, "policy"}) - {own}
    # A trainer's log has `rewards` beside its `completions`.
    fields -= {"rewards"} if own not in FIELD_TYPES else set()
    if fields and not selection.names_a_role:
        return None
    taken = {headers[index] for role, index in match.columns.items() if role in ROLES}
    samples.check_one_column(own, [name for name in headers if name in used - taken])
    return match


def _match_preferences(headers: Sequence[str], selection: Selection) -> LayoutMatch | None:
    match = _match_fields(headers, selection, LAYOUTS)
    if not PROMPT_FIELDS.isdisjoint(headers) or (match and "winner" not in selection.named):
        return match
    in_use, found = list(_in_use(headers, selection).values()), _candidates(headers, selection)
    for shape in SHAPES:
        # A shape says nothing of another column's values.
        own = shape.roles.get("winner", "")
        if plain(selection.named.get("winner", own)) != plain(own):
            continue
        layouts = (*LAYOUTS, _ONE_RATER) if shape.one_rater else LAYOUTS
        filled = shape.fill(selection, in_use, found)
        if filled and (shaped := _match_fields(headers, filled, layouts)):
            return shaped._replace(shape=shape)
    if not match and selection.needs_texts:
        return _match_fields(headers, selection, (TEXTS,))
    return match


def _match_fields(
    headers: Sequence[str], selection: Selection, layouts: Sequence[Layout]
) -> LayoutMatch | None:
    """Match with each nested field that is named as one more column, in place of its own."""
    names = dict.fromkeys([*selection.named.values(), *selection.prompt])
    fields = {name: root for name in names if (root := _root(name, headers)) is not None}
    # A column such as `messages` can hold both the prompt and, at its end, a response.
    whole = [headers[root] for name, root in fields.items() if "[" not in name]
    if selection.named.get("response") in fields:
        layouts = (*layouts, *_LISTS)
    every, roots = [*headers, *fields], [*range(len(headers)), *fields.values()]
    match = _match(every, replace(selection, ignored=(*selection.ignored, *whole)), layouts)
    if not match:
        return None
    paths = {
        role: (headers[roots[index]], *split_path(every[index])[1:])
        for role, index in match.columns.items()
        if index >= len(headers)
    }
    if "winner" in selection.named:
        paths.setdefault("winner", (every[match.columns["winner"]],))
    columns = {role: roots[index] for role, index in match.columns.items()}
    return match._replace(columns=columns, paths=paths)


def _root(name: str, headers: Sequence[str]) -> int | None:
    """The column that holds a nested field, unless `name` is a column itself."""
    return None if _find(name, headers) else next(iter(_find(split_path(name)[0], headers)), None)


def _match(
    headers: Sequence[str], selection: Selection, layouts: Sequence[Layout]
) -> LayoutMatch | None:
    """The first layout that finds all its required columns and uses all that the user named."""
    candidates = _candidates(headers, selection)
    if not all(_find(name, headers) for name in selection.prompt):
        return None
    extra = [role for role in candidates if role.startswith(EXTRA)]
    extra += (x for x in FOR_THE_JUDGE if x in selection.named or selection.purpose == "judge")
    has_prompt_fields = not PROMPT_FIELDS.isdisjoint(headers)
    if has_prompt_fields and "response" not in selection.named and "response" in candidates:
        # A whole prompt's row may carry one of its completions along.
        candidates = {k: v for k, v in candidates.items() if plain(headers[v[0]]) != "completion"}
    for layout in layouts:
        roles = [
            role for role in (*layout.required, *layout.optional, *extra) if role in candidates
        ]
        if "labeller" in selection.named.keys() & candidates and layout.is_of_pairs:
            roles.append("labeller")
        if selection.named.keys() <= set(roles) and not layout.lacking(roles):
            columns = {role: _only(role, candidates[role], headers) for role in roles}
            return _complete(layout, columns, headers, selection)
    return None


def _complete(
    layout: Layout, columns: dict[str, int], headers: Sequence[str], selection: Selection
) -> LayoutMatch:
    """Add the prompt's columns to a layout's own, and those that could change the answer."""
    texts = _text_roles(layout, columns, headers, selection)
    for side in TEXT_HEADERS:
        if side not in texts and f"name_{side}" not in selection.named:
            columns.pop(f"name_{side}", None)
    lists_samples = layout is SAMPLES and samples.is_list(headers[columns["response"]])
    if lists_samples and "reward" not in selection.named:
        columns.pop("reward", None)
    wants_labeller = selection.reads_labellers or layout is PLAN
    if wants_labeller and (layout.is_of_pairs or "labeller" in columns):
        _find_labeller(columns, headers, selection)

    # A leaderboard's cluster may be a part of the prompt as well.
    taken = {index for role, index in columns.items() if role in ROLES}
    free = {i: name for i, name in _in_use(headers, selection).items() if i not in taken}
    if layout is PLAN:
        free = {index: name for index, name in free.items() if plans.is_prompt(name, headers)}
    # A row that lists samples is a whole prompt, so its id is the prompt's.
    ids = [index for index, name in free.items() if lists_samples and plain(name) == "id"]
    parts = [_find(name, headers) for name in selection.prompt] or [
        _alike(headers[index], headers) for index in ids + identity.context_columns(free, columns)
    ]
    for place, found in enumerate(parts):
        columns[identity.prompt_role(place)] = _only("prompt", found, headers)

    columns |= _suspect_columns(layout, columns, free, headers, selection)
    if selection.purpose == "judge" and layout not in (RESPONSES, SAMPLES):
        layout = replace(layout, read=TEXTS.read)
    return LayoutMatch(layout, columns, frozenset(texts), selection=selection)


def _text_roles(
    layout: Layout, columns: Mapping[str, int], headers: Sequence[str], selection: Selection
) -> set[str]:
    """The roles whose columns hold what a response says, and not its name."""
    if layout is SAMPLES:
        return {"response"}
    if layout is PLAN:
        return {side for side in "ab" if plain(headers[columns[side]]) == side}
    return {x for x, index in columns.items() if identity.holds_text(x, headers[index], selection)}


def _suspect_columns(
    layout: Layout,
    columns: Mapping[str, int],
    free: Mapping[int, str],
    headers: Sequence[str],
    selection: Selection,
) -> dict[str, int]:
    """A role for each of the `free` columns that is unused, and could change the answer."""
    roles = {role: headers[index] for role, index in columns.items()}
    has_prompt = bool(selection.prompt) or identity.has_prompt(roles)

    def role_of(name: str) -> str | None:
        if (
            layout is SAMPLES
            and selection.samples
            and (x := suspect_beside_samples(name, has_prompt))
        ):
            return x
        return suspect(name, columns, has_prompt, selection.purpose, headers)

    unused = {index: name for index, name in free.items() if index not in columns.values()}
    return {role: index for index, name in unused.items() if (role := role_of(name))}


def _find_labeller(columns: dict[str, int], headers: Sequence[str], selection: Selection) -> None:
    """Make `labeller` the column of people. A ranking's id, which can play that role, is no one."""
    usual = _candidates(headers, replace(selection, usual={**selection.usual, "labeller": PEOPLE}))
    if columns.pop("labeller", None) is not None and "response" in columns and "ranking" in usual:
        columns["ranking"] = _only("ranking", usual["ranking"], headers)
    if "labeller" in usual:
        columns["labeller"] = _only("labeller", usual["labeller"], headers)


def unrecognised(rows: Sequence[Sequence[str]], selection: Selection) -> InputError:
    """The error for a table that fits no layout. Any of `rows` may be its header."""

    def likeness(row: Sequence[str]) -> tuple[int, int]:
        # One cell such as `left` or `a` is as likely a verdict as a header.
        return max(len({*map(tuple, _candidates(row, selection).values())}), 1), len(row)

    headers = max(rows, key=likeness, default=[])
    fields = [name for name in selection.named.values() if _root(name, headers) is not None]
    candidates = _candidates([*headers, *fields], selection)
    found = f"the columns are {', '.join(map(quote, headers[:_HEADERS_SHOWN])) or 'none'}"
    for role, name in [*selection.named.items(), *(("prompt", name) for name in selection.prompt)]:
        if not _find(name, headers) and _root(name, headers) is None:
            use = f" for the role {role}" * (role in ROLES)
            return InputError(f"there is no column {quote(name)}{use}; {found}")
    anywhere = (EXTRA, "labeller", *FOR_THE_JUDGE)
    own = {role for role in selection.named if not role.startswith(anywhere)}
    usable = [
        layout
        for layout in LAYOUTS
        if own <= {*layout.required, *layout.optional} and layout.lacking(candidates)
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
    if not selection.names_a_role:
        remedies.append("a matrix needs its names in the header and the first column")
    if selection.samples:
        nested = {"messages": "messages", "choices": "choices.message.content"}
        likely = next((field for name, field in nested.items() if name in headers), "NAME")
        remedies.insert(0, f"for samples add --column response={likely}")
    elif "response" in candidates and identity.context_columns(
        dict(enumerate(headers)), candidates
    ):
        remedies.append(
            "or have its texts compared, with `nashduel judge`; samples go to `nashduel diversity`"
        )
    remedy = "; ".join(remedies) or f"no layout has all of the roles {', '.join(selection.named)}"
    return InputError(f"no layout fits: {found}; {remedy}")


def _candidates(headers: Sequence[str], selection: Selection) -> dict[str, list[int]]:
    """The columns that could play each role but the prompt."""
    found = {role: _find(name, headers) for role, name in selection.named.items()}
    candidates = {role: columns for role, columns in found.items() if columns}
    taken = [columns for role, columns in candidates.items() if role in ROLES]
    taken += (_find(name, headers) for name in selection.prompt)
    by_name: dict[str, list[int]] = {}
    for index, header in _in_use(headers, selection).items():
        by_name.setdefault(plain(header), []).append(index)
    for role, names in identity.usual_headers(selection).items():
        usual = (by_name.get(plain(name)) for name in names)
        # A covariate that is called `count` is not the weight as well.
        busy = list(found.values()) if role == "weight" else taken
        columns = next((x for x in usual if x and x not in busy), None)
        if columns and role not in selection.named:
            candidates[role] = columns
    return candidates


def _in_use(headers: Sequence[str], selection: Selection) -> dict[int, str]:
    """The headers that the user has not said to ignore, by index."""
    ignored = {index for name in selection.ignored for index in _find(name, headers)}
    return {index: header for index, header in enumerate(headers) if index not in ignored}


def _find(name: str, headers: Sequence[str]) -> list[int]:
    exact = [index for index, header in enumerate(headers) if header == name]
    return exact or _alike(name, headers)


def _alike(name: str, headers: Sequence[str]) -> list[int]:
    return [index for index, header in enumerate(headers) if plain(header) == plain(name)]


def _only(role: str, columns: list[int], headers: Sequence[str]) -> int:
    if len(columns) > 1:
        names = " and ".join(quote(headers[index]) for index in columns)
        raise InputError(f"columns {names} could each be the role {role}; rename one")
    return columns[0]
