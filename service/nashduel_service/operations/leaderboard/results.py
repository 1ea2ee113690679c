"""Builds a leaderboard's answer from the kernels' arrays, with notes on how far to trust it."""

from collections.abc import Iterator
from math import isfinite, log
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from nashduel_service.data.pool import Pool
from nashduel_service.errors import quote
from nashduel_service.operations.common.columns import to_rows
from nashduel_service.operations.leaderboard.lottery import Lottery
from nashduel_service.operations.leaderboard.table import Design
from nashduel_service.operations.misfit.pooled import MAX_TESTED_ITEMS, leaves_items_out
from nashduel_service.ragged import Flags, Floats, Ints
from nashduel_service.schemas.leaderboard import (
    Coefficient,
    Item,
    Leaderboard,
    LeaderboardFit,
    LeaderboardOptions,
)
from nashduel_service.schemas.misfit import MisfitTest

_BASE_RATING, _POINTS_PER_NAT = 1000, 400 / log(10)
_NAMES_SHOWN = 3
_FEW_CLUSTERS = 30


class Ratings(NamedTuple):
    """The results of the kernels in `nashduel.leaderboard`, as NumPy arrays."""

    estimate: Any
    """Without its matrices, which would add to the lottery's peak memory."""
    dispersion: float
    intervals: Any
    ranks: Any
    game: Any
    converged: bool


class LeaderboardAnswer(Leaderboard):
    """A leaderboard with its items as a frame."""

    @property
    def results(self) -> pl.DataFrame:
        """One row an item."""
        types = {str: pl.String, int: pl.Int64}
        schema = {
            name: types.get(field.annotation, pl.Float64)  # type: ignore[arg-type]
            for name, field in Item.model_fields.items()
        }
        return pl.DataFrame([dict(item) for item in self.items], schema)

    # With `table` and `to_json_lines`, it can be written out as any other answer is.
    tabulate: ClassVar[None] = None

    @property
    def table(self) -> pl.DataFrame:
        return self.results

    def to_json_lines(self) -> bytes:
        return "".join(f"{item.model_dump_json()}\n" for item in self.items).encode()

    def to_json(self) -> bytes:
        """The REST body."""
        return self.model_dump_json().encode()


def describe(
    pool: Pool,
    options: LeaderboardOptions,
    design: Design,
    ratings: Ratings,
    lottery: Lottery,
    votes: Floats,
    misfit: MisfitTest | None,
) -> LeaderboardAnswer:
    """The answer. `votes` has the number that each item is in."""
    estimate = ratings.estimate
    component = _components(estimate.group[: len(votes)], votes)
    first = design.size - len(design.scales) - (options.ties == "davidson")
    undetermined = estimate.undetermined[: len(votes)].any() | estimate.undetermined[first:].any()
    slots = enumerate(design.scales.items(), start=first)
    covariates = [_coefficient(ratings, slot, name, scale) for slot, (name, scale) in slots]
    log_tie = _coefficient(ratings, -1, "log_tie", 1) if options.ties == "davidson" else None

    fit = LeaderboardFit(
        model=options.model,
        intervals=options.intervals if pool.is_sampled else "model",
        clustered_by=pool.clustered_by,
        clusters=design.clusters,
        votes=pool.pairs.weight.sum() + len(pool.ballots.segments),
        dropped_rows=pool.dropped_rows,
        components=int(component.max(initial=-1)) + 1,
        identified=(estimate.block == estimate.group).all() and not undetermined,
        converged=ratings.converged and lottery.converged,
        log_loss=_finite(estimate.log_loss),
        log_tie=log_tie,
        dispersion=_finite(ratings.dispersion) if pool.is_sampled else None,
        pair_spread=_finite(np.sqrt(ratings.game.pair_variance)) if pool.is_sampled else None,
        misfit=misfit,
        notes=[],
    )
    items = _items(pool, ratings, lottery, votes, component)
    board = LeaderboardAnswer(items=items, covariates=covariates, fit=fit)
    fit.notes.extend(_notes(board, pool, ratings, lottery.newcomers))
    return board


def _components(group: Ints, votes: Floats) -> Ints:
    """Number the connected groups from 0: most items first, then most votes."""
    _, member, sizes = np.unique(group, return_inverse=True, return_counts=True)
    return np.lexsort((-np.bincount(member, votes), -sizes)).argsort()[member]


def _items(
    pool: Pool, ratings: Ratings, lottery: Lottery, votes: Floats, component: Ints
) -> list[Item]:
    intervals, ranks = ratings.intervals, ratings.ranks
    order = np.lexsort((ranks.rank[: len(component)], component))
    columns = {
        "name": pool.names,
        "reward": intervals.value,
        "rating": _rating(intervals.value),
        "stderr": _or_null(intervals.stderr),
        "lower": _or_null(_rating(intervals.lower)),
        "upper": _or_null(_rating(intervals.upper)),
        "rank": ranks.rank,
        "best_rank": ranks.best,
        "worst_rank": ranks.worst,
        "nash": _or_null(lottery.policy),
        "support": _or_null(lottery.support),
        "votes": votes,
        "component": component,
    }
    return [Item(**row) for row in to_rows({name: x[order] for name, x in columns.items()})]


def _coefficient(ratings: Ratings, slot: int, name: str, scale: float) -> Coefficient:
    value, stderr, lower, upper = (_finite(float(x[slot]) / scale) for x in ratings.intervals[:4])
    return Coefficient(name=name, coefficient=value, stderr=stderr, lower=lower, upper=upper)


def _rating(reward: Floats) -> Floats:
    return _BASE_RATING + _POINTS_PER_NAT * reward


def _or_null(values: Floats) -> Any:
    return np.where(np.isfinite(values), values.astype(object), np.array(None))


def _finite(value: float) -> float | None:
    return float(value) if isfinite(value) else None


def _notes(board: Leaderboard, pool: Pool, ratings: Ratings, newcomer: Flags) -> Iterator[str]:
    fit, n = board.fit, len(pool.names)
    intervals, estimate = ratings.intervals, ratings.estimate

    def about(flags: Flags, remark: str) -> Iterator[str]:
        if len(names := pool.names[flags[:n]]):
            more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
            yield f"{', '.join(map(quote, names[:_NAMES_SHOWN]))}{more}: {remark}"

    if not fit.converged:
        yield "The fit did not converge, so do not rely on these numbers."
    if fit.components > 1:
        yield (
            f"The items form {fit.components:,} components that never met. "
            "Ratings and ranks compare items within one only."
        )
    yield from about(
        np.isinf(intervals.stderr) & ~estimate.undetermined,
        "no chains of wins bound the rating both ways, so the interval is open "
        "and the rating is only a cautious guess.",
    )
    for covariate in board.covariates:
        if covariate.stderr is None:
            yield (
                f"The data do not determine the covariate {quote(covariate.name)}: it predicts "
                "outcomes perfectly, or repeats the ratings or another covariate."
            )
    if fit.log_tie and fit.log_tie.stderr is None:
        yield "The data do not determine the tie parameter: there are no ties, or too few upsets."
    yield from about(estimate.undetermined, "the rating depends on that, so its interval is open.")
    if not pool.is_sampled:
        yield "A matrix of probabilities has no sample size. The intervals assume one vote a pair."
    elif fit.intervals == "model" and fit.clustered_by != "vote":
        yield f"Model intervals ignore the clusters ({fit.clustered_by}), and may be too narrow."
    elif fit.intervals != "model":
        if fit.clustered_by != "vote" and fit.clusters < _FEW_CLUSTERS:
            yield f"With {fit.clusters:,.0f} clusters ({fit.clustered_by}), intervals are widened."
        yield from about(
            intervals.from_model, "too few clusters vary, so the standard error is the model's."
        )
    if board.covariates and fit.misfit and fit.misfit.p_value is not None:
        yield "The misfit test leaves out the covariates, which may explain what it finds."
    if fit.misfit and fit.misfit.prompts and leaves_items_out(pool):
        yield f"The misfit test covers the {MAX_TESTED_ITEMS:,} items with the most votes."
    yield from about(newcomer, "too few votes to enter the lottery.")
