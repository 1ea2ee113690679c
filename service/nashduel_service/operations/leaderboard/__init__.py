"""`/v1/leaderboard`: one table for all prompts, with ratings, intervals and the Nash lottery.

1. `table` turns the pooled votes into the kernels' padded table.
2. `fit_ratings`, below, fits the rewards and their covariance, beside the misfit test.
3. `lottery` solves the game of the fitted preferences.
4. `results` builds the answer and its notes.
"""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from contextvars import copy_context
from difflib import get_close_matches
from itertools import starmap
from math import inf
from typing import Any
from unicodedata import normalize

import jax
import numpy as np

from nashduel import leaderboard as kernels
from nashduel_service.data.budget import Cost, ballot_lengths
from nashduel_service.data.pool import Pool, pool_prompts
from nashduel_service.data.validate import Validated
from nashduel_service.engine.engine import Engine
from nashduel_service.engine.padding import bucket
from nashduel_service.engine.threads import one_blas_thread
from nashduel_service.errors import quote, shorten
from nashduel_service.operations.common.operation import WholeOperation
from nashduel_service.operations.leaderboard.lottery import find_lottery
from nashduel_service.operations.leaderboard.results import LeaderboardAnswer, Ratings, describe
from nashduel_service.operations.leaderboard.table import (
    RANKING_LENGTHS,
    SIZES,
    Design,
    build_design,
    padded,
    sandwich_parts,
)
from nashduel_service.operations.misfit.pooled import misfit_of_pool
from nashduel_service.schemas.leaderboard import MIN_RESAMPLES, Leaderboard, LeaderboardOptions
from nashduel_service.schemas.options import refuse
from nashduel_service.schemas.settings import Limits

# Beyond this many items, or pairs within rankings, the misfit test runs before the fit instead of
# beside it, to save memory.
_MAX_PARALLEL_ITEMS, _MAX_PARALLEL_PAIRS = 512, 2**22
# A bootstrap refit makes a few passes over the rows, where the first fit makes dozens.
_REFITS_PER_FIT = 16
_MIN_REFIT_SECONDS = 7e-4
# More distinct votes than this are a bulk job, which gets optimised programs from the start.
_MIN_BULK_ROWS = 2**16
# With the largest size the matrices alone take most of a request's memory, so fewer rows fit.
_WIDE_ROW_COST = 32
# A request's rankings may have this many places once `unranked` has completed them.
_MAX_PLACES = 5_000_000


def rank(engine: Engine, options: LeaderboardOptions, pool: Pool) -> LeaderboardAnswer:
    """The leaderboard of the votes in `pool`.

    Raises:
        InputError: If an option does not suit the data, or the anchor is not an item.
    """
    _check_forms(pool, options)
    anchor = _find_anchor(pool, options.anchor)
    if len(pool.pairs.a) > _MIN_BULK_ROWS:
        engine = engine.expecting(inf)
    large = len(pool.names) > _MAX_PARALLEL_ITEMS or pool.ballots.pair_count > _MAX_PARALLEL_PAIRS
    with nullcontext() if large else one_blas_thread(), ThreadPoolExecutor(1) as thread:
        test = None
        if options.misfit:
            test = thread.submit(copy_context().run, misfit_of_pool, engine, pool, options.seed)
            if large:
                wait([test])
        design = build_design(pool, options)
        ratings = fit_ratings(engine, design, options, anchor, pool.is_sampled)
        votes = pool.appearances()
        lottery = find_lottery(engine, ratings.game, votes, pool.is_sampled, options.seed)
    return describe(pool, options, design, ratings, lottery, votes, test.result() if test else None)


def fit_ratings(
    engine: Engine, design: Design, options: LeaderboardOptions, anchor: int, sampled: bool
) -> Ratings:
    """Call the leaderboard's kernels.

    Args:
        engine: Runs them.
        design: The votes.
        options: Choose the intervals.
        anchor: The item whose reward is 0, or −1 to centre the rewards.
        sampled: False for exact probabilities, which get the model's intervals and no shrinkage.
    """
    engine = engine.expecting(design.seconds)
    fitted = kernels.estimate_in_steps(engine.call, design.aggregated, design.size)
    spread = kernels.sandwich_in_steps(engine.call, sandwich_parts(design), fitted)
    converged = bool(fitted.converged)
    if sampled and options.intervals == "bootstrap":
        ((table, cluster),) = starmap(padded, design.blocks())
        refitting = engine.expecting(design.seconds + options.resamples * _MIN_REFIT_SECONDS)
        key: Any = np.array([0, options.seed], np.uint32)
        spread, refits_converged = kernels.bootstrap_in_steps(
            refitting.call, key, table, fitted, spread, options.resamples, cluster
        )
        converged &= bool(refits_converged)
    used = spread if sampled and options.intervals != "model" else None
    return Ratings(
        jax.tree.map(lambda x: x if x.ndim < 2 else None, fitted),
        float(spread.dispersion),
        engine.call(kernels.intervals, fitted, used, anchor),
        engine.call(kernels.ranks, fitted, used),
        engine.call(kernels.shrink, design.aggregated, fitted, spread, np.bool_(sampled)),
        converged,
    )


def _check_forms(pool: Pool, options: LeaderboardOptions) -> None:
    if options.position and "probabilities" in pool.forms:
        remedy = "remove it, or give the verdicts as votes, or as counts in wins_a and wins_b"
        refuse("position", f"probabilities are averaged over both orders of a pair; {remedy}")
    if options.position and pool.forms - {"comparisons"}:
        refuse("position", "rankings and matrices have no sides; remove it, or give votes")
    if options.ties == "davidson" and pool.forms & {"wins", "probabilities"}:
        cause = "a matrix" if "wins" in pool.forms else "a probability"
        refuse("ties", f"{cause} does not count ties; use half, or give votes or counts")
    if options.model == "plackett-luce" and "rankings" in pool.forms and len(pool.forms) > 1:
        refuse("model", "plackett-luce cannot mix rankings with other forms; use bradley-terry")


def _find_anchor(pool: Pool, name: str | None) -> int:
    if name is None:
        return -1
    found = (pool.names == normalize("NFC", name)).nonzero()[0]
    if not len(found):
        near = get_close_matches(shorten(name), pool.names.tolist(), n=1)
        hint = f"did you mean {quote(near[0])}?" if near else "give the name of one"
        refuse("anchor", f"{quote(name)} is not an item; {hint}")
    return int(found[0])


def _pool_request(options: LeaderboardOptions, prompts: Validated) -> Pool:
    if (places := ballot_lengths(prompts.batch, options.unranked).sum()) > _MAX_PLACES:
        excess = f"the completed rankings have {places:,} places and the limit is {_MAX_PLACES:,}"
        refuse("unranked", f"{excess}; choose skip, give fewer rankings, or use the command")
    return pool_prompts(prompts, options.unranked, options.covariates)


def _cost(options: LeaderboardOptions, pool: Pool, limits: Limits) -> Cost:
    """A leaderboard cannot be split, so a refusal says how to ask for less."""
    limit = limits.matrix_cells
    rows, size = len(pool.pairs.a) + pool.ballots.pair_count, bucket(len(pool.names), SIZES)
    if size == SIZES[-1] and rows > limit // _WIDE_ROW_COST:
        excess = f"{rows:,} votes on pairs among {len(pool.names):,} items need too much memory"
        remedy = f"give at most {limit // _WIDE_ROW_COST:,} or {SIZES[-2]:,} items"
        refuse("prompts", f"{excess}; {remedy}, or use the command")
    as_rankings = options.model == "plackett-luce" and len(pool.ballots.segments) > 0
    if as_rankings:  # each is padded to the longest
        length = bucket(int(pool.ballots.segments.lengths.max()), RANKING_LENGTHS)
        rows = len(pool.ballots.segments) * length * (length - 1) // 2
    slots = 2 + len(pool.covariates) + options.position + (options.ties == "davidson")
    fit = rows * slots**2 / 4 + size**2
    refits = options.resamples if options.intervals == "bootstrap" else 0
    cost = fit * (1 + refits / _REFITS_PER_FIT)
    if cost <= limit:
        return Cost(cells=cost, responses=len(pool.names))
    excess = f"this is the work of {cost:,.0f} matrix cells and the limit is {limit:,}"
    most = int((limit / fit - 1) * _REFITS_PER_FIT)
    if most >= MIN_RESAMPLES:
        refuse("resamples", f"{excess}; set resamples to at most {most}, or use sandwich intervals")
    if fit <= limit:
        remedy = f"even {MIN_RESAMPLES} resamples are too many, so use sandwich intervals"
        refuse("intervals", f"{excess}; {remedy}")
    remedy = "count the votes into wins, give fewer items or covariates, or use the command"
    if as_rankings:
        remedy = "give fewer or shorter rankings, choose bradley-terry, or use the command"
    return refuse("prompts", f"{excess}; {remedy}")


LEADERBOARD = WholeOperation(
    "One table for all prompts: ratings, intervals, ranges of ranks, the Nash lottery and the fit.",
    LeaderboardOptions,
    Leaderboard,
    rank,
    _cost,
    examples={
        "counts": {
            "prompts": [
                {"responses": ["x", "y", "z"], "wins": [[0, 34, 41], [26, 0, 35], [19, 25, 0]]}
            ]
        },
        "rankings": {
            "prompts": [{"rankings": [["a", "b", "c"], ["a", "b", "c"], ["c", "b", "a"]]}],
            "model": "plackett-luce",
        },
    },
    combine=_pool_request,
)
