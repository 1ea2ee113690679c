"""Pools a file or a frame, with the covariates and clusters in its other columns."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from nashduel_service.data.batch import RawBatch, Votes
from nashduel_service.data.numbering import number_texts
from nashduel_service.data.pool import Pool, PooledVotes, pool_prompts
from nashduel_service.data.validate import check_weights, validate
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.ragged import Floats, Ints, equal_segments
from nashduel_service.readers.layouts.cells import Cells
from nashduel_service.readers.layouts.recognise import Layout
from nashduel_service.readers.layouts.roles import EXTRA
from nashduel_service.readers.table import RoleTable, merge_equal_rows
from nashduel_service.schemas.options import Unranked

_CLUSTER, _COVARIATE = f"{EXTRA}cluster", f"{EXTRA}covariate "
# Merging equal rows pays for itself from here on.
_WORTH_MERGING = 2**14
_RATIO = re.compile(r"([^=]+)=([^/]+)/([^/]+)")


class Covariate(NamedTuple):
    """A column of differences between the sides, or two columns that have each side's length."""

    name: str
    columns: dict[str, str]
    """By the role under which a table carries each along."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `COLUMN` or `NAME=A/B`."""
        if not (ratio := _RATIO.fullmatch(text)):
            return cls(text, {f"{_COVARIATE}{text}": text})
        name, a, b = ratio.groups()
        return cls(name, {f"{_COVARIATE}{name} of a": a, f"{_COVARIATE}{name} of b": b})

    def read(self, cells: Cells) -> Floats:
        """Each row's difference, or the log₂ of the ratio of its lengths."""
        if len(self.columns) == 1:
            return _numbers(cells, next(iter(self.columns)))
        both = pl.concat(map(cells.text, self.columns))
        # Some answers are a bare number, so most of the cells decide.
        if both.str.contains(r"^[\s\d.,+-]*$").sum() > len(both) / 2:
            lengths = np.array([_numbers(cells, role, least=0) for role in self.columns])
        else:
            lengths = both.str.len_chars().to_numpy().reshape(2, -1)
        a, b = np.log2(np.where(lengths > 0, lengths, 1))
        return np.asarray(a - b)


def extra_roles(covariates: Sequence[Covariate], cluster: str | None) -> dict[str, str]:
    """The roles under which a table carries these columns along."""
    roles = {role: name for each in covariates for role, name in each.columns.items()}
    return roles if cluster is None else roles | {_CLUSTER: cluster}


def pool_table(
    layout: Layout, table: RoleTable, unranked: Unranked, covariates: Sequence[Covariate]
) -> Pool:
    """Pool all the rows of a table, which was read with `extra_roles`."""
    plain = not covariates and table.headers.keys().isdisjoint({"prompt", _CLUSTER})
    if plain and "winner" in layout.required and len(table.rows) > _WORTH_MERGING:
        table = merge_equal_rows(table)
    cells = Cells(table, report=False, keeps_unvoted=False)
    raw = layout.read(cells)
    if cells.shares is not None and len(cells.shares) and np.isnan(cells.shares).all():
        raise InputError("no row has a verdict, so there is nothing to rate")
    if raw.votes:
        return _pool_votes(raw, raw.votes, cells, covariates)
    if covariates:
        message = f"only votes have covariates, and this was read as {layout.name}"
        raise InputError(Fault(message, "covariates"))
    pool = pool_prompts(validate(raw, cells.faults), unranked, {})
    pool = replace(pool, dropped_rows=pool.dropped_rows + cells.dropped)
    return _cluster_ballots(pool, raw, cells) if cells.has(_CLUSTER) else pool


def _pool_votes(raw: RawBatch, votes: Votes, cells: Cells, covariates: Sequence[Covariate]) -> Pool:
    """Votes already index one list of names for all prompts, so they skip the validator."""
    check_weights(votes, cells.faults)
    row = cells.table.rows.searchsorted(votes.position)
    cluster, clustered_by = votes.prompt, "prompt" if len(cells.ids) > 1 else "vote"
    if cells.has(_CLUSTER):
        cluster, clustered_by = _clusters(cells)[row], cells.table.headers[_CLUSTER]
    pool = Pool(
        raw.names,
        PooledVotes(votes.a, votes.b, votes.share, votes.weight, cluster),
        covariates={each.name: each.read(cells)[row] for each in covariates},
        clustered_by=clustered_by,
        dropped_rows=cells.dropped + int(np.count_nonzero(votes.a == votes.b)),
    )
    listed = np.zeros(len(raw.names), bool)
    real = votes.a != votes.b
    rows = slice(None) if real.all() or not real.any() else real
    listed[votes.a[rows]] = listed[votes.b[rows]] = True
    return pool.tidy(listed.nonzero()[0])


def _cluster_ballots(pool: Pool, raw: RawBatch, cells: Cells) -> Pool:
    ranked, header = raw.ranked, cells.table.headers[_CLUSTER]
    if ranked is None:
        raise InputError(Fault("probabilities cluster by prompt only; remove it", "cluster"))
    rated = ~np.isnan(ranked.score)
    row = cells.table.rows.searchsorted(ranked.position[rated])
    ballots = equal_segments(ranked.ballot[rated])
    cluster = _clusters(cells)[row]
    strays = np.zeros(len(cells.prompt), bool)
    strays[row] = cluster != cluster[ballots.starts][ballots.owner]
    cells.flag(strays, lambda _: f"column {quote(header)} changes within one ranking; it must not")
    cluster = cluster[ballots.starts][pool.ballots.source]
    return replace(pool, ballots=pool.ballots._replace(cluster=cluster), clustered_by=header)


def _clusters(cells: Cells) -> Ints:
    names, cluster = number_texts(cells.text(_CLUSTER))
    cells.flag_empty(_CLUSTER, (names == "").to_numpy()[cluster])
    return cluster


def _numbers(cells: Cells, role: str, least: float = -np.inf) -> Floats:
    values = cells.numbers(role)
    cells.flag(np.isnan(values), lambda i: f"{cells.holds(role, i)}; a covariate needs a number")
    cells.flag(values < least, lambda i: f"{cells.holds(role, i)}; a length cannot be negative")
    return values
