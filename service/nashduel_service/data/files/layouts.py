"""The layouts of a table: the columns that mark each, and how its rows become preferences."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from nashduel_service.data.batch import Draft, Marks
from nashduel_service.data.files import pairs, responses
from nashduel_service.data.files.cells import Cells
from nashduel_service.data.files.counts import read_counts
from nashduel_service.ragged import Floats, Ints, Texts, changes, equal_runs


def _sides(role: str, *patterns: str) -> dict[str, tuple[str, ...]]:
    """A role for each side, whose usual names hold the side as a letter, a digit or a word."""
    sides = {"a": ("a", "1", "left"), "b": ("b", "2", "right")}
    return {
        f"{role}_{side}": tuple(pattern.format(mark) for pattern in patterns for mark in marks)
        for side, marks in sides.items()
    }


# Where a table has several of a role's names, the earliest here is taken.
ROLES: Mapping[str, tuple[str, ...]] = {
    "prompt": ("prompt_id", "question_id", "segment_id", "prompt", "question", "instruction"),
    "a": ("a", "model_a", "response_a", "left", "model_1", "response_1", "system1_id"),
    "b": ("b", "model_b", "response_b", "right", "model_2", "response_2", "system2_id"),
    "winner": ("winner",),
    "weight": ("weight",),
    **_sides("wins", "wins_{}", "{}_wins", "winner_model_{}"),
    "ties": ("ties", "draws", "tie", "winner_tie"),
    "probability": ("probability", "prob", "p", "probability_a", "prob_a", "p_a"),
    "chosen": ("chosen", "chosen_response", "response_chosen", "winner"),
    "rejected": ("rejected", "rejected_response", "response_rejected", "loser"),
    **_sides("rank", "rank_{}", "{}_rank", "system{}_rank"),
    **_sides("score", "score_{}", "{}_score", "rating_{}"),
    "ranking": ("ranking_id",),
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

    def is_countable(self, roles: Collection[str]) -> bool:
        """Whether equal rows can be one row with more weight."""
        return "weight" in self.optional and "ranking" not in roles


def plain(name: str) -> str:
    """A header or a keyword without its letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))


def _read_votes(cells: Cells) -> Draft:
    names, (a, b, winner) = cells.names("a", "b", keywords=("winner",))
    return pairs.as_votes(cells, names, a, b, _shares(cells, names, a, b, winner))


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
    # Ballots go in the order of their own prompt's rows, so that no other prompt has a say in it.
    ballots = equal_runs(key[order])
    first = order[ballots.starts]
    order = order[ballots.elements(np.lexsort((first, cells.prompt[first])))]
    ballot = changes(key[order]).cumsum()
    marks = Marks(
        cells.prompt[order], cells.table.rows[order], ballot, response[order], score[order]
    )
    return Draft(cells.ids, names, {"rankings": np.arange(len(cells.ids))}, marks=marks)


_OF_PAIRS = ("prompt", "weight", "ranking")
RESPONSES = Layout(
    "responses",
    ("response",),
    ("prompt", *responses.FIELDS),
    responses.read_responses,
    any_of=tuple(role for role in responses.FIELDS if role != "length"),
)
TEXTS = Layout("texts", ("prompt", "response"), (), responses.read_texts)
"""It holds no preferences, so it is tried last, and only for a `Vocabulary`."""
LAYOUTS = (
    Layout("votes", ("a", "b", "winner"), ("prompt", "weight"), _read_votes),
    Layout("counts", ("a", "b", "wins_a", "wins_b"), ("prompt", "ties"), read_counts),
    Layout("judge output", ("a", "b", "probability"), ("prompt",), pairs.read_judgements),
    Layout("ranked pairs", ("a", "b", "rank_a", "rank_b"), _OF_PAIRS, pairs.read_scored_pairs),
    Layout("scored pairs", ("a", "b", "score_a", "score_b"), _OF_PAIRS, pairs.read_scored_pairs),
    Layout("chosen and rejected", ("chosen", "rejected"), ("prompt", "weight"), pairs.read_choices),
    Layout("rankings", ("labeller", "response", "rank"), ("prompt",), _read_ballots),
    Layout("ratings", ("labeller", "response", "score"), ("prompt",), _read_ballots),
    RESPONSES,
)
