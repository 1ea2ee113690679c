"""The prompts that a report lists, as columns that its script searches, sorts and draws.

A page has room for so many prompts, and for so much of each kind of detail. Both go to the prompts
with the most misfit. More input can only push a prompt further down, so what does not fit is
dropped as the input streams by.
"""

import gzip
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from nashduel_service.data.batch import Batch
from nashduel_service.operations.common.columns import Column, Lists, to_frame
from nashduel_service.ragged import (
    Floats,
    Ints,
    Ragged,
    Segments,
    Texts,
    coalesce,
    is_none,
    lengths_of,
)
from nashduel_service.report.text import abridge

OPENING = 120
"""The characters of a text that show until it is expanded."""
LONGEST_TEXT = 20_000
WIDEST_HEAT_MAP = 300

_CHARACTERS_OF_NUMBERS = 20  # what a response's shares and votes add to its text
_BYTES_BEFORE_TRIMMING = 2**26
_RESPONSE_COLUMNS = ("openings", "authors", "rewards", "won", "met", "RLHF", "Matching", "Nash")


@dataclass(frozen=True)
class PageLimits:
    """What one page holds."""

    prompts: int = 20_000
    responses: int = 8_000_000
    """In characters, of the responses' openings and numbers."""
    prompt_texts: int = 5_000_000
    response_texts: int = 5_000_000
    """In characters, of the texts that are longer than their openings."""
    heat_maps: int = 3_500_000
    """In cells."""


# The columns that each kind of detail fills. Its cost is in the column of its own name.
_DETAILS = {
    "responses": (*_RESPONSE_COLUMNS, "cycle", "texts", "wins"),
    "prompt_texts": ("text",),
    "response_texts": ("texts",),
    "heat_maps": ("wins",),
}


class Listed(NamedTuple):
    prompts: int
    data: str
    """An object of columns, as JSON, gzipped, in base 64."""
    without_responses: int
    without_heat_map: int
    abridged: int
    """The prompts with a text that the page does not hold in full."""


class Listing:
    def __init__(self, limits: PageLimits | None = None) -> None:
        self.limits = limits or PageLimits()
        self._frames: list[pl.DataFrame] = []
        self._least = -np.inf

    @property
    def is_full(self) -> bool:
        return self._least >= 0

    def _candidates(self, misfit: Floats) -> Ints:
        """Which of a batch's prompts could be listed. Of equal ones, the earlier are."""
        above = np.flatnonzero(misfit > self._least)
        return np.sort(above[(-misfit[above]).argsort(kind="stable")[: self.limits.prompts]])

    def add(
        self,
        batch: Batch,
        wins: Floats,
        misfit: Floats,
        results: pl.DataFrame,
        shares: Mapping[str, Floats],
    ) -> None:
        """Take a batch's candidates.

        Args:
            batch: The prompts.
            wins: Their matrices, end to end.
            misfit: One for each prompt.
            results: Their analysis.
            shares: By objective, one for each response.
        """
        if not len(chosen := self._candidates(misfit)):
            return
        responses = batch.responses.segments.elements(chosen)
        matrices = Ragged(wins, Segments(batch.sizes**2)).select(chosen)
        batch = batch.select(chosen)
        columns = {
            "index": batch.index,
            "misfit": misfit[chosen],
            **_prompt_texts(batch),
            **_response_texts(batch),
            **_votes(batch, matrices),
            **{
                name: Lists(_per_mille(policy[responses]), batch.responses.segments)
                for name, policy in shares.items()
            },
        }
        self._frames.append(to_frame(columns).hstack(_findings(results[chosen])))
        if (
            sum(map(len, self._frames)) >= 1.5 * self.limits.prompts
            or sum(frame.estimated_size() for frame in self._frames[1:]) > _BYTES_BEFORE_TRIMMING
        ):
            self._trim()

    def finish(self, real: Mapping[int, bool]) -> Listed:
        """`real` says of each prompt that was tested alone whether its misfit is beyond chance."""
        if not self._frames:
            return Listed(0, "", 0, 0, 0)
        frame = self._trim()
        listed = pl.col("openings").is_not_null()
        lost_text = (pl.col("prompt_texts") > 0) & pl.col("text").is_null()
        lost_texts = (pl.col("response_texts") > 0) & pl.col("texts").is_null()
        missing = frame.select(
            responses=(~listed).sum(),
            heat_map=(listed & (pl.col("wins").list.len().fill_null(0) == 0)).sum(),
            text=(lost_text | lost_texts | pl.col("too_long") | pl.col("too_long_texts")).sum(),
        )
        frame = frame.drop(*_DETAILS, "too_long", "too_long_texts").with_columns(
            pl.col("misfit").round_sig_figs(4),
            real=pl.Series(list(map(real.get, frame["index"])), dtype=pl.Boolean),
        )
        columns = frame.select(pl.all().implode()).write_ndjson()
        packed = gzip.compress(columns.encode(), compresslevel=3, mtime=0)
        return Listed(len(frame), b64encode(packed).decode(), *missing.row(0))

    def _trim(self) -> pl.DataFrame:
        frame = pl.concat(self._frames).sort("misfit", "index", descending=[True, False])
        frame = frame.head(self.limits.prompts)
        for cost, columns in _DETAILS.items():
            fits = pl.col(cost).cum_sum() <= getattr(self.limits, cost)
            kept = fits | (pl.col(cost) == 0)
            frame = frame.with_columns(pl.when(kept).then(pl.col(name)) for name in columns)
        if len(frame) == self.limits.prompts:
            self._least = frame["misfit"][-1]
        self._frames = [frame]
        return frame


def _prompt_texts(batch: Batch) -> dict[str, Column]:
    """A prompt is named by its id, or else its text, or else its place."""
    texts = batch.prompt_texts
    names = coalesce(batch.ids, texts)
    names[is_none(names)] = [f"prompts[{k}]" for k in batch.index[is_none(names)]]
    openings = np.array(abridge(names.tolist(), OPENING), object)
    whole, lengths = _whole(coalesce(texts, names), openings)
    return {
        "name": openings,
        "text": whole,
        "prompt_texts": lengths.clip(max=LONGEST_TEXT),
        "too_long": lengths > LONGEST_TEXT,
    }


def _response_texts(batch: Batch) -> dict[str, Column]:
    """A response shows its text if that is known, and its model or name beside that."""
    segments = batch.responses.segments
    texts = coalesce(batch.response_texts, batch.responses.values)
    openings = texts.copy()
    for prompt in np.flatnonzero(segments.maximum(lengths_of(texts)) > OPENING):
        own = slice(segments.starts[prompt], segments.ends[prompt])
        openings[own] = abridge(texts[own].tolist(), OPENING)
    authors = np.where(batch.authors == texts, np.array(None), batch.authors)
    authors[~is_none(authors)] = [name[:OPENING] for name in authors[~is_none(authors)]]
    whole, lengths = _whole(texts, openings)
    shown = lengths_of(openings) + _CHARACTERS_OF_NUMBERS
    return {
        "size": batch.sizes,
        "openings": Lists(openings, segments),
        "authors": Lists(authors, segments),
        "texts": Lists(whole, segments),
        "responses": np.add.reduceat(shown, segments.starts),
        "response_texts": np.add.reduceat(lengths.clip(max=LONGEST_TEXT), segments.starts),
        "too_long_texts": segments.maximum(lengths) > LONGEST_TEXT,
    }


def _whole(texts: Texts, openings: Texts) -> tuple[Texts, Ints]:
    """The texts that say more than their openings, with their lengths; else None and 0."""
    more = texts != openings
    whole, lengths = np.where(more, texts, np.array(None)), lengths_of(texts) * more
    long = lengths > LONGEST_TEXT
    whole[long] = [f"{text[:LONGEST_TEXT]}…" for text in whole[long]]
    return whole, lengths


def _votes(batch: Batch, matrices: Ragged) -> dict[str, Column]:
    """The evidence. A matrix of probabilities has no votes to count, so its `votes` are null."""
    segments, wins = batch.responses.segments, matrices.values
    rows = Segments(batch.sizes[segments.owner])
    won = np.add.reduceat(wins, rows.starts)
    lost = np.bincount(segments.starts[segments.owner][rows.owner] + rows.place, wins, len(won))
    drawn = batch.sizes <= WIDEST_HEAT_MAP
    cells = matrices.segments.lengths * drawn
    return {
        "votes": np.where(batch.voted, np.add.reduceat(won, segments.starts), np.nan),
        "won": Lists(won.astype(np.float32), segments),
        "met": Lists((won + lost).astype(np.float32), segments),
        "wins": Lists(wins[drawn[matrices.segments.owner]].astype(np.float32), Segments(cells)),
        "heat_maps": cells,
    }


def _per_mille(shares: Floats) -> Ints:
    """Rounding never gives 0 or 1,000. An unknown share is −1."""
    shares = shares.round(9)
    rounded = np.where((shares > 0) & (shares < 1), (1000 * shares).clip(1, 999), 1000 * shares)
    return np.nan_to_num(rounded.round(), nan=-1).astype(np.int64)


def _findings(results: pl.DataFrame) -> pl.DataFrame:
    """The winner and the cycle are given by their places among the responses."""
    tournament = results["tournament"].struct
    names, cycles = results["responses"], tournament["cycle"]
    cyclic = cycles.is_not_null()
    places = [
        list(map(own.index, cycle))
        for own, cycle in zip(
            names.filter(cyclic).to_list(), cycles.drop_nulls().to_list(), strict=True
        )
    ]
    found = pl.Series([None, *places], dtype=pl.List(pl.Int64))
    segments = Segments(names.list.len().to_numpy().astype(np.int64))
    is_winner = names.explode() == tournament["condorcet_winner"].gather(segments.owner)
    winner = segments.maximum(np.where(is_winner.fill_null(False).to_numpy(), segments.place, -1))
    return pl.DataFrame(
        {
            "triples": tournament["cyclic_triples"],
            "has_cycle": cyclic,
            "cycle": found.gather(cyclic.cum_sum() * cyclic),
            "winner": winner,
            "no_winner": tournament["no_winner_reason"],
            "missed": results["favourite_differs"],
            "rewards": results["bradley_terry"].struct["rewards"].list.eval(pl.element().round(2)),
        }
    )
