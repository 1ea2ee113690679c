"""The layouts of a table: the columns that mark each, and how its rows become preferences."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from nashduel_service.data.batch import Draft, Marks, Votes
from nashduel_service.data.files import responses
from nashduel_service.data.files.cells import Cells
from nashduel_service.data.files.counts import read_counts
from nashduel_service.ragged import Floats, Ints, Texts, changes

# Where a table has several of a role's names, the earliest here is taken.
ROLES: Mapping[str, tuple[str, ...]] = {
    "prompt": ("prompt_id", "question_id", "prompt"),
    "a": ("a", "model_a", "response_a", "left"),
    "b": ("b", "model_b", "response_b", "right"),
    "winner": ("winner",),
    "weight": ("weight",),
    "wins_a": ("wins_a",),
    "wins_b": ("wins_b",),
    "ties": ("ties",),
    "labeller": ("ranking_id", "labeller", "labeler", "annotator", "judge", "worker", "voter"),
    "response": ("response", "model", "system", "item"),
    "rank": ("rank",),
    "score": ("score",),
    **{role: (role, field) for role, field in responses.FIELDS.items()},
}
EXTRA = "the "
"""Starts a role that no layout reads, and that any table may carry along, such as a covariate."""
_TIES = ("tie", "draw", "equal", "tie (bothbad)", "both_bad")


@dataclass(frozen=True)
class Layout:
    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    read: Callable[[Cells], Draft]
    any_of: tuple[str, ...] = ()
    """Optional roles, of which it needs at least one."""

    def lacking(self, roles: Collection[str]) -> list[str]:
        short = self.any_of[:1] if set(self.any_of).isdisjoint(roles) else ()
        return [role for role in (*self.required, *short) if role not in roles]


def plain(name: str) -> str:
    """A header or a keyword without its letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))


def _read_votes(cells: Cells) -> Draft:
    names, (a, b, winner) = cells.names("a", "b", keywords=("winner",))
    share = _shares(cells, names, a, b, winner)
    weight = cells.numbers("weight") if cells.has("weight") else np.ones(len(a))
    order = cells.prompt.argsort(kind="stable")
    votes = Votes(
        cells.prompt[order],
        cells.table.rows[order],
        a[order],
        b[order],
        share[order],
        weight[order],
    )
    return Draft(cells.ids, names, {"comparisons": np.arange(len(cells.ids))}, votes=votes)


def _shares(cells: Cells, names: Texts, a: Ints, b: Ints, winner: Ints) -> Floats:
    """The part of each vote that goes to `a`, whether the winner is a side or a name."""
    keywords = dict.fromkeys(map(plain, _TIES), 0.5)
    for side, share in (("a", 1.0), ("b", 0.0)):
        keywords |= dict.fromkeys(map(plain, (*ROLES[side], cells.table.headers[side])), share)
    keywords.pop("", None)
    meaning = np.full(len(names), np.nan)
    used = np.bincount(winner).nonzero()[0]
    meaning[used] = [_keyword(name, keywords) for name in names[used]]

    by_side = meaning[winner]
    by_name = np.select([winner == a, winner == b], [1.0, 0.0], np.nan)
    cells.flag(
        np.isnan(by_side) & np.isnan(by_name),
        lambda i: f"{cells.holds('winner', i)}; write a, b, tie or one of the row's two names",
    )
    cells.flag(
        (np.abs(by_side - by_name) > 0) & (a != b),
        lambda i: (
            f"{cells.holds('winner', i)}, which is both a response's name and the word for "
            "another outcome; write left, right or draw, or rename the response"
        ),
    )
    return np.where(np.isnan(by_side), by_name, by_side)


def _keyword(name: str, keywords: Mapping[str, float]) -> float:
    # Only separators are ignored: "a?" and "A+" are not votes for side a.
    word = name.casefold().translate(str.maketrans("", "", " _-()."))
    return keywords.get(word, np.nan)


def _read_ballots(cells: Cells) -> Draft:
    names, (response,) = cells.names("response")
    labellers, (labeller,) = cells.names("labeller")
    score = -cells.numbers("rank") if cells.has("rank") else cells.numbers("score")
    key = cells.prompt * len(labellers) + labeller
    order = key.argsort(kind="stable")
    ballot = changes(key[order]).cumsum()
    marks = Marks(
        cells.prompt[order], cells.table.rows[order], ballot, response[order], score[order]
    )
    return Draft(cells.ids, names, {"rankings": np.arange(len(cells.ids))}, marks=marks)


RESPONSES = Layout(
    "responses",
    ("response",),
    ("prompt", *responses.FIELDS),
    responses.read_responses,
    any_of=tuple(role for role in responses.FIELDS if role != "length"),
)
LAYOUTS = (
    Layout("votes", ("a", "b", "winner"), ("prompt", "weight"), _read_votes),
    Layout("counts", ("a", "b", "wins_a", "wins_b"), ("prompt", "ties"), read_counts),
    Layout("rankings", ("labeller", "response", "rank"), ("prompt",), _read_ballots),
    Layout("ratings", ("labeller", "response", "score"), ("prompt",), _read_ballots),
    RESPONSES,
)
