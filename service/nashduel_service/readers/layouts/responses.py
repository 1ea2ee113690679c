"""Layouts with one response a row: rankings, ratings, rewards and texts to be judged."""

from dataclasses import replace

import numpy as np
import polars as pl

from nashduel_service.data.batch import NumberLists, RankingRows, RawBatch
from nashduel_service.data.numbering import number_texts, repeats
from nashduel_service.ragged import Flags, Floats, Ints, Ragged, Segments, changes, equal_segments
from nashduel_service.readers.layouts.cells import Cells
from nashduel_service.readers.layouts.roles import RESPONSE_FIELDS, TEXT_HEADERS
from nashduel_service.schemas.prompts import VECTORS


def read_ballots(cells: Cells) -> RawBatch:
    """A labeller's rows within one prompt are one ranking, or one list of ratings."""
    if not cells.has("ranking"):
        return _read_ballots(cells, cells.names("labeller")[1][0])
    ballot = cells.names("ranking")[1][0]
    if cells.has("labeller"):
        names, labeller = number_texts(cells.text("labeller"))
        ballot = np.unique(ballot * len(names) + labeller, return_inverse=True)[1]
    return _read_ballots(cells, ballot)


def _has_ballot_ids(cells: Cells) -> bool:
    return cells.has("labeller") or cells.has("ranking")


def read_lists(cells: Cells) -> RawBatch:
    """The responses that one row of the file lists are one ranking, or one list of ratings."""
    return _read_ballots(cells, np.unique(cells.table.rows, return_inverse=True)[1])


def read_one_rater(cells: Cells) -> RawBatch:
    """All the rows of a prompt are one list of ratings."""
    return _read_ballots(cells, np.zeros_like(cells.prompt))


def _read_ballots(cells: Cells, labeller: Ints) -> RawBatch:
    names, (response,) = cells.names("response")
    score = -cells.numbers("rank") if cells.has("rank") else cells.numbers("score")
    key = cells.prompt * (labeller.max(initial=0) + 1) + labeller
    order = key.argsort(kind="stable")
    if np.isnan(score).any():
        order = order[~_only_unrated(cells, cells.prompt * len(names) + response, score)[order]]
    if cells.has("name_response") or (
        "response" in cells.table.texts and not _has_ballot_ids(cells)
    ):
        score, merged = _merge_equal_texts(cells, key * len(names) + response, score, order)
        order = order[~merged[order]]
    # Ballots go in the order of their own prompt's rows, so that other prompts cannot affect it.
    ballots = equal_segments(key[order])
    first = order[ballots.starts]
    order = order[ballots.elements(np.lexsort((first, cells.prompt[first])))]
    ballot = changes(key[order]).cumsum()
    place, who = (cells.prompt[order], cells.table.rows[order]), cells.labeller_of(order)
    ranked = RankingRows(*place, ballot, response[order], score[order], labeller=who)
    return RawBatch(cells.ids, names, cells.given("rankings"), ranked=ranked)


def _merge_equal_texts(cells: Cells, key: Ints, score: Floats, rows: Ints) -> tuple[Floats, Flags]:
    """A text that several models gave in one ballot is one response, with the mean of its scores.

    Returns:
        The scores, and which of `rows` were merged into an earlier one.
    """
    # Without a labeller, a repeat cannot be a second ranking that lacks an id of its own.
    name = cells.text("name_response") if _has_ballot_ids(cells) else np.arange(len(key))
    frame = pl.DataFrame({"key": key, "score": score, "name": name})
    of_several = pl.col("name").n_unique().over("key") == pl.len().over("key")
    mean, later = frame.select(
        pl.col("score").fill_nan(None).mean().over("key"),
        ~pl.col("key").is_first_distinct() & of_several,
    )
    cells.dropped += int(later.to_numpy()[rows].sum())
    return mean.to_numpy(), later.to_numpy()


def _only_unrated(cells: Cells, response: Ints, score: Floats) -> Flags:
    """The rows of responses that nobody rated, which must not get a share of a policy."""
    rated = ~np.isnan(score)
    unrated = ~np.isin(response, response[rated]) & np.isin(cells.prompt, cells.prompt[rated])
    cells.dropped += int(unrated.sum())
    return unrated


def read_responses(cells: Cells) -> RawBatch:
    """Each row is one response, with its reward, probabilities or length."""
    names, (response,) = cells.names("response")
    cells.flag(
        repeats(cells.prompt * len(names) + response),
        lambda i: f"{cells.holds('response', i)} again; give each response of a prompt one row",
    )
    declared, lines = Ragged(response[cells.order], cells.segments), vectors(cells)
    return RawBatch(cells.ids, names, cells.given("responses", *lines), declared, lines=lines)


def vectors(cells: Cells) -> dict[str, NumberLists]:
    """The numbers of a table with one row a response, by the field that they fill."""
    prompts = np.arange(len(cells.ids))
    shape = prompts, Segments(np.ones_like(prompts)), cells.segments
    return {
        field: NumberLists(*shape, cells.numbers_within(role, VECTORS[field])[cells.order])
        for role, field in RESPONSE_FIELDS.items()
        if cells.has(role)
    }


def read_texts(cells: Cells) -> RawBatch:
    """Each prompt's distinct texts, for a judge, whatever the rows say of them."""
    roles = [role for role in TEXT_HEADERS if cells.has(role)]
    names, columns = cells.names(*roles)
    prompt, response = cells.prompt[cells.order].repeat(len(roles)), columns.T[cells.order].ravel()
    again = repeats(prompt * len(names) + response)
    if len(roles) == 1 and not _has_ballot_ids(cells):
        cells.dropped += int(again.sum())
    sizes = Segments(np.bincount(prompt[~again], minlength=len(cells.ids)))
    declared, texts = Ragged(response[~again], sizes), Ragged(names[response[~again]], sizes)
    given = cells.given("responses", "texts")
    return RawBatch(cells.ids, names, given, declared, texts={"texts": texts})


def read_unvoted(cells: Cells) -> RawBatch:
    """Each prompt's distinct responses, which may be texts or names."""
    return replace(read_texts(cells), given=cells.given("responses"), texts={})
